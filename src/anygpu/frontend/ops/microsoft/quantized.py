"""The operators that ONNX Runtime's quantiser writes beside QLinearConv: float ones between two quantisations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from anygpu.errors import InvalidGraph, require
from anygpu.frontend.ops.activations import leaky_relu, softmax
from anygpu.frontend.ops.integer_products import matmul_integer
from anygpu.frontend.ops.microsoft import MICROSOFT
from anygpu.frontend.ops.microsoft.normalization import embed_layer_normalization
from anygpu.frontend.ops.pooling import global_average_pool
from anygpu.frontend.ops.quantization import dequantize_linear, dynamic_quantize_linear, quantize_linear, saturated
from anygpu.frontend.ops.recurrent import lstm
from anygpu.frontend.ops.shapes import concatenate
from anygpu.frontend.registry import OPERATORS, op
from anygpu.graph.dtypes import FLOAT32, INT8, INT32, UINT8
from anygpu.graph.primitives.products import channels_first_order, channels_last_order
from anygpu.graph.tensor import Tensor

if TYPE_CHECKING:
    from anygpu.frontend.interpreter import Context

# Each operand with its scale and zero point, then the result's scale and zero point. A zero point may be left out.
Quantized = Tensor | None

_POOL_OPSET = 18  # whose AveragePool the quantised one follows


def _between(function: Callable[..., Tensor], inputs: tuple[Quantized, ...], operands: int = 1) -> Tensor:
    """`function` of the dequantised operands, quantised."""
    if len(inputs) not in (3 * operands + 1, 3 * operands + 2):
        raise InvalidGraph(f"it needs {3 * operands + 2} inputs, not {len(inputs)}")
    reals = [
        dequantize_linear(_given(inputs[first]), _given(inputs[first + 1]), inputs[first + 2])
        for first in range(0, 3 * operands, 3)
    ]
    scale, zero = (*inputs[3 * operands :], None)[:2]
    zero = Tensor.scalar(0, _given(inputs[0]).dtype) if zero is None else zero
    return quantize_linear(function(*reals), _given(scale), zero)


def _given(tensor: Quantized) -> Tensor:
    if tensor is None:
        raise InvalidGraph("an operand or a scale is missing")
    return tensor


def _with_positive_scales(inputs: tuple[Quantized, ...]) -> tuple[Quantized, ...]:
    """For an operator of one operand."""
    return tuple(
        x.checked(x > 0, "a scale is not positive") if x is not None and place in (1, 3) else x
        for place, x in enumerate(inputs)
    )


def _in_layout(pool: Callable[[Tensor], Tensor], channels_last: int) -> Callable[[Tensor], Tensor]:
    if not channels_last:
        return pool
    return lambda x: pool(x.permute(channels_first_order(x.rank))).permute(channels_last_order(x.rank))


@op("QLinearAdd", domain=MICROSOFT)
def qlinear_add(*inputs: Quantized) -> Tensor:
    return _between(lambda a, b: a + b, inputs, 2)


@op("QLinearMul", domain=MICROSOFT)
def qlinear_mul(*inputs: Quantized) -> Tensor:
    return _between(lambda a, b: a * b, inputs, 2)


@op("QLinearWhere", domain=MICROSOFT)
def qlinear_where(condition: Tensor, *inputs: Quantized) -> Tensor:
    return _between(condition.where, inputs, 2)


@op("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Tensor, zero: Tensor, *parts: Quantized, axis: int) -> Tensor:
    return _between(partial(concatenate, axis=axis), (*parts, scale, zero), max(len(parts) // 3, 1))


@op("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(*inputs: Quantized) -> Tensor:
    return _between(lambda x: x.apply("sigmoid"), inputs)


@op("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(*inputs: Quantized, alpha: float = 0.01) -> Tensor:
    return _between(partial(leaky_relu, alpha=alpha), inputs)


@op("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(*inputs: Quantized, channels_last: int = 0) -> Tensor:
    return _between(_in_layout(global_average_pool, channels_last), _with_positive_scales(inputs))


@op("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(*inputs: Quantized, channels_last: int = 0, context: Context, **window: Any) -> Tensor:
    def pool(x: Tensor) -> Any:
        return OPERATORS["", "AveragePool"](context.host, [x], window, {"opset": _POOL_OPSET})

    return _between(_in_layout(pool, channels_last), inputs)


@op("NhwcMaxPool", domain=MICROSOFT)
def channels_last_max_pool(x: Tensor, *, context: Context, **window: Any) -> Tensor:
    return _in_layout(lambda x: OPERATORS["", "MaxPool"](context.host, [x], window, {"outputs": 1})[0], 1)(x)


@op("NhwcConv", domain=MICROSOFT)
def channels_last_conv(x: Tensor, w: Tensor, bias: Tensor | None = None, *, context: Context, **window: Any) -> Tensor:
    """The filters have their channels last too."""
    require(x.rank == w.rank >= 3, "the input and the filter need one rank, of at least 3")
    filters = w.permute(channels_first_order(w.rank))
    return _in_layout(lambda x: OPERATORS["", "Conv"](context.host, [x, filters, bias], window, {}), 1)(x)


@op("QLinearConv", domain=MICROSOFT)
def qlinear_conv_in_layout(
    x: Tensor, *others: Quantized, channels_last: int = 0, context: Context, **window: Any
) -> Tensor:
    return _in_layout(lambda x: OPERATORS["", "QLinearConv"](context.host, [x, *others], window, {}), channels_last)(x)


@op("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(*inputs: Quantized, axis: int = -1, **attributes: int) -> Tensor:
    """Its attribute `opset` says which Softmax is meant."""
    require(attributes.keys() == {"opset"}, "its attributes are axis and opset")
    return _between(partial(softmax, axis=axis, opset=attributes["opset"]), _with_positive_scales(inputs))


@op("QGemm", domain=MICROSOFT)
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(a.rank == b.rank == 2, "both operands must be matrices")
    require(c is None or c.dtype == INT32, "C must be int32")
    sums = matmul_integer(a.transpose() if transA else a, b.transpose() if transB else b, a_zero, b_zero)
    total, factor = (sums if c is None else sums + c).cast(FLOAT32), alpha * a_scale * b_scale
    y = total * (factor if y_scale is None else factor / y_scale)
    y = y if y_zero is None else saturated(y, y_zero)  # in ONNX Runtime the zero point alone decides the type
    require(y.shape == sums.shape, f"C and the scales must broadcast to {list(sums.shape)}")
    return y


@op("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    outputs: int,
    context: Context,
    **attributes: Any,
) -> Any:
    reals = dequantize_linear(x, x_scale, x_zero), dequantize_linear(weights, weight_scale, weight_zero)
    return OPERATORS[MICROSOFT, "Attention"](context.host, [*reals, bias, mask, past], attributes, {"outputs": outputs})


@op("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    ids: Tensor, segment_ids: Tensor | None = None, *others: Quantized, epsilon: float = 1e-12
) -> list[Tensor]:
    """The others are three embeddings, gamma and beta; a mask; then the scales of those five, and their zero points."""
    if len(others) != 16:
        raise InvalidGraph(f"it needs 18 inputs, not {len(others) + 2}")
    words, positions, segments, gamma, beta = [
        None if x is None else dequantize_linear(x, _given(scale), zero)
        for x, scale, zero in zip(others[:5], others[6:11], others[11:])
    ]
    return embed_layer_normalization(
        ids, segment_ids, words, positions, segments, gamma, beta, others[5], epsilon=epsilon
    )[:2]


def _lstm_weights(name: str, weights: Tensor, scale: Quantized, zero: Quantized) -> Tensor:
    """From quantised [directions, inputs, gates] to floats as LSTM takes them."""
    require(weights.rank == 3 and weights.dtype in (INT8, UINT8), f"{name} must be int8 or uint8, with a rank of 3")
    directions, _, gates = weights.shape

    def spread(parameter: Tensor) -> Tensor:
        fits = parameter.shape in ((directions,), (directions, gates))
        require(fits, f"{name}'s scale and zero point need the shape [{directions}] or [{directions}, {gates}]")
        return parameter.cast(FLOAT32).reshape([directions, 1, gates if parameter.rank == 2 else 1])

    return ((weights.cast(FLOAT32) - spread(_given(zero))) * spread(_given(scale))).transpose()


@op("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    w_scale: Quantized = None,
    w_zero: Quantized = None,
    r_scale: Quantized = None,
    r_zero: Quantized = None,
    **attributes: Any,
) -> list[Tensor]:
    """The input is rounded to 8 bits, as in ONNX Runtime. The hidden state, which that rounds at each step, is not."""
    require(x.rank == 3, "X needs a rank of 3")
    if lengths is not None:  # steps past the longest sequence have no say in the scale
        longest = lengths.reshape([lengths.size]).cast(INT32).reduce("max", [0])
        x = (Tensor.iota(x.shape[0]) < longest).along(0, 3).where(x, 0)
    w, r = _lstm_weights("W", w, w_scale, w_zero), _lstm_weights("R", r, r_scale, r_zero)
    rounded = dequantize_linear(*dynamic_quantize_linear(x))
    return lstm(rounded, w, r, bias, lengths, initial_h, initial_c, peepholes, **attributes)
