"""A network as one small graph, and the ONNX file that it is read from and runs as."""
