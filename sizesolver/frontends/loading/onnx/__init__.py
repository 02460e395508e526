"""Opening an ONNX file: its graph, its inputs, and onnxruntime to run it."""
