"""Export of a model to ONNX."""
