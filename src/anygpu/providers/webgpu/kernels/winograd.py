"""3x3 convolution by Winograd's F(4x4, 3x3): 36 products for a tile of 16 results instead of 144.

Tiles of the input and the filter are transformed, multiplied as 36 matrix products, and transformed back.
"""

from __future__ import annotations

import math

from anygpu.graph.dims import Shape, ceil_div, estimate, pin, product
from anygpu.graph.dtypes import FLOAT32, DType
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Constant, Primitive
from anygpu.graph.primitives.movement import Windows
from anygpu.graph.primitives.products import Conv, overhang
from anygpu.graph.primitives.weights import TransformTaps
from anygpu.graph.rewrites.registry import rewrite
from anygpu.graph.tensor import Tensor, constant
from anygpu.graph.weights import Weight
from anygpu.graph.winograd import OF_FILTER, OF_INPUT, OF_RESULT, Matrix
from anygpu.providers.webgpu.compiler.kernel import Kernel, Tiled
from anygpu.providers.webgpu.compiler.registry import builds
from anygpu.providers.webgpu.target import Target

# With fewer channels or less work, the transforms' memory traffic and dispatches cost more than is saved.
_LEAST_CHANNELS = 64
_LEAST_PRODUCTS_PER_UNIT = 6_000_000
# A transformed filter is 8 times as large as one in f16, which gives Stable Diffusion's U-Net 10 GB in place of 2.
# WebGPU does not tell how much memory a GPU has, but that grows with its bandwidth.
_MOST_FILTER_BYTES = 36 * 4 * 512 * 512
_MOST_FILTER_SECONDS = 1.6e-4


@immutable
class TileTransform(Primitive):
    """From [images, rows, columns, 6, 6, channels] to the transformed tiles side by side, cropped to `sizes`.

    The transform of the results also has the inputs' tiles and the filter, to convolve a tile plainly if it must.
    """

    matrix: Matrix
    sizes: Shape

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (inputs[0].shape[0], *self.sizes, inputs[0].shape[-1]), FLOAT32


def pays(op: Conv, y: Tensor, target: Target) -> bool:
    w = y.inputs[1]
    filters, channels, *kernel = map(pin, w.shape)
    return (
        (kernel, op.strides, op.dilations, op.groups) == ([3, 3], (1, 1), (1, 1), 1)
        and w.is_constant
        and min(filters, channels) >= _LEAST_CHANNELS
        and 36 * 4 * filters * channels <= max(_MOST_FILTER_BYTES, _MOST_FILTER_SECONDS * target.device.bandwidth)
        and min(map(estimate, op.sizes)) >= 6
        and estimate(y.size) * channels * 9 >= _LEAST_PRODUCTS_PER_UNIT * target.device.compute_units
        and 48 * channels < (target.loop_budget or math.inf)  # the plain convolution of a tile
        and 16 * max(estimate(y.inputs[0].size), estimate(y.size), estimate(w.size)) * 2 <= target.limits.binding_bytes
    )


def _transformed_filter(w: Tensor) -> Tensor:
    assert isinstance(w.op, Constant)
    filters, channels, _, _ = w.op.weight.shape
    return constant(Weight.derived(TransformTaps(OF_FILTER), [w.op.weight], (36, channels, filters), FLOAT32))


@rewrite("winograd")
def convolve(op: Conv, x: Tensor, w: Tensor) -> Tensor:
    """For a constant 3x3 filter without strides, dilations or groups, in float32 whatever the type.

    The transforms mix a tile's 36 pixels, so one NaN or infinity among them, or an overflow, would spoil all its 16
    results. A tile whose results are not all finite is therefore convolved again, plainly.
    """
    images, channels, filters = x.shape[0], x.shape[3], w.shape[0]
    rows, columns = counts = [ceil_div(size, 4) for size in op.sizes]
    after = [overhang(size, before, count, 6, 4, 1) for size, before, count in zip(x.shape[1:], op.before, counts)]
    windows = Windows((images, rows, columns, channels), (1, 6, 6, 1), (1, 4, 4, 1), (1, 1, 1, 1))
    tiles = x.pad([0, *op.before, 0], [0, *after, 0]).then(windows).reshape([images, rows, columns, channels, 6, 6])
    tiles = tiles.move_axis(3, 5)
    spread = tiles.then(TileTransform(OF_INPUT, (6 * rows, 6 * columns)))
    by_place = spread.reshape([images, rows, 6, columns, 6, channels]).permute([2, 4, 0, 1, 3, 5])
    products = by_place.reshape([36, product([images, rows, columns]), channels]) @ _transformed_filter(w)
    results = products.reshape([6, 6, images, rows, columns, filters]).permute([2, 3, 4, 0, 1, 5])
    return results.then(TileTransform(OF_RESULT, op.sizes), tiles, w).cast(x.dtype)


@builds(TileTransform, multiplies=True)
def build_transform(op: TileTransform, y: Tensor, kernel: Kernel) -> None:
    images, rows, columns, size, _, channels = y.inputs[0].shape
    kernel.reader("load", y.inputs[0], image=images, row=rows, column=columns, a=size, b=size, channel=channels)
    depth = 0
    if len(y.inputs) > 1:
        pixels, w = y.inputs[1:]
        depth = pin(w.shape[1])
        kernel.reader("load_pixel", pixels, image=images, row=rows, column=columns, a=size, b=size, channel=depth)
        kernel.reader("load_tap", w, result=channels, channel=depth, a=3, b=3)
    row, column = (Tiled(size, len(op.matrix)) for size in op.sizes)
    kernel.writer("store", image=images, row=row, column=column, channel=channels)
    count, threads = images * rows * columns * channels, min(128, kernel.target.limits.invocations)
    kernel.launch(
        "winograd",
        ceil_div(count, threads),
        fast_paths=["winograd"],
        THREADS=threads,
        MATRIX=op.matrix,
        DEPTH=depth,
        count=kernel.size(count),
        channels=kernel.size(channels),
        columns=kernel.size(columns),
        rows=kernel.size(rows),
    )
