"""Resize and its forerunner Upsample."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from anygpu.errors import require
from anygpu.frontend.ops.common import normalize_axes, require_one_of
from anygpu.frontend.registry import Fixed, Sizes, op
from anygpu.graph import dims
from anygpu.graph.dims import Dim, Real
from anygpu.graph.primitives.spatial import Resize
from anygpu.graph.tensor import Tensor

if TYPE_CHECKING:
    from anygpu.frontend.interpreter import Context

_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)


def _by_scale(size: Dim, scale: float) -> tuple[Dim, float | Real]:
    require(scale > 0, f"the scale {scale} is not positive")
    numerator, denominator = scale.as_integer_ratio()
    if numerator <= 64 and denominator <= 64:  # exact in float32, and a form that later shapes can be compared with
        return size * numerator // denominator, scale
    return dims.truncate(dims.real("mul", size, scale)), scale


def _by_size(size: Dim, resized: Dim) -> tuple[Dim, float | Real]:
    require(resized >= 0 and (resized == 0 or size > 0), f"cannot resize an axis of {size} to {resized}")
    whole = dims.quotient(resized, size)
    return resized, float(whole) if isinstance(whole, int) else dims.real("div", resized, size)


@op("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Fixed | None = None,
    sizes: Sizes | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
    context: Context,
) -> Tensor:
    if opset < 11 and roi is not None:
        return upsample(x, context.host.constant_of(roi), mode=mode)
    require_one_of("mode", mode, ("nearest", "linear", "cubic"))
    require_one_of("coordinate_transformation_mode", coordinate_transformation_mode, _COORDINATES)
    require_one_of("nearest_mode", nearest_mode, ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"))
    require_one_of("keep_aspect_ratio_policy", keep_aspect_ratio_policy, ("stretch", "not_larger", "not_smaller"))
    chosen = normalize_axes(axes or range(x.rank), x.rank)
    factors: list[float] = [] if scales is None else scales.reshape(-1).tolist()
    require(bool(sizes) != bool(factors), "it needs either scales or sizes")
    require(len(sizes or factors) == len(chosen), f"{sizes or factors} does not have {len(chosen)} entries")
    if not sizes:
        targets = [_by_scale(x.shape[axis], factor) for axis, factor in zip(chosen, factors)]
    elif keep_aspect_ratio_policy == "stretch":
        targets = [_by_size(x.shape[axis], size) for axis, size in zip(chosen, sizes)]
    else:
        ratios = [np.float32(int(size)) / np.float32(int(x.shape[axis])) for axis, size in zip(chosen, sizes)]
        ratio = float(min(ratios) if keep_aspect_ratio_policy == "not_larger" else max(ratios))
        targets = [(int(ratio * int(x.shape[axis]) + 0.5), ratio) for axis in chosen]

    regions = [(0.0, 1.0)] * x.rank
    if coordinate_transformation_mode == "tf_crop_and_resize" and roi is not None:
        ends = context.host.constant_of(roi).astype(float).tolist()
        require(len(ends) == 2 * len(chosen), f"roi does not have {2 * len(chosen)} entries")
        for axis, region in zip(chosen, zip(ends, ends[len(chosen) :])):
            regions[axis] = region
        for axis, (_, scale) in zip(chosen, targets):
            if x.rank >= 4 and axis < 2 and scale == 1:  # as in ONNX Runtime, images and channels are not cropped
                regions[axis] = (0.0, 1.0)
    shape = list(x.shape)
    ratios_by_axis: list[float | Real | None] = [None] * x.rank
    for axis, (size, scale) in zip(chosen, targets):
        shape[axis] = size
        ratios_by_axis[axis] = None if scale == 1 and regions[axis] == (0, 1) else scale
    return x.then(
        Resize(
            tuple(shape),
            tuple(ratios_by_axis),
            tuple(regions),
            mode,
            coordinate_transformation_mode,
            nearest_mode,
            cubic_coeff_a,
            bool(exclude_outside),
            bool(antialias),
            extrapolation_value,
        )
    )


@op("Upsample")
def upsample(x: Tensor, scales: Fixed, *, mode: str = "nearest") -> Tensor:
    require_one_of("mode", mode, ("nearest", "linear", "bilinear"))
    factors: list[float] = np.asarray(scales, np.float32).reshape(-1).tolist()
    require(len(factors) == x.rank, f"scales {factors} does not have {x.rank} entries")
    for rounding, shrinks in (("floor", False), ("ceil", True)):  # these opsets round up where they shrink
        ratios = [factor if factor != 1 and (factor < 1) == shrinks else None for factor in factors]
        if any(ratio is not None for ratio in ratios):
            shape = tuple(size if ratio is None else _by_scale(size, ratio)[0] for size, ratio in zip(x.shape, ratios))
            regions = ((0.0, 1.0),) * x.rank
            x = x.then(Resize(shape, tuple(ratios), regions, mode.removeprefix("bi"), "asymmetric", rounding))
    return x
