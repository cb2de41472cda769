"""The back ends. Each compiles a graph of primitives, and knows no ONNX operator."""
