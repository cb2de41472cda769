"""A Llama-shaped model as ONNX, with 4-bit weights and f16 activations, in the operators of ONNX Runtime's builders.

It takes `input_ids` [batch, new], `seqlens_k` [batch] (the last token's position), `total_sequence_length` and the
cache, `past.*`. It gives the last token's `logits` and the cache, `present.*`.
"""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

BLOCK = 32
EMBEDDING = "model.embed_tokens"
_KEYS = "hidden_size num_hidden_layers num_attention_heads num_key_value_heads intermediate_size vocab_size".split()  # noqa: SIM905
_COMMON = {"max_position_embeddings": 2048, "rope_theta": 1e5, "rms_norm_eps": 1e-5}
SHAPES = {
    "135M": dict(zip(_KEYS, (576, 30, 9, 3, 1536, 49152))) | _COMMON,
    "1B": dict(zip(_KEYS, (2048, 16, 32, 8, 8192, 128256))) | _COMMON,
    "8B": dict(zip(_KEYS, (4096, 32, 32, 8, 14336, 128256))) | _COMMON,
}


def quantize(weight):
    """4-bit numbers that count from -8, two to a byte, and a scale for each block of a row."""
    blocks = weight.astype(np.float32).reshape(len(weight), -1, BLOCK)
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)
    scales = (peaks / -8).astype(np.float16)
    numbers = np.clip(np.rint(blocks / np.where(scales == 0, 1, scales)) + 8, 0, 15).astype(np.uint8)
    return numbers[..., ::2] | numbers[..., 1::2] << 4, scales[..., 0]


def cache_names(config):
    return [f"{layer}.{kind}" for layer in range(config["num_hidden_layers"]) for kind in ("key", "value")]


def cache_shape(config, length, batch=1):
    return [batch, config["num_key_value_heads"], length, config["hidden_size"] // config["num_attention_heads"]]


def build(config, floats, packed, initializer=numpy_helper.from_array):
    """`floats(name, shape)` gives the checkpoint's weight of that name, and `packed(name, shape)` its `quantize`."""
    hidden, width, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    _, groups, _, depth = cache_shape(config, 0)
    nodes, constants = [], {"minus_one": np.array([-1]), "end": np.array([2**31 - 1]), "one": np.array([1])}

    def add(operator, inputs, *outputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, outputs, name=outputs[0], **attributes))
        return outputs[0]

    def weight(name, *shape):
        constants[f"{name}.weight"] = floats(f"{name}.weight", shape).astype(np.float16)
        return f"{name}.weight"

    def linear(name, x, columns, rows):
        constants[f"{name}.q4"], constants[f"{name}.scales"] = packed(f"{name}.weight", (rows, columns))
        attributes = {"K": columns, "N": rows, "bits": 4, "block_size": BLOCK, "domain": "com.microsoft"}
        return add("MatMulNBits", [x, f"{name}.q4", f"{name}.scales"], name, **attributes)

    def normalized(name, x, residual):
        """The norm of their sum, and the sum."""
        epsilon = config["rms_norm_eps"]
        if residual is None:
            return add("SimplifiedLayerNormalization", [x, weight(name, hidden)], name, epsilon=epsilon), x
        inputs, outputs = [residual, x, weight(name, hidden)], [name, "", "", f"{name}.sum"]
        add("SkipSimplifiedLayerNormalization", inputs, *outputs, epsilon=epsilon, domain="com.microsoft")
        return name, outputs[-1]

    def attention(name, layer, x):
        sizes = {"q": hidden, "k": groups * depth, "v": groups * depth}
        inputs = [linear(f"{name}.{part}_proj", x, hidden, size) for part, size in sizes.items()]
        inputs += [f"past.{layer}.key", f"past.{layer}.value", "seqlens_k", "total_sequence_length", "cos", "sin"]
        outputs = [name, f"present.{layer}.key", f"present.{layer}.value"]
        heads = {"num_heads": config["num_attention_heads"], "kv_num_heads": groups}
        x = add("GroupQueryAttention", inputs, *outputs, do_rotary=1, domain="com.microsoft", **heads)
        return linear(f"{name}.o_proj", x, hidden, hidden)

    def mlp(name, x):
        gate, up = (linear(f"{name}.{part}_proj", x, hidden, width) for part in ("gate", "up"))
        gate = add("Mul", [gate, add("Sigmoid", [gate], f"{name}.sigmoid")], f"{name}.silu")
        return linear(f"{name}.down_proj", add("Mul", [gate, up], f"{name}.gated"), width, hidden)

    angles = np.arange(config["max_position_embeddings"])[:, None] / config["rope_theta"] ** (
        np.arange(0, depth, 2) / depth
    )
    constants |= {"cos": np.cos(angles).astype(np.float16), "sin": np.sin(angles).astype(np.float16)}
    x, residual = add("Gather", [weight(EMBEDDING, vocabulary, hidden), "input_ids"], EMBEDDING), None
    for layer in range(config["num_hidden_layers"]):
        name = f"model.layers.{layer}"
        x, residual = normalized(f"{name}.input_layernorm", x, residual)
        x, residual = normalized(f"{name}.post_attention_layernorm", attention(f"{name}.self_attn", layer, x), residual)
        x = mlp(f"{name}.mlp", x)
    last = add("Slice", [normalized("model.norm", x, residual)[0], "minus_one", "end", "one"], "last")
    linear("lm_head", last, hidden, vocabulary)
    nodes[-1].output[0] = "logits"

    def cache(role):
        shape = cache_shape(config, f"{role}_length", "batch")
        return [declare(f"{role}.{name}", TensorProto.FLOAT16, shape) for name in cache_names(config)]

    declare = helper.make_tensor_value_info
    counts = {"input_ids": ["batch", "new"], "seqlens_k": ["batch"], "total_sequence_length": [1]}
    inputs = [declare(name, TensorProto.INT32, shape) for name, shape in counts.items()] + cache("past")
    outputs = [declare("logits", TensorProto.FLOAT16, ["batch", 1, vocabulary]), *cache("present")]
    initializers = [initializer(array, name) for name, array in constants.items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "llama", inputs, outputs, initializers)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def seeded_blocks(random, shape):
    """As from `quantize`."""
    blocks = (shape[0], shape[1] // BLOCK)
    numbers = random.bit_generator.random_raw(math.prod(shape) // 16).view(np.uint8).reshape(*blocks, -1)
    # The numbers have a mean of -0.5, which scales of both signs cancel.
    sizes = np.linspace(0.1, 0.2, 128) / math.sqrt(shape[1])
    return numbers, np.concatenate([sizes, -sizes]).astype(np.float16)[
        random.integers(256, size=blocks, dtype=np.uint8)
    ]


def seeded(config, initializer=numpy_helper.from_array):
    random = np.random.default_rng(0)

    def floats(_, shape):
        if len(shape) == 1:
            return random.uniform(0.8, 1.2, shape)
        return np.resize(random.standard_normal((1021, shape[1]), np.float32).astype(np.float16), shape)

    return build(config, floats, lambda _, shape: seeded_blocks(random, shape), initializer)
