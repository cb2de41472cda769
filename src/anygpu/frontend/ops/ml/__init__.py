"""ONNX's domain for classical models. Where its specification is silent, these do as ONNX Runtime does."""

ML = "ai.onnx.ml"
