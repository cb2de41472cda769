"""Times the first result in a fresh process with an empty shader cache, and MiniLM over 200 sequence lengths.

The clock starts when the session is created, so it counts opening the device and all compiling.
Export the models first: `python -m benchmarks.workloads FOLDER`.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.runners import BINDINGS, anygpu_runner, peer_library, peer_runner, relative_error
from benchmarks.workloads import add_selection, load, selected

LENGTHS = "minilm-b1-dynamic"
PEER = "peer"
_CACHE_VARIABLES = ("__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR")  # NVIDIA's and Mesa's


def _of_many_lengths():
    random = np.random.default_rng(0)
    lengths = random.permutation(np.arange(2, 202))
    return [
        {"input_ids": random.integers(30000, size=(1, n)), "attention_mask": np.ones((1, n), np.int64)} for n in lengths
    ]


def _cold_run(folder, name, runtime):
    path, feeds, _ = load(folder, name)
    runs = _of_many_lengths() if name == LENGTHS else [feeds]
    if runtime == PEER:
        peer_library()
    start = time.perf_counter()
    run = peer_runner(path, "default") if runtime == PEER else anygpu_runner(path, binding=runtime)
    results = [run(feeds) for feeds in runs]
    return time.perf_counter() - start, np.concatenate([result.ravel()[:1000] for result in results]).astype(np.float32)


def cold_run(folder, name, runtime):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ.update(dict.fromkeys(_CACHE_VARIABLES, cache))
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(_cold_run, folder, name, runtime).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    add_selection(parser, [LENGTHS])
    parser.add_argument("--rounds", type=int, default=3, help="how many processes each median is taken over")
    parser.add_argument("--json", type=Path, help="write all figures here")
    arguments = parser.parse_args()

    results, agree = {}, True
    for name in selected(arguments) + [LENGTHS] * (arguments.set == "main" and not arguments.only):
        rounds = [
            {runtime: cold_run(arguments.folder, name, runtime) for runtime in (PEER, *BINDINGS)}
            for _ in range(arguments.rounds)
        ]
        results[name] = times = {
            runtime: statistics.median(runs[runtime][0] for runs in rounds) for runtime in rounds[0]
        }
        line = f"{name:22} ONNX Runtime {times[PEER]:5.2f} s"
        for binding in BINDINGS:
            difference = max(relative_error(runs[binding][1], runs[PEER][1]) for runs in rounds)
            agree &= difference < (5e-2 if "f16" in name else 1e-4)  # the peer sums in f16
            ratio = times[binding] / times[PEER]
            line += f" | {binding} {times[binding]:5.2f} s, {ratio:.2f} times its time (difference {difference:.0e})"
        print(line, flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=1), encoding="utf-8")
    sys.exit(not agree)


if __name__ == "__main__":
    main()
