"""Times a q4f16 QMoE layer, with its routing, for a token and for prompts, and checks it against the CPU provider.

A run has several layers. They share their seeded weights but not their routes, so that a token's weights come from
memory, not from the GPU's cache. The rates count each chosen expert's weights once, and the products that are needed.
"""

import argparse
import statistics
import time

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import anygpu
from benchmarks.runners import BINDINGS, anygpu_session, relative_error

# Experts, how many a token takes, the hidden size and an expert's.
SHAPES = {"Qwen3-30B-A3B": (128, 8, 2048, 768), "gpt-oss-20b": (32, 4, 2880, 2880), "small": (8, 2, 256, 128)}
_BLOCK = 32
_SECONDS = 1
_TOLERANCE = 5e-3


def seeded_model(count, k, hidden, inner, layers):
    random, weights = np.random.default_rng(0), {}
    for name, (columns, depth) in {"up": (2 * inner, hidden), "down": (hidden, inner)}.items():
        weights[name] = random.integers(0, 256, (count, columns, depth // 2), np.uint8)
        scales = random.uniform(-0.2, 0.2, (count, columns, depth // _BLOCK)) / depth**0.5
        weights[f"{name}_scales"] = scales.astype(np.float16)
    settings = {"k": k, "block_size": _BLOCK, "activation_type": "swiglu", "swiglu_fusion": 1}
    nodes, sizes = [], {"x0": hidden}
    for n in range(layers):
        sizes[f"router{n}"] = count
        inputs = [f"x{n}", f"router{n}", "up", "up_scales", "", "down", "down_scales"]
        nodes.append(helper.make_node("QMoE", inputs, [f"y{n}"], domain="com.microsoft", **settings))
        nodes.append(helper.make_node("Add", [f"x{n}", f"y{n}"], [f"x{n + 1}"]))
    nodes.append(helper.make_node("Gather", [f"x{layers}", "zero"], ["first"]))
    weights["zero"] = np.array([0])
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT16, ["tokens", size]) for name, size in sizes.items()
    ]
    output = helper.make_tensor_value_info("first", TensorProto.FLOAT16, [1, hidden])
    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "experts", inputs, [output], constants)
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=imports), sizes


def seconds_of(session, feeds):
    """The inputs are on the device. Only the first token's result comes back, which makes the run wait."""
    binding, times = session.io_binding(), []
    for name, array in feeds.items():
        binding.bind_ortvalue_input(name, anygpu.OrtValue.ortvalue_from_numpy(array, "webgpu"))
    binding.bind_output("first")
    while sum(times[1:]) < _SECONDS:
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), binding.get_outputs()[0].numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=[*SHAPES][:2])
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 8, 32, 128, 512, 2048])
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--binding", choices=BINDINGS, default=BINDINGS[0])
    arguments = parser.parse_args()
    print("| Shape | Tokens | Microseconds a layer | GB/s | TFLOPS |\n|---|--:|--:|--:|--:|")
    for name in arguments.shapes:
        _, k, hidden, inner = SHAPES[name]
        model, sizes = seeded_model(*SHAPES[name], arguments.layers)
        random, expert = np.random.default_rng(1), 3 * hidden * inner
        most = {
            name: random.standard_normal((max(arguments.tokens), n)).astype(np.float16) for name, n in sizes.items()
        }
        # Tokens do not meet, so the first one's result is the same in every run.
        reference = anygpu.InferenceSession(model, providers=["CPUExecutionProvider"])
        (expected,) = reference.run(None, {name: x[:1] for name, x in most.items()})
        session = anygpu_session(model, binding=arguments.binding)
        for tokens in arguments.tokens:
            seconds, result = seconds_of(session, {name: x[:tokens] for name, x in most.items()})
            assert relative_error(result, expected.astype(np.float32)) < _TOLERANCE
            layer, chosen = seconds / arguments.layers, np.unique(np.argsort(most["router0"][:tokens])[:, -k:]).size
            bandwidth, flops = chosen * expert * (0.5 + 2 / _BLOCK) / layer, 2 * tokens * k * expert / layer
            print(f"| {name} | {tokens} | {layer * 1e6:.0f} | {bandwidth / 1e9:.0f} | {flops / 1e12:.1f} |", flush=True)


if __name__ == "__main__":
    main()
