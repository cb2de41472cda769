"""The operators that ONNX Runtime's quantiser writes beside QLinearConv: float ones between two quantisations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from anygpu.errors import InvalidGraph, require
from anygpu.frontend.ops.activations import leaky_relu, softmax
from anygpu.frontend.ops.integer_products import matmul_integer
from anygpu.frontend.ops.microsoft import MICROSOFT
from anygpu.frontend.ops.pooling import global_average_pool
from anygpu.frontend.ops.quantization import dequantize_linear, quantize_linear, saturated
from anygpu.frontend.ops.shapes import concatenate
from anygpu.frontend.registry import OPERATORS, op
from anygpu.graph.dtypes import FLOAT32, INT32
from anygpu.graph.primitives.products import channels_first_order, channels_last_order
from anygpu.graph.tensor import Tensor

if TYPE_CHECKING:
    from anygpu.frontend.interpreter import Context

# Each operand with its scale and zero point, then the result's scale and zero point. A zero point may be left out.
Quantized = Tensor | None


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
    return _between(_in_layout(global_average_pool, channels_last), inputs)


@op("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(*inputs: Quantized, channels_last: int = 0, context: Context, **window: Any) -> Tensor:
    def pool(x: Tensor) -> Any:
        return OPERATORS["", "AveragePool"](context.host, [x], window, {})

    return _between(_in_layout(pool, channels_last), inputs)


@op("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(*inputs: Quantized, axis: int = -1, **attributes: int) -> Tensor:
    """Its attribute `opset` says which Softmax is meant."""
    require(attributes.keys() == {"opset"}, "its attributes are axis and opset")
    return _between(partial(softmax, axis=axis, opset=attributes["opset"]), inputs)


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
    if y_scale is None:
        y = total * factor
    else:
        y = saturated(total * (factor / y_scale), Tensor.scalar(0, a.dtype) if y_zero is None else y_zero)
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
