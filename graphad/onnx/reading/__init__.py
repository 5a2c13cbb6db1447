"""From an ONNX file to ordinary vertices, by way of the builder's ops."""
