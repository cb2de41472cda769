"""All that the compiler may know of a device, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Limits:
    """The defaults are WebGPU's, which every device meets."""

    storage_buffers: int = 8
    binding_bytes: int = 128 << 20  # a multiple of 256, so that another binding can start where one ends
    workgroup_bytes: int = 16384
    invocations: int = 256
    workgroups_per_dimension: int = 65535
    buffer_bytes: int = 256 << 20


class MatrixShape(NamedTuple):
    """The product with f32 sums that a subgroup does in one call."""

    rows: int
    columns: int
    depth: int
    subgroup: int
    operands: str = "f16"  # or f32, or i8 with sums in i32


class ComputeUnit(NamedTuple):
    """The part of a GPU that runs a workgroup. The defaults are for a laptop's GPU of an unknown make."""

    thread_registers: int = 128  # of 32 bits. A thread that needs more spills them to memory
    registers: int = 65536  # of all its threads together
    threads: int = 2048
    workgroup_bytes: int = 65536  # of all its workgroups together
    matrix_speed: float = 8  # of matrix units for f16, if it has any, as a multiple of its f32 multipliers'
    subgroup: int = 32  # the size to demand for the matrix units, where there is a choice
    matrix_registers: float = 1  # that attention on the matrix units takes, as a multiple of what it holds
    packed_dots: bool = False  # whether a dot product of four bytes is known to be one instruction
    packs_exactly: bool = False  # whether, under Vulkan, `pack2x16float` is known to round as NumPy does


@dataclass(frozen=True)
class DeviceProfile:
    """WebGPU tells the limits, features, subgroups and matrices. The rest is from `families.py`, or is timed."""

    limits: Limits = Limits()
    features: frozenset[str] = frozenset()  # in WebGPU's spelling
    subgroup_sizes: tuple[int, int] = (4, 128)  # the least and the greatest
    matrix_shape: MatrixShape | None = None
    byte_shape: MatrixShape | None = None
    unit: ComputeUnit = ComputeUnit()  # noqa: RUF009 (a tuple)
    compute_units: int = 32
    flops: float = 1e12  # a second, in a large f32 product. A multiply-add counts as two
    bandwidth: float = 5e10  # bytes read and written a second, in a large copy
    unified_memory: bool = False
    shader_compiler: str = "unknown"  # fxc, metal or vulkan
    is_software: bool = False
    ends_long_loops: bool = False  # see `Target.loop_budget`; shaders then check that theirs ran to the end
    failed: frozenset[str] = frozenset()  # the fast paths that failed their self-check here

    @property
    def relaxes_math(self) -> bool:
        """Whether its shader compiler may assume that NaN and infinity never occur. A page's GPU may be an Apple."""
        return self.shader_compiler in ("metal", "fxc") or (self.shader_compiler == "unknown" and not self.is_software)

    @property
    def packs_exactly(self) -> bool:
        return self.unit.packs_exactly and self.shader_compiler == "vulkan" and not self.is_software

    def encoded(self) -> dict[str, Any]:
        """As JSON's values."""
        return {name: sorted(value) if isinstance(value, frozenset) else value for name, value in asdict(self).items()}

    @staticmethod
    def decoded(data: Mapping[str, Any]) -> DeviceProfile:
        sets = {name: frozenset(data[name]) for name in ("features", "failed")}
        parts = {
            "limits": Limits(**data["limits"]),
            "subgroup_sizes": tuple(data["subgroup_sizes"]),
            "matrix_shape": data["matrix_shape"] and MatrixShape(*data["matrix_shape"]),
            "byte_shape": data.get("byte_shape") and MatrixShape(*data["byte_shape"]),
            "unit": ComputeUnit(*data["unit"]),
        }
        return DeviceProfile(**{**data, **sets, **parts})
