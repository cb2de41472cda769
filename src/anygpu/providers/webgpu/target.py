"""What a plan is compiled for: a device, and what the user asked of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from anygpu.graph.dtypes import FLOAT16, FLOAT32, INT32, DType
from anygpu.graph.scope import active_scope
from anygpu.providers.webgpu.device_profile import DeviceProfile, Limits, MatrixShape

T = TypeVar("T")

_MOST_OFFERS = 4096  # each new plan may name new sizes

# Each has a plain twin that gives the same result.
FAST_PATHS = {
    "fusion": "several primitives in one dispatch",
    "vectorized_loads": "loading four elements at once",
    "tiled_matmul": "register tiles in matrix products and convolutions",
    "split_k": "dividing a long inner axis among workgroups",
    "grouped_conv": "the vectorised kernel for depthwise and grouped convolutions",
    "winograd": "large 3x3 convolutions with a quarter of the multiplications",
    "matrix_units": "products on the device's subgroup matrices",
    "split_operands": "f32 products on matrix units for f16, with each operand in two parts",
    "tuning": "the choices of kernel that `anygpu tune` stored",
    "row_kernels": "softmax and norms in one pass",
    "attention_kernels": "attention without storing its scores",
    "merged_products": "one matrix product for several that share an input",
    "qdq_fusion": "products of dequantised operands as products of the quantised ones",
    "packed_dot": "packed dot products, for 8-bit operands and for packed weights times a vector",
    "packed_matvec": "the matrix-vector kernel for weights that are quantised in blocks",
    "expert_matvec": "the matrix-vector kernel for a mixture's quantised experts",
}


class Offer(NamedTuple):
    candidates: list[str]
    nodes: set[str]  # the model's nodes that the choice is for


@dataclass(frozen=True)
class Target:
    device: DeviceProfile = field(default_factory=DeviceProfile)
    half_precision: bool = False  # the user lets f32 products round their operands to f16
    channels_last: bool = True
    disabled: frozenset[str] = frozenset()
    tuned: Mapping[str, str] = field(default_factory=dict)  # a candidate's name, by the name of the choice
    offered: dict[str, Offer] = field(default_factory=dict)  # the choices met so far, for tuning

    def __post_init__(self) -> None:
        object.__setattr__(self, "disabled", self.disabled | self.device.failed)

    def encoded(self) -> dict[str, Any]:
        """As JSON's values."""
        own = {name: value for name, value in vars(self).items() if name != "offered"}
        return own | {"device": self.device.encoded(), "disabled": sorted(self.disabled), "tuned": dict(self.tuned)}

    @staticmethod
    def decoded(data: Mapping[str, Any]) -> Target:
        device = DeviceProfile.decoded(data["device"])
        return Target(**{**data, "device": device, "disabled": frozenset(data["disabled"])})

    def with_device(self, **facts: Any) -> Target:
        return replace(self, device=replace(self.device, **facts))

    @property
    def limits(self) -> Limits:
        return self.device.limits

    @property
    def loop_budget(self) -> int | None:
        """How often one invocation may loop in all. Old lavapipe silently ends loops after 65,535 iterations."""
        return 60_000 if self.device.is_software else None

    def matrix_units_for(self, dtype: DType) -> MatrixShape | None:
        shape = self.device.matrix_shape if self.uses("matrix_units") else None
        if dtype == INT32:  # words of four int8
            return shape and self.device.byte_shape
        keeps_f32 = shape is not None and shape.operands == "f32"
        return shape if dtype == FLOAT16 or (dtype == FLOAT32 and (keeps_f32 or self.half_precision)) else None

    def half_units_for(self, dtype: DType) -> MatrixShape | None:
        """Only matrix units with f16 operands are several times as fast as a thread's own arithmetic."""
        shape = self.matrix_units_for(dtype)
        return shape if shape is not None and shape.operands == "f16" else None

    def splits_operands(self, dtype: DType) -> bool:
        """Whether three products in f16 may stand for one in f32."""
        return dtype == FLOAT32 and self.uses("split_operands") and self.half_units_for(FLOAT16) is not None

    @property
    def wants_short_code(self) -> bool:
        """FXC takes many seconds over a tile whose inner loop is written out."""
        return self.device.shader_compiler == "fxc"

    def uses(self, fast_path: str) -> bool:
        assert fast_path in FAST_PATHS
        return fast_path not in self.disabled

    def choose(self, name: str, candidates: Mapping[str, T]) -> T:
        """Among equally right candidates, the likeliest to be fast first: that one, or the one that tuning found."""
        if len(self.offered) >= _MOST_OFFERS and name not in self.offered:
            del self.offered[next(iter(self.offered))]
        self.offered.setdefault(name, Offer(list(candidates), set())).nodes.update(map(str, active_scope().origins))
        return candidates.get(self.tuned.get(name, ""), next(iter(candidates.values())))
