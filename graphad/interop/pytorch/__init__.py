"""PyTorch's modules as graphs, through `torch.export`."""
