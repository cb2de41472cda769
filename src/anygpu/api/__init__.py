"""The onnxruntime-shaped API."""
