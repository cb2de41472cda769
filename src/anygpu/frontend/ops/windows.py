"""The padding arithmetic that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from anygpu.errors import require
from anygpu.frontend.ops.common import require_one_of
from anygpu.graph.dims import Dim, Shape, ceil_div, maximum


class Geometry(NamedTuple):
    sizes: Shape
    before: Shape
    after: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]


def per_axis(name: str, values: Sequence[int] | None, count: int, default: int) -> tuple[int, ...]:
    """An attribute with `count` entries, none below its default."""
    values = values or [default] * count
    require(len(values) == count, f"{name} has {len(values)} entries, not {count}")
    require(all(value >= default for value in values), f"{name} {list(values)} has an entry below {default}")
    return tuple(values)


def split_padding(total: Dim, auto_pad: str) -> tuple[Dim, Dim]:
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def geometry(
    spatial: Shape,
    kernel: Sequence[int],
    auto_pad: str,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    ceil_mode: int = 0,
) -> Geometry:
    count = len(spatial)
    auto_pad = auto_pad or "NOTSET"
    require_one_of("auto_pad", auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    kernel = per_axis("kernel_shape", kernel, count, 1)
    strides, dilations = per_axis("strides", strides, count, 1), per_axis("dilations", dilations, count, 1)
    pads = per_axis("pads", pads if auto_pad == "NOTSET" else None, 2 * count, 0)
    axes: list[tuple[Dim, Dim, Dim]] = []
    for axis, (size, stride) in enumerate(zip(spatial, strides)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        if auto_pad.startswith("SAME"):
            places = ceil_div(size, stride)
            axes.append((places, *split_padding(maximum((places - 1) * stride + span - size, 0), auto_pad)))
            continue
        before, after = pads[axis], pads[axis + count]
        room = size + before + after - span
        places = (ceil_div(room, stride) if ceil_mode else room // stride) + 1
        if ceil_mode and (places - 1) * stride >= size + before:  # a window may not start in the padding at the end
            places -= 1
        require(places >= 0, f"a window of {span} does not fit in a padded size of {size + before + after}")
        axes.append((places, before, after))
    sizes, befores, afters = zip(*axes)
    return Geometry(sizes, befores, afters, strides, dilations)
