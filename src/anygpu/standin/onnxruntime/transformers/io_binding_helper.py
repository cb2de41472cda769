"""Translating type names such as `tensor(int64)`, as optimum does."""

from __future__ import annotations

import importlib
from typing import Any

import onnx
from anygpu_standin import share

from anygpu import InferenceSession


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return {argument.name: argument.type for argument in ort_session.get_inputs()}[name]

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return {argument.name: argument.type for argument in ort_session.get_outputs()}[name]

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return int(onnx.TensorProto.DataType.Value(ort_type.removeprefix("tensor(").removesuffix(")").upper()))

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return onnx.helper.tensor_dtype_to_np_dtype(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(TypeHelper.ort_type_to_onnx_type(ort_type))
        return getattr(importlib.import_module("torch"), dtype.name)

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type]:
        arguments = ort_session.get_inputs() + ort_session.get_outputs()
        return {argument.name: TypeHelper.ort_type_to_numpy_type(argument.type) for argument in arguments}


share(__name__)
