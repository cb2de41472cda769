"""For each rewrite, models in which it fires. Many sizes are equal, so that mixing up axes leaves them valid."""

import numpy as np
from ml_dtypes import int4

from anygpu.providers.webnn import NAME as WEBNN
from tests.graph.rewrites.cases import spelled
from tests.quantized import codes, n_bits_weights, scales
from tests.support import CPU, WEBGPU, ints, normal

NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "c": 0.6, "low": -30, "epsilon": 1e-5}
NUMBERS |= {"minus_infinity": -np.inf, "root": np.sqrt(2), "inverse_root": np.sqrt(0.5)}
CONSTANTS = {name: np.float32(number) for name, number in NUMBERS.items()}
CONSTANTS |= {"last": ints(-1), "middle": ints(1), "third": ints(2), "inner": ints(1, 2), "whole_two": np.int64(2)}


def patterns(feeds, constants, texts, **settings):
    return {name: spelled(text, feeds, CONSTANTS | constants, **settings) for name, text in texts.items()}


def of_x(texts):
    return patterns({"x": normal(2, 4, 4), "n": codes(np.int32, 2, 4)}, {}, texts)


CENTRED = "m = ReduceMean(x, last)  d = Sub(x, m)"
ROOT = "v = ReduceMean(s, last)  e = Add(v, epsilon)  r = Sqrt(e)"
NORMS = {
    "layer norm": f"{CENTRED}  s = Pow(d, two)  {ROOT}  y = Div(d, r)",
    "a product for the square": f"{CENTRED}  s = Mul(d, d)  {ROOT}  y = Div(d, r)",
    "a whole exponent": f"{CENTRED}  s = Pow(d, whole_two)  {ROOT}  y = Div(d, r)",
    "RMS norm": f"s = Pow(x, two)  {ROOT}  i = Reciprocal(r)  y = Mul(x, i)",
    "RMS norm of two axes": "s = Mul(x, x)  v = ReduceMean(s, inner)  e = Add(epsilon, v)  r = Sqrt(e)  y = Div(x, r)",
}
POWERS = "m = ReduceMax(x, middle)  s = Sub(x, m)  e = Exp(s)  t = ReduceSum(e, middle)"

PRODUCT = "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)"
REST = "p = Softmax<axis=-1>(s)  y = MatMul(p, v)"
GUARDED = "p = Softmax<axis=-1>(s)  nan = IsNaN(p)  safe = Where(nan, zero, p)  y = MatMul(safe, v)"
ATTENTIONS = {
    "BERT": f"{PRODUCT}  scaled = Div(qk, c)  s = Add(scaled, bias)  {REST}",
    "PyTorch's SDPA": f"""km = Reshape(k, merged)  kmt = Transpose<perm=[0,2,1]>(km)  kt = Reshape(kmt, transposed)
        ks = Mul(kt, c)  qs = Mul(q, c)  qk = MatMul(qs, ks)
        mask = Where(keep, zero, minus_infinity)  s = Add(qk, mask)  {GUARDED}""",
    "a mask of nothing": f"{PRODUCT}  s = Add(qk, zero)  {GUARDED}",
    "GPT-2": f"{PRODUCT}  kept = Where(keep, qk, low)  s = Add(bias, kept)  {REST}",
    "masked_fill": f"{PRODUCT}  biased = Add(qk, bias)  s = Where(keep, low, biased)  {REST}",
    "two biases": f"{PRODUCT}  biased = Add(qk, bias)  s = Add(biased, positions)  {REST}",
    "a row of -inf gives NaN": f"{PRODUCT}  s = Where(keep, qk, minus_infinity)  {REST}",
    "Gemma": f"{PRODUCT}  small = Div(qk, c)  capped = Tanh(small)  s = Mul(capped, c)  {REST}",
    "merged heads": """qm = Reshape(q, merged_queries)  km = Reshape(k, merged)  vm = Reshape(v, merged)
        kt = Transpose<perm=[0,2,1]>(km)  qk = MatMul(qm, kt)  apart = Reshape(qk, scores)  biased = Add(apart, bias)
        s = Reshape(biased, merged_scores)  p = Softmax<axis=-1>(s)  y = MatMul(p, vm)""",
    "Swin": f"""{PRODUCT}  biased = Add(qk, positions)  apart = Reshape(biased, windows)
        shifted = Add(apart, shift_mask)  s = Reshape(shifted, scores)  {REST}""",
    "a window's keys replaced": f"""{PRODUCT}  biased = Add(qk, bias)  apart = Reshape(biased, windows)
        hidden = Less(shift_mask, zero)  shifted = Where(hidden, low, apart)  s = Reshape(shifted, scores)  {REST}""",
    "Llama": f"""k5 = Unsqueeze(shared_k, third)  ke = Expand(k5, repeats)  k = Reshape(ke, heads)
        v5 = Unsqueeze(shared_v, third)  ve = Expand(v5, repeats)  v = Reshape(ve, heads)
        {PRODUCT}  s = Mul(qk, c)  wide = Cast<to=1>(s)  soft = Softmax<axis=-1>(wide)  p = CastLike(soft, v)
        y = MatMul(p, v)""",
}


def attentions(texts, batch=6, queries=5, keys=7, depth=8):
    windows = 3 if batch % 3 == 0 else 1
    feeds = {
        "q": normal(batch, 4, queries, depth, seed=2),
        "k": normal(batch, 4, keys, depth),
        "v": normal(batch, 4, keys, depth, seed=1),
        "shared_k": normal(batch, 2, keys, depth),
        "shared_v": normal(batch, 2, keys, depth, seed=1),
        "bias": normal(batch, 1, 1, keys),
        "positions": normal(4, queries, keys),
        "shift_mask": normal(windows, 1, queries, keys, seed=3),
        "keep": np.tri(queries, keys, -1, bool),  # the first query sees nothing
    }
    shapes = {
        "merged": ints(-1, keys, depth),
        "merged_queries": ints(-1, queries, depth),
        "transposed": ints(batch, 4, depth, keys),
        "scores": ints(batch, 4, queries, keys),
        "windows": ints(-1, windows, 4, queries, keys),
        "merged_scores": ints(-1, queries, keys),
        "repeats": ints(1, 1, 2, 1, 1),
        "heads": ints(-1, 4, keys, depth),
    }
    return patterns(feeds, shapes, texts)


CAUSAL = {
    "added": "s = Add(qk, above)",
    "finite": "s = Add(qk, far_above)",
    "chosen": "s = Where(triangle, qk, minus_infinity)",
    "with padding": "kept = Where(triangle, qk, lowest)  s = Add(kept, padding)",
    "compared": "seen = LessOrEqual(columns, rows)  mask = Where(seen, zero, lowest)  s = Add(qk, mask)",
}


def causal(size):
    triangle, places = np.tri(size, dtype=bool), np.arange(size)
    feeds = {name: normal(1, 1, size, 4, seed=seed) for seed, name in enumerate("qkv")}
    feeds |= {"padding": np.zeros((1, 1, 1, size), np.float32), "rows": places[:, None], "columns": places}
    constants = {"triangle": triangle, "lowest": np.finfo(np.float32).min}
    constants |= {"above": np.float32(np.where(triangle, 0, -np.inf)), "far_above": np.float32(~triangle * -1e4)}
    texts = {name: f"{PRODUCT}  {text}  {REST}" for name, text in CAUSAL.items()}
    return patterns(feeds, constants, texts, compute_units=1)


def of_images(texts):
    vectors = {name: normal(4, seed=seed) for seed, name in enumerate(["b", "scale", "shift", "mean"])}
    constants = vectors | {"variance": scales(4), "w": normal(4, 4, 3, 3), "halves": normal(4, 2, 2, 2)}
    constants |= {
        "gain": normal(4, 1, 1),
        "term": normal(1, 4, 1, 1, seed=1),
        "group_gain": normal(2),
        "matrix": normal(4, 4),
    }
    constants |= {"grouped": ints(0, 2, -1), "doubled": np.float32([1, 1, 2, 2]), "pads": ints(0, 0, 1, 0, 0, 0, 0, 1)}
    return patterns({"x": normal(2, 4, 4, 4)}, constants, texts)


CONV = "p = Conv<pads=[1,1,1,1]>(x, w, b)"
BATCH_NORM = "BatchNormalization(p, scale, shift, mean, variance)"


def of_bytes(texts):
    feeds = {"image": codes(np.uint8, 2, 4, 4, 4), "rows": codes(np.int8, 2, 4, 4), "x": normal(2, 4, 32)}
    constants = {"step": scales(), "steps": scales(4), "middle_byte": np.uint8(37), "zeros": codes(np.int8, 4)}
    constants |= {"filter": codes(np.int8, 4, 4, 3, 3), "square": codes(np.int8, 4, 4), "tall": codes(np.int8, 32, 4)}
    constants |= {"nibbles": codes(int4, 4, 32), "block_steps": scales(4, 2), "block_zeros": codes(int4, 4, 2)}
    return patterns(feeds, constants, texts)


def siblings(texts):
    constants = {"w1": normal(4, 4), "w2": normal(4, 4, seed=1), "w3": normal(4, 2), "b1": normal(4)}
    constants |= {"b2": normal(4, seed=1), "b3": normal(2), "i1": codes(np.int8, 4, 4), "i2": codes(np.int8, 4, 2)}
    return patterns({"x": normal(2, 4, 4), "gain": normal(1, 1, 1), "rows": normal(2, 4, 1)}, constants, texts)


PAIR = "p1 = MatMul(x, w1)  p2 = MatMul(x, w2)"


def decoding(total, queries=1, **settings):
    """A step with a cache of four rows."""
    feeds = {"q": normal(2, queries, 16), "k": normal(2, queries, 8), "v": normal(2, queries, 8, seed=1)}
    feeds |= {"past_k": normal(2, 2, 4, 4), "past_v": normal(2, 2, 4, 4, seed=1), "lasts": np.int32([total - 1, 2])}
    text = """y, present_k, present_v =
        com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(q, k, v, past_k, past_v, lasts, total)"""
    return spelled(text, feeds, {"total": np.int32(total)}, **settings)


SHARED = {"present_k": "past_k", "present_v": "past_v"}
PACKED = dict(zip(["codes", "steps"], n_bits_weights(32, 4)))

# The provider on which a rewrite can be seen, and its patterns by name.
PATTERNS = {
    "small_power": (
        CPU,
        of_x({"square": "y = Pow(x, two)", "cube": "y = Pow(x, three)", "whole": "y = Pow(n, whole_two)"}),
    ),
    "normalization": (CPU, of_x(NORMS)),
    "gelu": (
        CPU,
        of_x(
            {
                "PyTorch": "s = Div(x, root)  e = Erf(s)  a = Add(e, one)  p = Mul(x, a)  y = Mul(p, half)",
                "TensorFlow": "s = Mul(x, inverse_root)  e = Erf(s)  a = Add(one, e)  p = Mul(half, x)  y = Mul(p, a)",
            }
        ),
    ),
    "softmax": (CPU, of_x({"plain": f"{POWERS}  y = Div(e, t)", "log": f"{POWERS}  l = Log(t)  y = Sub(s, l)"})),
    "safe_softmax": (CPU, of_x({"PyTorch": "p = Softmax<axis=1>(x)  nan = IsNaN(p)  y = Where(nan, zero, p)"})),
    "attention": (
        CPU,
        attentions(ATTENTIONS)
        | {f"{name}, square": case for name, case in attentions(ATTENTIONS, 1, 4, 4, 4).items()}
        | attentions({"many queries": ATTENTIONS["PyTorch's SDPA"]}, 1, 11),
    ),
    "fold_into_filters": (
        CPU,
        of_images(
            {
                "batch norm": f"{CONV}  y = {BATCH_NORM}",
                "a chain": f"{CONV}  n = {BATCH_NORM}  a = Add(n, term)  m = Mul(gain, a)  y = Mul(m, c)",
                "transposed": "p = ConvTranspose<group=2, strides=[2,2]>(x, halves)  y = Mul(p, gain)",
            }
        ),
    ),
    "append_in_place": (
        WEBGPU,
        {"one token": decoding(4, overwrites=SHARED), "two": decoding(4, 2, overwrites=SHARED)},
    ),
    "channels_last": (
        CPU,
        of_images(
            {
                "elementwise": f"{CONV}  a = Add(p, x)  r = Relu(a)  m = Mul(r, gain)  y = Conv(m, w)",
                "movement": f"{CONV}  j = Concat<axis=1>(p, x)  s = Slice(j, middle, last, middle)  y = Pad(s, pads)",
                "reductions": f"{CONV}  s = Softmax<axis=1>(p)  m = ReduceMax(s, inner)  y = Sub(p, m)",
                "spatial": """p = MaxPool<kernel_shape=[2,1]>(x)  r = Resize<mode="linear">(p, , doubled)
                    y = Conv(r, w)""",
                "norms": f"p = Relu(x)  n = {BATCH_NORM}  y = InstanceNormalization(n, scale, shift)",
                "group norm": f"""{CONV}  g = Reshape(p, grouped)  n = InstanceNormalization(g, group_gain, group_gain)
                    shape = Shape(p)  y = Reshape(n, shape)""",
                "a model's own permute": "t = Transpose<perm=[0,3,1,2]>(x)  a = Add(t, term)  y = Conv(a, w)",
            }
        ),
    ),
    "integer_convolution": (
        CPU,
        of_bytes(
            {
                "padded": """a = DequantizeLinear(image, step, middle_byte)
                    b = DequantizeLinear<axis=0>(filter, steps, zeros)  y = Conv<pads=[1,1,1,1]>(a, b)"""
            }
        ),
    ),
    "integer_product": (
        CPU,
        of_bytes(
            {
                "by column": """a = DequantizeLinear(rows, step)  b = DequantizeLinear(square, steps, zeros)
                    y = MatMul(a, b)""",
                "by row, transposed": """a = DequantizeLinear<axis=1>(rows, steps, zeros)
                    t = DequantizeLinear<axis=0>(square, steps)  b = Transpose<perm=[1,0]>(t)  y = MatMul(a, b)""",
            }
        ),
    ),
    "packed_product": (
        CPU,
        of_bytes(
            {
                "by column": "b = DequantizeLinear<axis=1>(tall, steps, zeros)  y = MatMul(x, b)",
                "blocks": """t = DequantizeLinear<axis=1, block_size=16>(nibbles, block_steps, block_zeros)
                    b = Transpose<perm=[1,0]>(t)  y = MatMul(x, b)""",
            }
        ),
    ),
    "merged_products": (
        CPU,
        siblings(
            {
                "biases": f"{PAIR}  p3 = MatMul(x, w3)  y1 = Add(p1, b1)  y2 = Add(p2, b2)  y3 = Add(p3, b3)",
                "computed biases": f"""{PAIR}  s1 = Mul(gain, b1)  s2 = Mul(gain, b2)  f1 = Reshape(s1, last)
                    f2 = Reshape(s2, last)  y1 = Add(p1, f1)  y2 = Add(p2, f2)""",
                "steps": f"{PAIR}  s1 = Div(p1, rows)  s2 = Div(p2, rows)  y1 = Cast<to=10>(s1)  y2 = Cast<to=10>(s2)",
                "integers": """bytes, step, point = DynamicQuantizeLinear(x)
                    p1 = MatMulInteger(bytes, i1, point)  f1 = Cast<to=1>(p1)  s1 = Mul(step, b1)  y1 = Mul(f1, s1)
                    p2 = MatMulInteger(bytes, i2, point)  f2 = Cast<to=1>(p2)  s2 = Mul(step, b3)  y2 = Mul(f2, s2)""",
            }
        ),
    ),
    "paired_products": (
        WEBGPU,
        patterns(
            {"x": normal(1, 2, 32)},
            dict(zip(("c1", "s1", "c2", "s2"), (*n_bits_weights(32, 8)[:2], *n_bits_weights(32, 8, seed=1)[:2]))),
            {
                "SwiGLU": """g = com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=32>(x, c1, s1)
                    u = com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=32>(x, c2, s2)
                    scaled = Mul(g, c)  s = Sigmoid(scaled)  opened = Mul(g, s)  y = Mul(opened, u)"""
            },
        ),
    ),
    "hidden_keys": (WEBGPU, {name: case for name, case in causal(512).items() if name in ("added", "with padding")}),
    "append_while_decoding": (WEBGPU, {"growing": decoding(5), "fixed": decoding(4)}),
    "norm_in_matvec": (
        WEBGPU,
        patterns(
            {"x": normal(1, 2, 32)},
            PACKED | {"gain": normal(32)},
            {
                "Llama": f"""s = Mul(x, x)  {ROOT}  n = Div(x, r)  a = Mul(n, gain)
                    y = com.microsoft.MatMulNBits<K=32, N=4, bits=4, block_size=32>(a, codes, steps)"""
            },
        ),
    ),
    "winograd": (
        WEBGPU,
        patterns(
            {"x": normal(1, 64, 7, 7)},
            {"w": normal(64, 64, 3, 3), "b": normal(64)},
            {"padded": f"{CONV}  y = Relu(p)"},
            compute_units=0.1,
        ),
    ),
    "split_k": (
        WEBGPU,
        patterns({"x": normal(4, 1024)}, {"w": normal(1024, 4)}, {"deep": "y = MatMul(x, w)"}, splits=True),
    ),
    "webnn_parameters": (
        WEBNN,
        of_images(
            {
                "convolution": CONV,
                "product": "p = MatMul(x, matrix)  y = Add(p, b)",
                "layer norm": "y = LayerNormalization(x, scale, shift)",
            }
        ),
    ),
    "webnn_activations": (
        WEBNN,
        of_x(
            {
                "relu": "y = Relu(x)",
                "clamp": "y = Clip(x, zero, six)",
                "hard sigmoid": "y = HardSigmoid(x)",
                "hard swish": "y = HardSwish(x)",
            }
        ),
    ),
}
