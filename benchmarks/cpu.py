"""Times the CPU provider beside ONNX Runtime's, with equal threads, and checks the results.

FOLDER has workloads from `python -m benchmarks.workloads`. The language model is seeded, and is timed for one token
after a prompt, with each run's cache fed to the next. Each timing has a process of its own, so that no library's idle
threads spin beside another's.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx
from threadpoolctl import threadpool_info

from benchmarks import llama
from benchmarks.runners import relative_error
from benchmarks.workloads import load

_LANGUAGE_MODEL = llama.SHAPES["135M"]
_PROMPT, _STEPS = 128, 24
_SECONDS = 1.0


def cpu_session(library, model, threads):
    module = import_module(library)
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("anygpu.disable_cache", "1")
    return module.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def timed(run, *, fewest=5, seconds=_SECONDS):
    """The first output, and the median milliseconds of the runs after the first."""
    result, times, end = run()[0], [], None
    while len(times) < fewest or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
        end = end or start + seconds
    return result, 1e3 * statistics.median(times)


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def time_workload(library, threads, folder, name):
    path, feeds, _ = load(folder, name)
    session = cpu_session(library, str(path), threads)
    return timed(lambda: session.run(None, feeds))


def time_token(library, threads, path):
    config, session = _LANGUAGE_MODEL, cpu_session(library, str(path), threads)
    tokens = np.random.default_rng(0).integers(config["vocab_size"], size=_PROMPT + _STEPS + 1, dtype=np.int32)
    names, totals = [f"past.{name}" for name in llama.cache_names(config)], count(_PROMPT + 1)
    cache = dict.fromkeys(names, np.zeros(llama.cache_shape(config, 0), np.float16))

    def step(new, total):
        lengths = {"seqlens_k": np.int32([total - 1]), "total_sequence_length": np.int32([total])}
        logits, *presents = session.run(None, {"input_ids": tokens[None, total - new : total]} | lengths | cache)
        cache.update(zip(names, presents))
        return [logits]

    step(_PROMPT, _PROMPT)
    return timed(lambda: step(1, next(totals)), fewest=_STEPS, seconds=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=["minilm-b1", "resnet50-b1", "token"], metavar="NAME")
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, min(4, os.cpu_count()), os.cpu_count()}))
    arguments = parser.parse_args()
    os.environ.pop("OPENBLAS_NUM_THREADS", None)
    print(*(f"{each['internal_api']} {each.get('architecture', '')}" for each in threadpool_info()), "\n")
    print("| Workload | Threads | anygpu, ms | ONNX Runtime, ms | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            function, given, tolerance = time_workload, (arguments.folder, name), 1e-4
            if name == "token":
                onnx.save(llama.seeded(_LANGUAGE_MODEL), path := Path(scratch, "llama.onnx"))
                function, given, tolerance = time_token, (path,), 1e-2
            for threads in arguments.threads:
                actual, ours = in_own_process(function, "anygpu", threads, *given)
                expected, theirs = in_own_process(function, "onnxruntime", threads, *given)
                if not (error := relative_error(actual, expected.astype(np.float32))) < tolerance:
                    sys.exit(f"{name}: the results differ by {error:.1e}")
                print(f"| {name} | {threads} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
