"""Finding attention where an exporter spelled it as two matrix products around a softmax."""

from __future__ import annotations

import math

from anygpu.graph.dims import Shape, is_static, product, same, same_shape
from anygpu.graph.dtypes import FLOAT32, carrier
from anygpu.graph.graph import absorb_origins, rebuilt
from anygpu.graph.primitives.attention import Attention
from anygpu.graph.primitives.base import Constant
from anygpu.graph.primitives.elementwise import Cast, Elementwise
from anygpu.graph.primitives.movement import Broadcast, Permute, Reshape, View
from anygpu.graph.primitives.products import MatMul
from anygpu.graph.primitives.reductions import Softmax
from anygpu.graph.rewrites.patterns import REACH, behind, either_order, is_function, is_moderate, keeps_values, scaled
from anygpu.graph.rewrites.registry import rewrite
from anygpu.graph.tensor import Tensor


def _keeps_matrices(tensor: Tensor) -> bool:
    return isinstance(tensor.op, Reshape) and same_shape(tensor.shape[-2:], tensor.inputs[0].shape[-2:])


def _behind(tensor: Tensor) -> Tensor:
    """What is left without the casts that keep all values, and without the reshapes that keep the last two axes."""
    return behind(tensor, lambda part: _keeps_matrices(part) or keeps_values(part))


def _softmax_in(weights: Tensor) -> Tensor:
    """A 16-bit model may take its softmax in float32, and round the weights to its own type."""
    inner = _behind(weights)
    return _behind(inner.inputs[0]) if isinstance(inner.op, Cast) and inner.dtype == weights.dtype else inner


def _unscaled(tensor: Tensor) -> tuple[Tensor, float]:
    """`scaled` by a moderate factor, also where the tensor was rearranged afterwards."""
    views: list[Permute | Reshape] = []
    source = tensor
    while isinstance(source.op, Permute | Reshape) and len(views) < REACH:
        views.append(source.op)
        source = source.inputs[0]
    source, factor = scaled(source)
    if factor == 1 or not is_moderate(factor):
        return tensor, 1.0
    for view in reversed(views):
        source = rebuilt(view, [source])
    return source, factor


def _is_filled(tensor: Tensor, value: float) -> bool:
    source = behind(tensor, lambda part: isinstance(part.op, View))
    return isinstance(source.op, Constant) and bool((source.op.evaluate() == value).all())


def _is_zero(mask: Tensor) -> bool:
    """Exporters keep the mask of a model that masks nothing."""

    def passes_on_first(part: Tensor) -> bool:
        return is_function(part, "where") and _is_filled(part.inputs[0], True)

    source = behind(mask, lambda part: isinstance(part.op, View))
    return _is_filled(source.inputs[1] if passes_on_first(source) else source, 0)


class _Scores:
    """Reads a softmax's input back to the product of queries and keys. `shape` is [B, H, S, T].

    Where a mask sees B as several axes, such as images and their windows, the masks are combined in that shape. So
    their sum is no larger than it has to be.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.scale = 1.0
        self.softcap = 0.0
        self.fill = -math.inf
        self.keep: Tensor | None = None
        self.bias: Tensor | None = None
        self.operands: list[Tensor] = []  # the masks as they were found
        self._batch: Shape | None = None  # its axes, once a mask has needed them

    def product_in(self, scores: Tensor) -> Tensor | None:
        scores = self._without_cap(self._without_scale(self._without_masks(scores)))
        self.keep, self.bias = self._in_one_batch(self.keep), self._in_one_batch(self.bias)
        return scores if isinstance(scores.op, MatMul) and same(scores.size, product(self.shape)) else None

    def _without_masks(self, scores: Tensor) -> Tensor:
        scores = _behind(scores)
        if len(self.operands) >= REACH:
            return scores
        for inner, bias in either_order(scores, "add"):
            if self._leads_to_product(inner, scores) and (term := self._per_score(bias, scores)) is not None:
                if _is_zero(term):
                    return self._without_masks(inner)
                if self.keep is not None:  # this one was added before the scores were replaced
                    term = self._spread(self.keep).where(self._spread(term), 0)
                if self.bias is not None:
                    term = self._spread(self.bias).cast(FLOAT32) + self._spread(term).cast(FLOAT32)
                self.bias = term
                return self._without_masks(inner)
        if is_function(scores, "where") and self.keep is None:
            condition, chosen, otherwise = scores.inputs
            for inner, fill, inverted in ((chosen, otherwise, False), (otherwise, chosen, True)):
                if fill.item is not None and self._leads_to_product(inner, scores):
                    if (keep := self._per_score(condition, scores)) is None:
                        return scores
                    self.keep, self.fill = ~keep if inverted else keep, float(fill.item)
                    return self._without_masks(inner)
        return scores

    def _without_scale(self, scores: Tensor) -> Tensor:
        for _ in range(REACH):
            inner, factor = scaled(scores := _behind(scores))
            if inner is scores or not is_moderate(factor) or not is_moderate(self.scale * factor):
                break
            scores, self.scale = inner, self.scale * factor
        return scores

    def _without_cap(self, scores: Tensor) -> Tensor:
        if not is_function(scores, "tanh") or self.scale <= 0:
            return scores
        self.softcap = self.scale
        return self._without_scale(scores.inputs[0])

    def _leads_to_product(self, inner: Tensor, scores: Tensor, depth: int = 6) -> bool:
        inner = _behind(inner)
        if depth == 0 or not same(inner.size, scores.size):
            return False
        if isinstance(inner.op, Elementwise):
            return any(self._leads_to_product(source, scores, depth - 1) for source in inner.inputs)
        return isinstance(inner.op, MatMul)

    def _per_score(self, operand: Tensor, scores: Tensor) -> Tensor | None:
        """An operand of `scores` as one that broadcasts to [B, H, S, T], or to that with B's axes apart."""
        self.operands.append(operand)
        operand = behind(operand, lambda part: isinstance(part.op, Broadcast)).with_rank(scores.rank)
        leading = operand.shape[:-2]
        if all(same(size, 1) for size in leading):
            return operand.reshape([1, 1, *operand.shape[-2:]])
        if same_shape(leading, scores.shape[:-2]):
            return operand.reshape([*self.shape[:2], *operand.shape[-2:]])
        if same_shape(scores.shape, self.shape):
            return operand
        batch = scores.shape[:-3] if self._batch is None else self._batch
        is_split = len(batch) > 1 and same(product(batch), self.shape[0])
        if not is_split or not same_shape(scores.shape, (*batch, *self.shape[1:])):
            return None
        self._batch = batch
        return operand

    def _spread(self, mask: Tensor) -> Tensor:
        if self._batch is None or mask.rank > 4 or same(mask.shape[0], 1):
            return mask
        return mask.reshape([*self._batch, *mask.shape[1:]])

    def _in_one_batch(self, mask: Tensor | None) -> Tensor | None:
        if mask is None or self._batch is None or mask.rank == 4:
            return mask
        if all(same(size, 1) for size in mask.shape[:-3]):
            return mask.reshape([1, *mask.shape[-3:]])
        return mask.broadcast([*self._batch, 1, 1, 1]).reshape([self.shape[0], *mask.shape[-3:]])


def _shared_heads(x: Tensor) -> Tensor:
    """x [B, H, T, D] as it was before each head was repeated in a row (0 0 1 1), for the queries that share it."""
    if isinstance(x.op, Reshape) and isinstance(x.inputs[0].op, Broadcast) and x.inputs[0].rank == 5:
        repeated, source = x.inputs[0], x.inputs[0].inputs[0]
        batch, (groups, times), matrix = x.shape[0], repeated.shape[1:3], x.shape[2:]
        only_repeats = same_shape(repeated.shape, (batch, groups, times, *matrix)) and same(groups * times, x.shape[1])
        if only_repeats and is_static([groups]) and same_shape(source.shape, (batch, groups, 1, *matrix)):
            return source.reshape([batch, groups, *matrix])
    if isinstance(x.op, Broadcast) and same_shape(x.inputs[0].shape, (x.shape[0], 1, *x.shape[2:])):
        return x.inputs[0]
    return x


def _batch_and_heads(*tensors: Tensor) -> Shape:
    """The two leading axes of any of the tensors that has them, and otherwise one head."""
    for tensor in tensors:
        for shape in (tensor.shape, _behind(tensor).shape):
            if len(shape) == 4 and is_static(shape[1:2]):
                return shape[:2]
    return product(tensors[0].shape[:-2]), 1


def _is_plain(matmul: Tensor) -> bool:
    return same_shape(matmul.inputs[0].shape[:-2], matmul.inputs[1].shape[:-2])


@rewrite("attention")
def attention(tensor: Tensor) -> Tensor | None:
    """`softmax(mask(cap(scale * q @ k))) @ v`, the steps in this order, and the softmax along the keys.

    - Neither product broadcasts, k and v are no constants, no operand is empty, and the heads' sizes are fixed.
    - Reshapes on the way keep the last two axes. One before a mask may split the batch, as into images and windows.
    - All is computed in float32, and no cast rounds the scores. The weights may be rounded to v's type.
    - Each factor is one moderate constant, and so is their product. A cap is positive.
    - A mask is added, or puts one constant in place of scores. Only one does the latter, and none adds to the shape.
    - Heads are shared only where k and v both repeat each of theirs in a row.
    """
    if not isinstance(tensor.op, MatMul) or carrier(tensor.dtype) != FLOAT32:
        return None
    softmax, v = _softmax_in(tensor.inputs[0]), tensor.inputs[1]
    if not isinstance(softmax.op, Softmax) or softmax.op.log or softmax.op.axis != softmax.rank - 1:
        return None
    if not _is_plain(tensor) or v.is_constant:
        return None
    leading = _batch_and_heads(v, softmax.inputs[0])
    scores = _Scores((*leading, *softmax.shape[-2:]))
    first = scores.product_in(softmax.inputs[0])
    if first is None or first.dtype != tensor.dtype or not _is_plain(first) or first.inputs[1].is_constant:
        return None
    is_empty = any(same(x.size, 0) for x in (*first.inputs, v))
    if is_empty or not is_static([v.shape[-1], first.inputs[0].shape[-1]]):
        return None

    absorb_origins(tensor, {*first.inputs, v, *scores.operands})
    (q, q_scale), (k, k_scale) = map(_unscaled, first.inputs)
    k = (k.inputs[0] if _keeps_matrices(k) else k).transpose()  # PyTorch transposes with the heads merged
    q, k, v = (x.reshape([*leading, *x.shape[-2:]]) for x in (q, k, v))
    if same(_shared_heads(k).shape[1], _shared_heads(v).shape[1]):
        k, v = _shared_heads(k), _shared_heads(v)
    settings = Attention(scores.scale * q_scale * k_scale, (), scores.softcap, scores.fill, guarded=softmax.op.safe)
    primitive, extras = settings.with_extras(keep=scores.keep, bias=scores.bias)
    return q.then(primitive, k, v, *extras).permute([0, 2, 1, 3]).reshape(tensor.shape)
