"""The part of onnxruntime.transformers that running a model needs."""
