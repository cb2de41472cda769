"""A model as plain Python objects, decoded once so that each trace of it is quick."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from anygpu.graph.dtypes import DType, dtype_named
from anygpu.graph.weights import Weight


@dataclass(frozen=True)
class ValueType:
    """A declared type. `text` is onnxruntime's spelling; `shape` is None where even the rank is open."""

    kind: str  # tensor, sequence, optional, map or unknown
    text: str
    dtype: DType | None = None
    shape: tuple[int | str | None, ...] | None = None
    element: ValueType | None = None


@dataclass(frozen=True)
class AttributeReference:
    """In a function's body: the caller's attribute of this name."""

    name: str


@dataclass(eq=False)
class Node:
    operator: str
    domain: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    captures: list[str]  # the outer names that its subgraphs use
    overload: str = ""
    encoded: bytes = b""  # the NodeProto, only of an operator that has no function of ours


@dataclass(eq=False)
class Body:
    """A graph or a function. Its nodes are in an order that can run."""

    inputs: dict[str, ValueType]
    outputs: list[tuple[str, ValueType]]
    nodes: list[Node]
    initializers: dict[str, Weight]
    captures: list[str]
    opsets: dict[str, int]
    defaults: dict[str, Any] = field(default_factory=dict)  # of a function's attributes

    @property
    def fed_inputs(self) -> dict[str, ValueType]:
        """What a node passes to its subgraph. Early files list the initializers among the inputs, in any place."""
        return {name: declared for name, declared in self.inputs.items() if name not in self.initializers}


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says about itself. `custom_metadata_map` has its `metadata_props`."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Interface:
    """What a model shows to its callers. The cache keeps it, so that a session can open without decoding the model."""

    inputs: dict[str, ValueType]
    overridable: list[str]  # the inputs that have an initializer
    outputs: list[tuple[str, ValueType]]
    metadata: ModelMetadata
    data_files: list[str]  # the locations of its external data

    @property
    def required(self) -> dict[str, ValueType]:
        overridable = set(self.overridable)
        return {name: declared for name, declared in self.inputs.items() if name not in overridable}

    @property
    def dimension_names(self) -> set[str]:
        """Those that the inputs have."""
        return {size for declared in self.inputs.values() for size in declared.shape or () if isinstance(size, str)}

    @property
    def declares_outputs(self) -> bool:
        """Whether each has a type, and each of their sizes is a number or an input's."""
        names = self.dimension_names
        return all(
            declared.kind != "unknown"
            if declared.kind != "tensor"
            else declared.shape is not None and all(isinstance(size, int) or size in names for size in declared.shape)
            for _, declared in self.outputs
        )

    def with_dimensions(self, sizes: Mapping[str, int]) -> Interface:
        def fixed(declared: ValueType) -> ValueType:
            shape = declared.shape and tuple(sizes.get(n, n) if isinstance(n, str) else n for n in declared.shape)
            return replace(declared, shape=shape)

        inputs = {name: fixed(declared) for name, declared in self.inputs.items()}
        return replace(self, inputs=inputs, outputs=[(name, fixed(declared)) for name, declared in self.outputs])

    def encoded(self) -> list[Any]:
        def typed(own: ValueType | None) -> Any:
            return own and [
                own.kind,
                own.text,
                None if own.dtype is None else own.dtype.name,
                own.shape,
                typed(own.element),
            ]

        inputs, outputs = ([(name, typed(own)) for name, own in side] for side in (self.inputs.items(), self.outputs))
        return [inputs, self.overridable, outputs, asdict(self.metadata), self.data_files]

    @staticmethod
    def decoded(data: list[Any]) -> Interface:
        def typed(kind: str, text: str, dtype: Any, shape: Any, element: Any) -> ValueType:
            shape = None if shape is None else tuple(shape)
            return ValueType(kind, text, dtype and dtype_named(dtype), shape, element and typed(*element))

        inputs, outputs = ([(name, typed(*own)) for name, own in side] for side in (data[0], data[2]))
        return Interface(dict(inputs), data[1], outputs, ModelMetadata(**data[3]), data[4])


@dataclass(eq=False)
class Model:
    graph: Body
    functions: dict[tuple[str, str, str], Body]  # by domain, name and overload
    interface: Interface
    ir_version: int


class FedMap(dict[Any, Any]):
    """A map input. `dtype` is that of its values."""

    def __init__(self, entries: Mapping[Any, Any], dtype: DType) -> None:
        super().__init__(entries)
        self.dtype = dtype
