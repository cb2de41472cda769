"""Random mixtures of experts, and what they give in plain NumPy."""

import math

import numpy as np

from tests.support import normal, single_node

MOE_INPUTS = ["x", "router", "fc1", "fc1_bias", "fc2", "fc2_bias", "fc3", "fc3_bias"]
QMOE_INPUTS = [
    *("x", "router"),
    *(f"fc{layer}{part}" for layer in "123" for part in ("", "_scales", "_bias")),
    *("fc1_zeros", "fc2_zeros", "fc3_zeros", "router_weights", "fc1_global", "fc2_global"),
]
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}


def float_mixture(tokens=5, count=4, hidden=32, inner=64, *, fused=True, third=False, biases=True):
    """MoE's inputs by name."""
    shapes = {"fc1": (inner * (1 + fused), hidden), "fc2": (hidden, inner)} | (
        {"fc3": (inner, hidden)} if third else {}
    )
    given = {"x": normal(tokens, hidden), "router": normal(tokens, count, seed=1)}
    for seed, (name, shape) in enumerate(shapes.items(), 2):
        given[name] = normal(count, *shape, seed=seed) / np.float32(math.sqrt(shape[1]))
        if biases:
            given[f"{name}_bias"] = normal(count, shape[0], seed=seed)
    return given


def layers_of(given):
    return [name for name in ("fc1", "fc2", "fc3") if name in given]


def packed(codes, bits):
    stream = (codes[..., None] >> np.arange(bits) & 1).reshape(*codes.shape[:-1], -1)
    return np.packbits(stream, axis=-1, bitorder="little")


def quantized(given, bits, block=0, *, zeros=False):
    """QMoE's inputs with random codes, and MoE's that mean the same. `bits` may be a number for each layer."""
    random, inputs, plain = np.random.default_rng(0), dict(given), dict(given)
    for name, own in zip(layers_of(given), np.broadcast_to(bits, 3).tolist()):
        *outer, depth = given[name].shape
        shape, codes = (*outer, depth // block) if block else outer, random.integers(0, 2**own, (*outer, depth))
        scales = (random.uniform(1, 3, shape) / 2**own / math.sqrt(depth)).astype(np.float32)
        points = random.integers(0, 2**own, shape) if zeros else np.full(shape, 2 ** (own - 1))
        inputs |= {name: packed(codes, own), f"{name}_scales": scales}
        if zeros:
            inputs[f"{name}_zeros"] = packed(points, own)
        points, scales = (np.repeat(part.reshape(*outer, -1), block or depth, 2) for part in (points, scales))
        plain[name] = ((codes - points) * scales).astype(np.float32)
    return inputs, plain


def mixture_model(given, *, constant=True, dynamic=False, **attributes):
    """With the tokens' axis open if `dynamic`."""
    is_quantized = given["fc1"].dtype.itemsize == 1
    names = QMOE_INPUTS if is_quantized else MOE_INPUTS
    weights = [place for place, name in enumerate(names) if name.startswith("fc") and constant]
    return single_node(
        "QMoE" if is_quantized else "MoE",
        [given.get(name) for name in names],
        domain="com.microsoft",
        constant=weights,
        dynamic={f"x{place}": [0] for place in (0, 1, 14) if dynamic},
        **attributes,
    )


def softmax(scores):
    powers = np.exp(scores - scores.max())
    return powers / powers.sum()


def by_definition(given, activation, k, weigh=lambda scores, chosen: softmax(scores[chosen])):
    """From MoE's inputs. `activation` takes fc1's result, and fc3's if there is one."""

    def layer(name, expert, x):
        bias = given[f"{name}_bias"][expert] if f"{name}_bias" in given else 0
        return given[name][expert].astype(np.float64) @ x + bias

    y = np.zeros(given["x"].shape)
    for token, (x, scores) in enumerate(zip(given["x"], given["router"].astype(np.float64))):
        chosen = np.argsort(scores, stable=True)[::-1][:k]
        for expert, weight in zip(chosen, weigh(scores, chosen)):
            inner = activation(*(layer(name, expert, x) for name in layers_of(given) if name != "fc2"))
            y[token] += weight * layer("fc2", expert, inner)
    return [y.astype(given["x"].dtype)]
