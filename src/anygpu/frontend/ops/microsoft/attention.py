"""Attention with a cache, masks of several kinds, and rotary embeddings."""

from __future__ import annotations

import numpy as np

from anygpu.errors import require
from anygpu.frontend.ops.attention import (
    angles_at,
    attention_inputs,
    by_head,
    default_scale,
    join_heads,
    query_positions,
    rotate,
    swap_heads,
)
from anygpu.frontend.ops.common import widened
from anygpu.frontend.ops.indexing import checked_below
from anygpu.frontend.ops.microsoft import MICROSOFT
from anygpu.frontend.registry import Size, op
from anygpu.graph.dims import Dim, pin
from anygpu.graph.dtypes import FLOAT32, INT32
from anygpu.graph.primitives.attention import Append, Attention
from anygpu.graph.tensor import Tensor, concat, constant, full


@op("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,  # only lifts a limit that we do not have
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,  # has no effect in ONNX Runtime either
) -> Tensor:
    heads, half = _heads_to_turn(x, cos, sin, num_heads, rotary_embedding_dim)
    if position_ids.rank < 2:
        require(position_ids.size == 1, "position_ids is one start position, or has the shape [batch, length]")
        position_ids = counting_from(position_ids, heads.shape[1])
    cos, sin = (table.slice(2, 0, half) for table in angles_at(position_ids, cos, sin))
    y = rotate(heads, cos, sin, interleaved=interleaved == 1)
    return join_heads(y) if x.rank == 3 else swap_heads(y)


@op("MRotaryEmbedding", domain=MICROSOFT)
def multimodal_rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    mrope_layout: int = 0,
    mrope_section: list[int],
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A token has three positions: in time, height and width. Each of its angles follows one of them."""
    heads, half = _heads_to_turn(x, cos, sin, num_heads, rotary_embedding_dim)
    (batch, length), width = heads.shape[:2], cos.shape[1]
    require(position_ids.shape == (3, batch, length), f"position_ids needs the shape {[3, batch, length]}")
    is_valid = len(mrope_section) == 3 and min(mrope_section) >= 0 and sum(mrope_section) == half
    require(is_valid, f"mrope_section {mrope_section} is not three counts that add up to {half}")
    require(mrope_layout in (0, 1), f"mrope_layout is {mrope_layout}, not 0 or 1")
    if mrope_layout:
        followed = [angle % 3 * (angle < 3 * mrope_section[angle % 3]) for angle in range(half)]
    else:
        followed = np.repeat(range(3), mrope_section).tolist()
    positions = checked_below("position_ids", position_ids, cos.shape[0]).move_axis(0, 2)
    places = positions.take(2, Tensor.table(followed, INT32)) * width + Tensor.iota(half)
    cos, sin = (widened(table.reshape([table.size]).take(0, places)) * scale for table in (cos, sin))
    y = rotate(heads, cos, sin, interleaved=interleaved == 1)
    return join_heads(y) if x.rank == 3 else swap_heads(y)


def _heads_to_turn(x: Tensor, cos: Tensor, sin: Tensor, count: int, turned: int) -> tuple[Tensor, int]:
    """x as [B, S, H, D], and how many angles each head takes."""
    require(cos.rank == 2 and cos.shape[1] > 0, "cos_cache must be a matrix with at least one column")
    require(cos.shape == sin.shape, "cos_cache and sin_cache must be matrices of one shape")
    require(count or not turned, "rotary_embedding_dim needs num_heads")
    heads = by_head(x, count or pin(x.shape[2] // (2 * cos.shape[1]))) if x.rank == 3 else swap_heads(x)
    half = (turned or pin(heads.shape[3])) // 2
    require(half <= cos.shape[1], f"the caches have {cos.shape[1]} columns, but {half} are needed")
    return heads, half


def counting_from(starts: Tensor, count: Dim) -> Tensor:
    return starts.reshape([starts.size, 1]) + Tensor.iota(count).cast(starts.dtype)


def appended(past: Tensor, rows: Tensor, starts: Tensor, length: Dim) -> Tensor:
    batch, groups, _, width = rows.shape
    fits = past.rank == 4 and past.shape == (batch, groups, past.shape[2], width) and past.dtype == rows.dtype
    require(fits, f"a cache of {past} does not fit new entries of {rows}")
    return past.reshape([batch, groups, past.shape[2], width]).then(Append(length), rows, starts)


def _mask_bias(mask: Tensor, batch: Dim, queries: Dim, keys: Dim, filter_value: float) -> Tensor:
    places = Tensor.iota(keys).cast(mask.dtype)
    if mask.rank == 1:
        require(mask.size in (batch, 2 * batch, 3 * batch + 2), f"a mask of {mask} does not fit a batch of {batch}")
        mask = mask.checked(mask >= 0, "an entry of mask_index is negative")
        keep = places < mask.slice(0, 0, batch).along(0, 4)
        if mask.size == 2 * batch:
            keep = keep & (places >= mask.slice(0, batch, 2 * batch).along(0, 4))
    elif mask.rank == 4:  # a square for the longest sequence
        require(min(mask.shape[2:]) >= keys, f"a mask of {mask} is too small for {keys} keys")
        keep = mask.slice(2, keys - queries, keys).slice(3, 0, keys) > 0
    else:
        require(mask.rank in (2, 3), f"a mask cannot have rank {mask.rank}")
        keep = mask.reshape([mask.shape[0], 1, mask.shape[1] if mask.rank == 3 else 1, mask.shape[-1]]) > 0
    return keep.where(0, Tensor.scalar(filter_value, FLOAT32))


def _with_past(past: Tensor | None, rows: Tensor, used: Dim | None) -> tuple[Tensor, Tensor]:
    """The present, and the part of it that is in use. With `used`, the past is a buffer that has room to spare."""
    if past is None or used is None:
        present = rows if past is None else concat([past, rows], 2)
        return present, present
    total = used + rows.shape[2]
    require(past.rank == 4 and used >= 0 and total <= past.shape[2], f"{total} tokens do not fit a cache of {past}")
    present = appended(past, rows, full(rows.shape[:1], used, INT32), past.shape[2])
    return present, present.slice(2, 0, total)


def _masked_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    causal_from: Dim | None,
    filter_value: float,
    scale: float,
) -> tuple[Attention, list[Tensor]]:
    if mask is not None:
        hidden = _mask_bias(mask, q.shape[0], q.shape[2], k.shape[2], filter_value)
        bias = hidden if bias is None else hidden + bias.cast(hidden.dtype)
    stop = None if causal_from is None else query_positions(q.shape[2], causal_from) + 1
    return attention_inputs(Attention(scale or default_scale(q)), q, k, v, bias=bias, stop=stop)


def _follow_beams(cache: Tensor, beams: Tensor, used: Dim) -> Tensor:
    """Each old entry from the beam that `beams` [batch, width, capacity] names for it."""
    rows, heads, length, depth = cache.shape
    require(beams.rank == 3 and beams.shape[0] * beams.shape[1] == rows, f"{beams} is not for a batch of {rows}")
    require(beams.shape[2] >= length, f"cache_indirection is shorter than the {length} tokens")
    width, own, places = beams.shape[1], Tensor.iota(rows).along(0, 3), Tensor.iota(length)
    chosen = (places < used).where(beams.slice(2, 0, length).reshape([rows, 1, length]), own.apply("mod", width))
    row = own / width * width + checked_below("cache_indirection", chosen, width)
    source = (row * heads + Tensor.iota(heads).along(1, 3)) * length + places
    return cache.reshape([rows * heads * length, depth]).take(0, source)


@op("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Size | None = None,
    cache_indirection: Tensor | None = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> list[Tensor]:
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    projected = k is not None and k.rank == 4  # a cross-attention cache, which has had its bias
    if k is None:
        require(q.rank == 5 and q.shape[2:4] == (num_heads, 3), "without a key, the query must be packed QKV")
        parts = [q.pick(3, place) for place in range(3)]
    elif v is None:
        require(k.rank == 5 and k.shape[2:4] == (num_heads, 2), "without a value, the key must be packed KV")
        parts = [by_head(q, num_heads), k.pick(3, 0), k.pick(3, 1)]
    else:
        parts = [by_head(q, num_heads), *(swap_heads(x) if projected else by_head(x, num_heads) for x in (k, v))]
    if bias is not None:
        sizes = [x.shape[2] * x.shape[3] for x in parts]
        require(bias.shape == (sum(sizes),), f"the bias needs the shape [{sum(sizes)}]")
        for place in range(1 if projected else 3):
            own = bias.slice(0, sum(sizes[:place]), sum(sizes[: place + 1]))
            parts[place] = parts[place] + own.reshape(parts[place].shape[2:])
    q, new_key, new_value = map(swap_heads, parts)
    present_key, k = _with_past(past_key, new_key, past_length)
    present_value, v = _with_past(past_value, new_value, past_length)
    used = k.shape[2] - new_key.shape[2]
    if cache_indirection is not None and past_key is not None:
        k, v = (_follow_beams(cache, cache_indirection, used) for cache in (k, v))
    causal_from = used if unidirectional == 1 and q.shape[2] > 1 else None
    primitive, inputs = _masked_attention(
        q, k, v, mask, attention_bias, causal_from=causal_from, filter_value=mask_filter_value, scale=scale
    )
    results = [join_heads(inputs[0].then(primitive, *inputs[1:])), present_key, present_value]
    return results if outputs < 4 else [*results, primitive.stages(*inputs)[2].cast(q.dtype)]


@op("Attention", domain=MICROSOFT)
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_length: Size | None = None,
    *,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: list[int] | None = None,
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> list[Tensor]:
    require(x.rank == 3 and weights.rank == 2, "the input needs rank 3 and the weights rank 2")
    require(past is None or (past.rank == 5 and past.shape[0] == 2), "past must be [2, batch, heads, length, size]")
    shared = past_present_share_buffer and past is not None
    require(past_length is not None or not shared, "a shared buffer needs past_sequence_length")
    sizes = qkv_hidden_sizes or [pin(weights.shape[1]) // 3] * 3
    require(len(sizes) == 3 and sum(sizes) == weights.shape[1], f"the weights do not divide into {sizes}")
    merged = x @ weights
    if bias is not None:
        require(bias.shape == weights.shape[1:], f"the bias needs the shape [{sum(sizes)}]")
        merged = merged + bias
    q, k, v = (by_head(merged.slice(2, sum(sizes[:n]), sum(sizes[: n + 1])), num_heads) for n in range(3))
    past_length = past_length if shared else None
    used = 0 if past is None else past.shape[3] if past_length is None else past_length
    if do_rotary == 1:
        half = (rotary_embedding_dim or pin(q.shape[3])) // 2
        rates = constant(10000.0 ** -(np.arange(half) / half), FLOAT32)
        angles = (Tensor.iota(x.shape[1]) + used).cast(FLOAT32).along(1, 3) * rates
        q, k = (rotate(part, angles.apply("cos"), angles.apply("sin"), interleaved=False) for part in (q, k))
    present_key, k = _with_past(None if past is None else past.pick(0, 0), swap_heads(k), past_length)
    present_value, v = _with_past(None if past is None else past.pick(0, 1), swap_heads(v), past_length)
    causal_from = used if unidirectional == 1 else None
    primitive, inputs = _masked_attention(
        swap_heads(q), k, v, mask, attention_bias, causal_from=causal_from, filter_value=mask_filter_value, scale=scale
    )
    y = join_heads(inputs[0].then(primitive, *inputs[1:]))
    return [y] if outputs < 2 else [y, concat([present_key.unsqueeze(0), present_value.unsqueeze(0)], 0)]
