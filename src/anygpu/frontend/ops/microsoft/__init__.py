"""The operators of ONNX Runtime's own domain, which its optimisers and model builders write."""

MICROSOFT = "com.microsoft"
