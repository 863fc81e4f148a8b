"""An ONNX export as a source of maps."""
