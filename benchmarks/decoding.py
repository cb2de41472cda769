"""Times prefill and decoding of Llama-shaped q4f16 models beside ONNX Runtime's WebGPU provider, and checks the logits.

The cache stays on the device, and each step's logits come back. The models have seeded weights, and are written to the
folder if they are not there yet.
"""

import argparse
import json
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx

import anygpu
from benchmarks import llama
from benchmarks.runners import BINDINGS, anygpu_session, peer_library, peer_session, relative_error

MODELS = {name: llama.SHAPES[name] for name in ("135M", "1B")}
PROMPT, STEPS, CAPACITY = 128, 128, 512
_PREFILL_SECONDS = 0.5
_TOLERANCE = 1e-2


def counts(tokens, new, total):
    return {
        "input_ids": tokens[None, total - new : total],
        "seqlens_k": np.array([total - 1], np.int32),
        "total_sequence_length": np.array([total], np.int32),
    }


class FixedCache:
    """Each past and its present are one value. `library` is anygpu or onnxruntime."""

    def __init__(self, library, session, config):
        self.session = session
        self.cache = {name: self.on_device(llama.cache_shape(config, CAPACITY)) for name in llama.cache_names(config)}
        self.logits = library.OrtValue.ortvalue_from_numpy(np.zeros((1, 1, config["vocab_size"]), np.float16))
        self.binding = self.bound_to(self.logits)
        self.options = library.RunOptions()
        self.options.add_run_config_entry("gpu_graph_id", "-1")

    def on_device(self, shape, dtype=np.float16):
        return self.session.create_ortvalue_from_shape_and_type(list(shape), dtype, "webgpu")

    def bound_to(self, logits):
        binding = self.session.io_binding()
        binding.bind_ortvalue_output("logits", logits)
        for name, value in self.cache.items():
            binding.bind_ortvalue_input(f"past.{name}", value)
            binding.bind_ortvalue_output(f"present.{name}", value)
        return binding

    def step(self, feeds, first):
        for name, array in feeds.items():
            self.binding.bind_cpu_input(name, array)
        self.session.run_with_iobinding(self.binding, self.options)
        return self.logits.numpy()


class CapturedCache(FixedCache):
    """ONNX Runtime's graph capture, for the steps of one token. It needs all values on the device."""

    def __init__(self, library, session, config):
        super().__init__(library, session, config)
        self.library = library
        self.device_logits = self.on_device(self.logits.shape())
        self.captured = self.bound_to(self.device_logits)
        self.inputs = {name: self.on_device(x.shape, np.int32) for name, x in counts(np.zeros(1), 1, 1).items()}
        for name, value in self.inputs.items():
            self.captured.bind_ortvalue_input(name, value)

    def step(self, feeds, first):
        if first:
            return super().step(feeds, first)
        for name, array in feeds.items():
            self.inputs[name].update_inplace(array)
        self.session.run_with_iobinding(self.captured)
        self.library.copy_tensors([self.device_logits], [self.logits])
        return self.logits.numpy()


class GrowingCache:
    """Each present is the next past. Two bindings take turns, because ONNX Runtime's outputs belong to theirs."""

    def __init__(self, library, session, config):
        self.session, self.names = session, llama.cache_names(config)
        self.empty = library.OrtValue.ortvalue_from_numpy(np.zeros(llama.cache_shape(config, 0), np.float16))
        self.bindings, self.cache = [session.io_binding(), session.io_binding()], []

    def step(self, feeds, first):
        self.bindings.reverse()
        binding = self.bindings[0]
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        for name, value in zip(self.names, [self.empty] * len(self.names) if first else self.cache):
            binding.bind_ortvalue_input(f"past.{name}", value)
            binding.bind_output(f"present.{name}", "webgpu")
        self.session.run_with_iobinding(binding)
        logits, *self.cache = binding.get_outputs()
        return logits.numpy()


def generate(runner, tokens):
    """The seconds of each prefill and of each token, and the logits after the prompt and after the last token."""

    def timed(new, total):
        start = time.perf_counter()
        logits = runner.step(counts(tokens, new, total), first=new == total)
        return time.perf_counter() - start, logits.copy()

    # An idle card lowers its clock, and takes this long to raise it again.
    prefills, end = [], time.perf_counter() + _PREFILL_SECONDS
    while not prefills or time.perf_counter() < end:
        prefills.append(timed(PROMPT, PROMPT))
    steps = [timed(1, PROMPT + number + 1) for number in range(STEPS)]
    return [took for took, _ in prefills], [took for took, _ in steps], np.stack([prefills[-1][1], steps[-1][1]])


def expected_logits(path, config, tokens):
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    past = {f"past.{name}": np.zeros(llama.cache_shape(config, 0), np.float16) for name in llama.cache_names(config)}
    logits = [session.run(["logits"], counts(tokens, total, total) | past)[0] for total in (PROMPT, PROMPT + STEPS)]
    return np.stack(logits).astype(np.float32)


_CACHES = {"fixed": FixedCache, "growing": GrowingCache, "capture": CapturedCache}
_runners = []  # each has a process to itself, so that all compile side by side


def open_runner(name, path, config, tokens):
    """For anygpu, gives the most GPU memory that it has taken, less what the runner made itself: a fixed cache."""
    runtime, kind = name.split()
    if runtime == "peer":
        library, session = peer_library(), peer_session(path, "capture" if kind == "capture" else "default")
    else:
        library, session = anygpu, anygpu_session(path, binding=runtime)
    _runners.append(runner := _CACHES[kind](library, session, config))
    device = None if runtime == "peer" else session.compiled_model.provider.device
    cache_bytes = device and device.allocated
    runner.step(counts(tokens, PROMPT, PROMPT), first=True)
    for total in range(PROMPT + 1, PROMPT + 5):
        runner.step(counts(tokens, 1, total), first=False)
    return device and device.peak_allocated - cache_bytes


def take_turn(tokens):
    return generate(_runners[0], tokens)


def measure(path, config, bindings, rounds):
    tokens = np.random.default_rng(1).integers(0, config["vocab_size"], PROMPT + STEPS, np.int32)
    names = [f"peer {kind}" for kind in _CACHES] + [f"{b} {kind}" for b in bindings for kind in ("fixed", "growing")]
    with ExitStack() as stack:
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in names}
        opened = {name: worker.submit(open_runner, name, path, config, tokens) for name, worker in workers.items()}
        expected = expected_logits(path, config, tokens)
        if refusal := opened["peer capture"].exception():
            print(f"ONNX Runtime refuses graph capture: {str(refusal)[:200]}", file=sys.stderr)
            names.remove("peer capture")
        memory = {name: opened[name].result() for name in names}
        # Runners take turns, so that none has the card warmer or the machine quieter than another.
        turns = [{name: workers[name].submit(take_turn, tokens).result() for name in names} for _ in range(rounds)]
    figures = {
        name: {
            "prefill": 1000 * statistics.median(took for results in turns for took in results[name][0]),
            "token": 1000 * statistics.median(took for results in turns for took in results[name][1]),
            "error": max(map(relative_error, turns[-1][name][2], expected)),
        }
        for name in names
    }
    return {"runners": figures, "memory": {b: memory[f"{b} fixed"] for b in bindings}, "file": path.stat().st_size}


def report(model, result):
    """Each of ours against the peer's quickest with the same kind of cache. Gives whether ours are all right."""
    figures, right = result["runners"], True
    for name, own in figures.items():
        line = f"{model:5} {name:13} "
        line += "prefill {prefill:6.2f} ms, token {token:5.2f} ms, error {error:.0e}".format(**own)
        if not name.startswith("peer"):
            kinds = ["growing"] if name.endswith("growing") else ["fixed", "capture"]
            peers = [figures[f"peer {kind}"] for kind in kinds if f"peer {kind}" in figures]
            gains = [min(peer[phase] for peer in peers) / own[phase] for phase in ("prefill", "token")]
            line += " | prefill {:.2f}x, token {:.2f}x".format(*gains) + (
                "" if own["error"] <= _TOLERANCE else " WRONG"
            )
            right &= own["error"] <= _TOLERANCE
        print(line, flush=True)
    for binding, size in result["memory"].items():
        print(
            f"{model:5} {binding}: {size / 1e6:.0f} MB beside the cache, {size / result['file']:.2f} times the file",
            flush=True,
        )
    return right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--bindings", nargs="+", choices=BINDINGS, default=BINDINGS)
    parser.add_argument("--rounds", type=int, default=3, help="how many turns each runner takes")
    parser.add_argument("--json", type=Path, help="write all figures here")
    arguments = parser.parse_args()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    results, right = {}, True
    for name in arguments.only:
        path = arguments.folder / f"llama-{name}.onnx"
        if not path.exists():
            onnx.save(llama.seeded(MODELS[name]), path)
        results[name] = measure(path, MODELS[name], arguments.bindings, arguments.rounds)
        right &= report(name, results[name])
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1), encoding="utf-8")
    sys.exit(not right)


if __name__ == "__main__":
    main()
