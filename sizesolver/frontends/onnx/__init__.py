"""Following an ONNX graph with the rules, and running it for real."""
