"""ONNX's node cases and ONNX Runtime's web operator cases, on both providers."""
