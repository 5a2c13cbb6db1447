"""From a graph to an ONNX file: layers as their own ops, and the rest from its primitives."""
