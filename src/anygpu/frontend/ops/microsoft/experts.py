"""Mixtures of experts. Each token goes through the few small networks that its router scores highest.

A route is one token's way through one of its experts. The routes are the rows of every product.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from anygpu.errors import InvalidGraph, Unsupported, require
from anygpu.frontend.ops.activations import gelu, relu
from anygpu.frontend.ops.common import require_one_of, widened
from anygpu.frontend.ops.microsoft import MICROSOFT
from anygpu.frontend.ops.microsoft.expert_weights import FORMATS, Matrices, Quantized, check_shape, plain_matrices
from anygpu.frontend.ops.microsoft.fused import quick_gelu
from anygpu.frontend.registry import op
from anygpu.graph.dims import pin, product
from anygpu.graph.dtypes import FLOAT32, is_half
from anygpu.graph.indexing import argsort, take_along
from anygpu.graph.primitives.reductions import Softmax
from anygpu.graph.tensor import Tensor, concat

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": relu,
    "relu2": lambda x: relu(x) * relu(x),
    "gelu": partial(gelu, approximate="tanh"),
    "geglu": partial(gelu, approximate="tanh"),
    "silu": partial(quick_gelu, alpha=1.0),
    "identity": lambda x: x,
}
_JITTER = 0.01  # of Phi-3.5-MoE's router, and fixed in ONNX Runtime


class _Layer(NamedTuple):
    matrices: Matrices
    bias: Tensor | None

    def __call__(self, rows: Tensor, experts: Tensor) -> Tensor:
        y = widened(rows.then(self.matrices.product, experts, *self.matrices.operands))
        return y if self.bias is None else y + widened(self.bias).take(0, experts)


@dataclass(frozen=True)
class _Mixture:
    """The attributes that MoE and QMoE share."""

    activation_alpha: float = 1.0
    activation_beta: float = 0.0
    activation_type: str = "relu"
    k: int = 1
    normalize_routing_weights: int = 0
    swiglu_fusion: int = 0
    swiglu_limit: float = math.inf
    swiglu_limit_after_activation: int = 0
    use_sparse_mixer: int = 0

    @staticmethod
    def of(attributes: dict[str, Any]) -> _Mixture:
        if unknown := attributes.keys() - vars(_Mixture()).keys():
            raise InvalidGraph(f"there is no attribute {min(unknown)!r}")
        mixture = _Mixture(**attributes)
        require_one_of("activation_type", mixture.activation_type, [*_ACTIVATIONS, "swiglu"])
        require(mixture.swiglu_fusion in (0, 1, 2), f"swiglu_fusion is {mixture.swiglu_fusion}, not 0, 1 or 2")
        return mixture

    @property
    def is_gated(self) -> bool:
        return self.activation_type in ("swiglu", "geglu")

    @property
    def is_fused(self) -> bool:
        """Whether the first layer gives both a gate and what it lets through."""
        return self.is_gated and self.swiglu_fusion > 0

    def layers(
        self,
        x: Tensor,
        router: Tensor,
        inner: int,
        readers: list[Callable[[str, int, int, int], Matrices] | None],
        biases: list[Tensor | None],
    ) -> list[_Layer]:
        """fc1, fc2 and any fc3. A reader takes the layer's name, and its experts, columns and depth."""
        count, hidden = pin(router.shape[1]), pin(x.shape[-1])
        require(readers[2] or biases[2] is None, "fc3 has a bias but no weights")
        require(not (self.is_fused and readers[2]), "with swiglu_fusion, fc1 holds the weights of fc3")
        require(self.is_fused or not self.is_gated or readers[2], f"{self.activation_type} needs swiglu_fusion or fc3")
        sizes = [(inner * (1 + self.is_fused), hidden), (hidden, inner), (inner, hidden)]
        layers = []
        for name, reader, bias, (columns, depth) in zip(["fc1", "fc2", "fc3"], readers, biases, sizes):
            if bias is not None:
                check_shape(f"{name}_experts_bias", bias, count, columns)
            if reader is not None:
                layers.append(_Layer(reader(name, count, columns, depth), bias))
        return layers

    def routes(self, router: Tensor, *, normalizes: bool) -> tuple[Tensor, Tensor]:
        """Each token's experts and their weights, [tokens, k]. Of equal scores, the later expert's wins."""
        scores, count = widened(router), router.shape[1]
        require(1 <= self.k <= count, f"k is {self.k}, but there are {count} experts")
        chosen = (count - 1) - argsort(scores.flip([1]), self.k, descending=True)
        if self.use_sparse_mixer:
            require(self.k == 2, "use_sparse_mixer needs k = 2")
            return chosen, _sparsely_mixed(scores, chosen)
        if normalizes:
            return chosen, take_along(scores, 1, chosen).then(Softmax(1))
        return chosen, take_along(scores.then(Softmax(1)), 1, chosen)

    def mixed(self, x: Tensor, chosen: Tensor, weights: Tensor, layers: list[_Layer]) -> Tensor:
        (first, second, *third), tokens, hidden = layers, chosen.shape[0], x.shape[-1]
        rows, experts = x.reshape([tokens, hidden]).repeat(0, self.k), chosen.reshape([chosen.size])
        gate, *linear = first(rows, experts), *(layer(rows, experts) for layer in third)
        if self.is_fused:
            pair_axis, half = 3 - self.swiglu_fusion, gate.shape[1] // 2
            pairs = gate.reshape([chosen.size, *([half, 2] if pair_axis == 2 else [2, half])])
            gate, linear = pairs.pick(pair_axis, 0), [pairs.pick(pair_axis, 1)]
        answers = second(self._activated(gate, *linear).cast(x.dtype), experts).reshape([tokens, self.k, hidden])
        shares = (weights <= 0).unsqueeze(2).where(0, answers * weights.unsqueeze(2))
        return shares.reduce("sum", [1]).reshape(x.shape).cast(x.dtype)

    def _activated(self, gate: Tensor, linear: Tensor | None = None) -> Tensor:
        if linear is None:
            return _ACTIVATIONS[self.activation_type](gate)
        if self.activation_type != "swiglu":
            return _ACTIVATIONS[self.activation_type](gate) * linear
        swish, limit = partial(quick_gelu, alpha=self.activation_alpha), self.swiglu_limit
        if limit == math.inf:
            return swish(gate) * (linear + self.activation_beta)
        gate = (
            swish(gate).apply("min", limit) if self.swiglu_limit_after_activation else swish(gate.apply("min", limit))
        )
        return gate * (linear.clip(-limit, limit) + self.activation_beta)


def _sparsely_mixed(scores: Tensor, chosen: Tensor) -> Tensor:
    """Each of the two weights is a softmax among the experts that score nearly as high, and were not chosen before."""
    best, weights = take_along(scores, 1, chosen), []
    is_first = Tensor.iota(scores.shape[1]).apply("equal", chosen.slice(1, 0, 1))
    for place in range(2):
        top = best.slice(1, place, place + 1)
        is_out = top - scores > scores.apply("abs").apply("max", top) * (2 * _JITTER)
        rivals = (is_out | is_first if place else is_out).where(0, (scores - top).apply("exp"))
        weights.append(1 / rivals.reduce("sum", [1]))
    return concat(weights, 1)


def _inner_size(x: Tensor, router: Tensor, second: Tensor, bits: int = 8) -> int:
    """Of an expert, from the elements or bytes of fc2, whose axes old files name the other way round."""
    require(x.rank in (2, 3), "the input needs a rank of 2 or 3")
    require(x.dtype == FLOAT32 or is_half(x.dtype), "the input must be float32, float16 or bfloat16")
    tokens = product(x.shape[:-1])
    require(router.rank == 2 and router.shape[0] == tokens, f"router_probs needs a row for each of {tokens} tokens")
    require(router.dtype == x.dtype, "the input and router_probs differ in type")
    require(second.rank == 3 and second.size > 0 and x.shape[-1] > 0, "fc2_experts_weights needs three filled axes")
    return pin(second.shape[1] * second.shape[2] * 8 // (bits * x.shape[-1]))


@op("MoE", domain=MICROSOFT)
def mixture_of_experts(
    x: Tensor,
    router_probs: Tensor,
    fc1: Tensor,
    fc1_bias: Tensor | None = None,
    fc2: Tensor | None = None,
    fc2_bias: Tensor | None = None,
    fc3: Tensor | None = None,
    fc3_bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    if fc2 is None:
        raise InvalidGraph("the input 'fc2_experts_weights' is missing")
    mixture, inner = _Mixture.of(attributes), _inner_size(x, router_probs, fc2)
    require(all(w is None or w.dtype == x.dtype for w in (fc1, fc2, fc3)), "the input and the weights differ in type")
    readers = [None if w is None else partial(plain_matrices, w) for w in (fc1, fc2, fc3)]
    layers = mixture.layers(x, router_probs, inner, [*readers], [fc1_bias, fc2_bias, fc3_bias])
    return mixture.mixed(x, *mixture.routes(router_probs, normalizes=mixture.normalize_routing_weights == 1), layers)


@op("QMoE", domain=MICROSOFT)
def quantized_mixture_of_experts(
    x: Tensor,
    router_probs: Tensor,
    fc1: Tensor,
    fc1_scales: Tensor | None = None,
    fc1_bias: Tensor | None = None,
    fc2: Tensor | None = None,
    fc2_scales: Tensor | None = None,
    fc2_bias: Tensor | None = None,
    fc3: Tensor | None = None,
    fc3_scales: Tensor | None = None,
    fc3_bias: Tensor | None = None,
    fc1_zeros: Tensor | None = None,
    fc2_zeros: Tensor | None = None,
    fc3_zeros: Tensor | None = None,
    router_weights: Tensor | None = None,
    fc1_global_scale: Tensor | None = None,
    fc2_global_scale: Tensor | None = None,
    *activation_scales: Tensor | None,
    accuracy_level: int = 0,  # the least that the model asks for: we always give the most
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    **attributes: Any,
) -> Tensor:
    if fc2 is None:
        raise InvalidGraph("the input 'fc2_experts_weights' is missing")
    if quant_type == "wfp4afp8" or any(scale is not None for scale in activation_scales):
        raise Unsupported("it quantises its activations (wfp4afp8, act_scale); export it with quantised weights only")
    if quant_type == "int" and weights_prepacked == 1:
        raise Unsupported("its weights are prepacked for CUDA; export the model with weights_prepacked=0")
    require_one_of("quant_type", quant_type, FORMATS)
    fixed_bits, read = FORMATS[quant_type]
    overrides = fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits
    bits = [fixed_bits or (expert_weight_bits if own is None else own) for own in overrides]
    require(set(bits) <= {2, 3, 4, 8}, f"the weights' bits are {bits}, not 2, 3, 4 or 8")
    mixture, inner = _Mixture.of(attributes), _inner_size(x, router_probs, fc2, bits[1])
    layout = block_size, weights_prepacked == 1
    parts = [
        (fc1, fc1_scales, fc1_zeros, fc1_global_scale),
        (fc2, fc2_scales, fc2_zeros, fc2_global_scale),
        (fc3, fc3_scales, fc3_zeros, fc1_global_scale),
    ]
    readers = [
        None if codes is None else partial(read, Quantized(codes, scales, zeros, overall, own, *layout))
        for (codes, scales, zeros, overall), own in zip(parts, bits)
    ]
    layers = mixture.layers(x, router_probs, inner, [*readers], [fc1_bias, fc2_bias, fc3_bias])
    # As on ONNX Runtime's CPU provider, normalize_routing_weights only concerns router_weights here.
    chosen, weights = mixture.routes(router_probs, normalizes=True)
    if router_weights is not None:
        require(router_weights.shape == router_probs.shape, "router_weights and router_probs differ in shape")
        weights = take_along(widened(router_weights), 1, chosen)
        if mixture.normalize_routing_weights:
            total = weights.reduce("sum", [1])
            weights = total.apply("equal", 0).where(0, weights / total)
    return mixture.mixed(x, chosen, weights, layers)
