"""Models and code from elsewhere: functions of NumPy arrays, and PyTorch's modules."""
