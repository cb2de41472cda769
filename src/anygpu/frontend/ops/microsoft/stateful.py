"""The layers of hybrid language models, which carry a state of fixed size from call to call, and their gates."""

from __future__ import annotations

from anygpu.errors import Unsupported, require
from anygpu.frontend.ops import stateful
from anygpu.frontend.ops.common import require_one_of, widened
from anygpu.frontend.ops.microsoft import MICROSOFT
from anygpu.frontend.ops.products import matmul
from anygpu.frontend.registry import op
from anygpu.graph.dims import maximum, minimum, pin, product
from anygpu.graph.dtypes import is_float
from anygpu.graph.primitives.reductions import Normalize
from anygpu.graph.tensor import Tensor, concat, full

_WIDEST_WINDOW = 8


def _newest(past: Tensor | None, window: int) -> Tensor | None:
    """With a `state_window`, a state has a leading axis for the last few tokens."""
    require(0 <= window <= _WIDEST_WINDOW, f"state_window is {window}, not from 0 to {_WIDEST_WINDOW}")
    if past is None or not window:
        return past
    require(past.rank and past.shape[0] == window, f"past_state needs a leading axis of {window}")
    return past.pick(0, window - 1)


def _last_states(states: Tensor, window: int) -> Tensor:
    """From a state for each token, with zeros for the tokens that the call lacks."""
    length = states.shape[0]
    kept = states.slice(0, length - minimum(length, window), length)
    return kept.pad([maximum(window - length, 0), *[0] * (states.rank - 1)], [0] * states.rank)


@op("LinearAttention", domain=MICROSOFT)
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    chunk_size: int = 64,
    kv_num_heads: int,
    q_num_heads: int,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> list[Tensor]:
    """`kv_num_heads` counts the states. Queries and keys may have fewer heads, each for several states."""
    require(query.rank == key.rank == 3, "the query and the key need a rank of 3")
    require(all(is_float(x.dtype) for x in (query, key, value)), "the query, the key and the value must be floats")
    require(min(q_num_heads, kv_num_heads) > 0, "a number of heads is not positive")
    depth = pin(query.shape[2]) // q_num_heads

    def for_each_state(name: str, x: Tensor) -> Tensor:
        batch, steps, width = x.shape
        heads = pin(width) // max(depth, 1)
        fits = heads and heads * depth == width and kv_num_heads % heads == 0
        require(fits, f"{name} needs heads of {depth}, in a number that divides {kv_num_heads}")
        by_head = x.reshape([batch, steps, heads, depth]).repeat(2, kv_num_heads // heads)
        return by_head.reshape([batch, steps, kv_num_heads * depth])

    y, present, states = stateful.linear_attention(
        for_each_state("the query", query) if q_num_heads < kv_num_heads else query,
        for_each_state("the key", key),
        value,
        _newest(past_state, state_window),
        decay if "gated" in update_rule else None,
        beta if "delta" in update_rule else None,
        kv_num_heads=kv_num_heads,
        q_num_heads=max(q_num_heads, kv_num_heads),
        scale=scale,
        update_rule=update_rule,
        outputs=3 if state_window else 2,
    )
    return [y, _last_states(states.move_axis(1, 0), state_window) if state_window else present]


@op("CausalConvWithState", domain=MICROSOFT)
def causal_conv_with_state(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    past_state: Tensor | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    input_channel_offset: int = 0,
    input_channels: int = 0,
    ndim: int = 1,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    state_window: int = 0,
) -> list[Tensor]:
    for_cuda = {
        "input_channel_offset": input_channel_offset,
        "input_channels": input_channels,
        "state_channels_last": state_channels_last not in (-1, channels_last),
        "state_length": state_length,
        "state_update_capacity": state_update_capacity,
    }
    if used := [name for name, value in for_cuda.items() if value]:
        raise Unsupported(f"{used[0]} is an extension for CUDA; export the model for the CPU or WebGPU")
    if ndim != 1:
        raise Unsupported(f"ndim is {ndim}, and only 1 is supported")
    require(x.rank >= 3 and is_float(x.dtype), "the input must be floats, with a rank of at least 3")
    past, channels = _newest(past_state, state_window), x.shape[2:]

    def channels_first(x: Tensor) -> Tensor:
        require(not channels_last or x.shape[2:] == channels, f"past_state needs the input's channels, {[*channels]}")
        return x.reshape([*x.shape[:2], product(channels)]).transpose() if channels_last else x

    def as_given(x: Tensor) -> Tensor:
        return x.transpose().reshape([*x.shape[:-2], x.shape[-1], *channels]) if channels_last else x

    x, past = channels_first(x), None if past is None else channels_first(past)
    y, present = stateful.causal_conv_with_state(x, weight, bias, past, activation=activation, dilation=dilation)
    if state_window:
        joined = concat([full(present.shape, 0, x.dtype) if past is None else past, x], 2)
        places = Tensor.iota(x.shape[2]).unsqueeze(1) + Tensor.iota(present.shape[2]) + 1
        present = _last_states(joined.take(2, places).move_axis(2, 0), state_window)
    return [as_given(y), as_given(present)]


@op("LinearAttentionGate", domain=MICROSOFT)
def linear_attention_gate(
    a: Tensor, dt_bias: Tensor, decay_scale: Tensor, b: Tensor | None = None, *, outputs: int
) -> list[Tensor]:
    require(a.rank and is_float(a.dtype), "a must be floats, with an axis for the heads")
    require(dt_bias.shape == decay_scale.shape == a.shape[-1:], "dt_bias and decay_scale need an entry for each head")
    decay = (widened(decay_scale) * (widened(a) + widened(dt_bias)).apply("softplus")).cast(a.dtype)
    if b is None:
        require(outputs < 2, "the output beta needs the input b")
        return [decay]
    require(b.shape == a.shape, "a and b differ in shape")
    return [decay, b.apply("sigmoid")]


@op("GatedRMSNorm", domain=MICROSOFT)
def gated_rms_norm(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = 1e-5
) -> Tensor:
    require_one_of("activation", activation, ("silu", "swish", "sigmoid"))
    require(x.rank and is_float(x.dtype) and gate.shape == x.shape, "X and the gate must be floats of one shape")
    require(scale.rank == 1 and scale.size > 0, "the scale must be a filled vector")
    width = pin(scale.size)
    require(x.shape[-1] % width == 0, f"X's last size is not a multiple of the scale's, {width}")
    groups = widened(x).reshape([*x.shape[:-1], x.shape[-1] // width, width])
    y = (groups.then(Normalize((x.rank,), epsilon, center=False)) * widened(scale)).reshape(x.shape)
    opening = widened(gate).apply("sigmoid")
    return (y * (opening if activation == "sigmoid" else opening * widened(gate))).cast(x.dtype)


@op("GatedAdd", domain=MICROSOFT)
def gated_add(x: Tensor, y: Tensor, gate: Tensor, gate_weight: Tensor | None = None) -> Tensor:
    require(x.rank and is_float(x.dtype) and y.shape == x.shape, "X and Y must be floats of one shape")
    if gate_weight is not None:
        require(gate.rank and gate_weight.shape == (gate.shape[-1], 1), "gate_weight must be a column for the gate")
        gate = matmul(gate, gate_weight).apply("sigmoid")
    require(gate.shape == (*x.shape[:-1], 1), f"the gate needs the shape {[*x.shape[:-1], 1]}")
    return x + y * gate
