"""How time and memory grow with ten times the batch, and with ten times the nodes, in a stack of transformer MLPs."""

import argparse
import statistics
import time
import tracemalloc

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from benchmarks.runners import anygpu_session, gpu_bytes

WIDTH, TOKENS = 256, 128


def stack(layers, batch):
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for n in range(layers):
        for name, shape in {"up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH), "scale": (WIDTH,)}.items():
            weights.append(numpy_helper.from_array(random.standard_normal(shape, np.float32) / 32, f"{name}{n}"))
        nodes += [
            helper.make_node("LayerNormalization", [f"x{n}", f"scale{n}"], [f"normal{n}"]),
            helper.make_node("MatMul", [f"normal{n}", f"up{n}"], [f"wide{n}"]),
            helper.make_node("Gelu", [f"wide{n}"], [f"active{n}"]),
            helper.make_node("MatMul", [f"active{n}", f"down{n}"], [f"change{n}"]),
            helper.make_node("Add", [f"x{n}", f"change{n}"], [f"x{n + 1}"]),
        ]
    ends = [helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, [batch, TOKENS, WIDTH]) for n in (0, layers)]
    graph = helper.make_graph(nodes, "stack", ends[:1], ends[1:], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    return model.SerializeToString(), {"x0": random.standard_normal((batch, TOKENS, WIDTH), np.float32)}


def measure(layers, batch):
    model, feeds = stack(layers, batch)
    tracemalloc.start()  # this first session also fills the shader cache, which the sizes then have alike
    anygpu_session(model).run(None, feeds)
    host = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    start = time.perf_counter()
    session = anygpu_session(model)
    session.run(None, feeds)
    first, samples = time.perf_counter() - start, []
    while sum(samples) < 1:
        start = time.perf_counter()
        session.run(None, feeds)
        samples.append(time.perf_counter() - start)
    run = statistics.median(samples[len(samples) // 2 :])
    return {"first ms": 1000 * first, "run ms": 1000 * run, "host MB": host / 1e6, "GPU MB": gpu_bytes(session) / 1e6}


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    model, feeds = stack(1, 1)
    anygpu_session(model).run(None, feeds)  # opens the device
    base = measure(20, 8)
    for name, figures in {
        "100 nodes, batch 8": base,
        "batch 80": measure(20, 80),
        "1,000 nodes": measure(200, 8),
    }.items():
        print(f"{name:20}", *(f"{what} {value:7.1f} ({value / base[what]:4.1f}x)" for what, value in figures.items()))


if __name__ == "__main__":
    main()
