"""What is known of each family of GPUs, and the profile of an adapter that follows from it.

The sources of the figures:

- [timed]  anygpu's own timings.
- [mesa]   Mesa 26.1: `sm70.rs` (NVIDIA), `agx_performance.c` (Apple), `brw_reg.h` (Intel), `ir3_ra.h` and
           `freedreno_devices.py` (Adreno), and what its compilers report to `scripts/check_spills.py`.
- [turner] The tables of github.com/philipturner/metal-benchmarks, which also cover AMD and NVIDIA.
- [intel]  "Intel Iris Xe GPU Architecture", in the oneAPI GPU Optimization Guide.
- [guess]  An estimate, for a small member of the family. The calibration replaces a guessed size.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from anygpu.providers.webgpu.device_profile import ComputeUnit, DeviceProfile, MatrixShape


class Family(NamedTuple):
    """The fields that `DeviceProfile` has too mean the same."""

    pattern: str  # for "vendor architecture kind name", in lower case
    unit: ComputeUnit
    compute_units: int
    flops: float
    bandwidth: float
    is_timed: bool = False  # so that it needs no calibration


# Of each: the registers of a thread [mesa], the register file, threads and workgroup memory [turner].
# The speed of the matrix units is [timed] on an H100, and otherwise [guess].
# [timed], but for the registers of a thread.
_HOPPER = ComputeUnit(255, 65536, 2048, 100 << 10, matrix_speed=12, packed_dots=True, packs_exactly=True)
_AMPERE = ComputeUnit(255, 65536, 1536, 100 << 10, matrix_speed=4, packed_dots=True)
_TURING = ComputeUnit(255, 65536, 1024, 64 << 10, matrix_speed=4)
# [mesa]: a thread has 256 registers, but the compiler spills a tile that takes 248 elsewhere.
_RADEON = ComputeUnit(240, 65536, 2560, 64 << 10, matrix_speed=2, matrix_registers=2)
# [mesa]: 1,024 threads of 52 registers.
_APPLE = ComputeUnit(128, 53248, 1024, 64 << 10)
# [intel]: a subslice has 112 hardware threads of 4 KiB. Dawn gives each 16 lanes. [mesa]: Xe2 has twice the registers.
_XE = ComputeUnit(64, 114688, 1792, 64 << 10, matrix_speed=4, subgroup=16)
_XE2 = _XE._replace(thread_registers=128, registers=131072, threads=1024)
# [mesa]: a thread has 192 registers, but the compiler spills tiles that take 150 elsewhere. The rest is [guess].
_ADRENO = ComputeUnit(128, 49152, 2048, 32 << 10)

H100 = Family(r"^nvidia.*\b(h[12]00|hopper)\b", _HOPPER, 132, 3.7e13, 3e12, is_timed=True)
# In a page, a card without an architecture may be an H100. Its kernels suit one, and its submissions and the speed of
# its matrix units a laptop.
ANY_NVIDIA = Family(
    r"^nvidia$", _HOPPER._replace(matrix_speed=8), H100.compute_units, H100.flops / 16, H100.bandwidth / 16
)
UNKNOWN = Family("", DeviceProfile.unit, DeviceProfile.compute_units, DeviceProfile.flops, DeviceProfile.bandwidth)
# The first that matches holds. Sizes are [guess], unless a comment says otherwise.
FAMILIES = (
    H100,
    ANY_NVIDIA,
    Family(r"^nvidia.*\b(kepler|maxwell|pascal|turing|gtx|rtx.20\d\d|t4)\b", _TURING, 20, 2e12, 1.5e11),
    Family(r"^nvidia", _AMPERE, 28, 6e12, 2.5e11),
    Family(r"^amd.*\bdiscrete\b", _RADEON, 32, 5e12, 2.5e11),
    Family(r"^amd", _RADEON, 8, 1.2e12, 5e10),
    Family(r"\bapple\b", _APPLE, 8, 1.4e12, 6e10),  # [turner]: an M1 has 8 cores, and 2.6 TFLOP/s at its peak
    Family(r"^intel.*\b(xe-?[23]|bmg|lnl|b\d80|1\d0v)", _XE2, 8, 2e12, 8e10),
    Family(r"^intel.*\bdiscrete\b", _XE, 16, 3e12, 2e11),
    Family(r"^intel", _XE, 6, 4e11, 3e10),  # [intel]: 6 subslices. An older one is several times slower
    Family(r"^qualcomm|\badreno\b", _ADRENO, 6, 8e11, 5e10),  # [mesa]: a 740 has 6 units
)
# A CPU has a stack for what its registers do not hold.
_SOFTWARE = Family("", _HOPPER._replace(thread_registers=4096), 4, 1e10, 1e10)


class Identity(NamedTuple):
    """Each is empty where it is not told."""

    vendor: str = ""  # as a browser spells it
    architecture: str = ""
    kind: str = ""  # discrete, integrated or software
    name: str = ""


class ListedMatrix(NamedTuple):
    """A subgroup matrix as an adapter lists it."""

    rows: int
    columns: int
    depth: int
    operands: str
    sums: str
    subgroup_sizes: tuple[int, int]


def family_of(identity: Identity) -> Family:
    if identity.kind == "software":
        return _SOFTWARE
    text = " ".join(filter(None, identity)).lower()
    return next((family for family in FAMILIES if re.search(family.pattern, text)), UNKNOWN)


def with_family(profile: DeviceProfile, family: Family) -> DeviceProfile:
    size = {"compute_units": family.compute_units, "flops": family.flops, "bandwidth": family.bandwidth}
    return replace(profile, unit=family.unit, **size)  # type: ignore[arg-type]


def profile_of(identity: Identity, reported: DeviceProfile, matrices: Iterable[ListedMatrix] = ()) -> DeviceProfile:
    """`reported` has what the adapter tells: its limits, features and subgroup sizes."""
    profile, matrices = with_family(reported, family_of(identity)), list(matrices)
    types = ("f16", "f32") if "shader-f16" in profile.features else ("f32",)
    return replace(
        profile,
        is_software=identity.kind == "software",
        unified_memory=identity.kind in ("integrated", "software"),
        matrix_shape=_best_shape(profile, [each for each in matrices if each.operands in types and each.sums == "f32"]),
        byte_shape=_best_shape(profile, [each for each in matrices if (each.operands, each.sums) == ("i8", "i32")]),
    )


def _best_shape(profile: DeviceProfile, matrices: Iterable[ListedMatrix]) -> MatrixShape | None:
    """The kernels divide their work by the subgroup's size, so it must be fixed or demanded."""
    least, most = profile.subgroup_sizes
    if least != most and "subgroup-size-control" not in profile.features:
        return None
    shapes = []
    for rows, columns, depth, operands, _, (low, high) in matrices:
        sizes = range(max(low, least), min(high, most) + 1)
        if {rows, columns} <= {8, 16} and depth in (8, 16, *[32] * (operands == "i8")) and sizes:
            subgroup = min(max(profile.unit.subgroup, sizes[0]), sizes[-1])
            shapes.append(MatrixShape(rows, columns, depth, subgroup, operands))
    return max(shapes, key=lambda shape: (shape.operands == "f16", shape), default=None)
