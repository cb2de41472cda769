"""Times exports under Node, beside anygpu[dawn] from Python and onnxruntime-web, and checks the outputs.

All three get the same features of Dawn, and take typed arrays in and out. It needs Node 25 or later, for the peer's
build with JavaScript Promise Integration, and `npm ci`. Make the models first: `python -m benchmarks.workloads FOLDER`.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stdout
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx

import anygpu
from anygpu import cli
from benchmarks import decoding, llama
from benchmarks.runners import anygpu_session, installed_web_peer, relative_error
from benchmarks.workloads import add_selection, load, selected

PYTHON, EXPORT = "python", "export"
_CONTESTANT = Path(__file__).with_name("node") / "contestant.mjs"
_ROUNDS = 2
_WARM_UP_SECONDS = 0.4  # an idle card takes this long to reach its full clock
_TOLERANCES = {"float32": 1e-4, "float16": 2e-2}


class Node:
    """A process of `contestant.mjs`, which compiles from the moment it is made."""

    def __init__(self, job, path):
        self._result, self._dtype = path.with_suffix(".bin"), job["output"]["type"]
        path.write_text(json.dumps(job | {"result": self._result}, default=str), encoding="utf-8")
        command = [shutil.which("node"), _CONTESTANT, path]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def answer(self):
        for line in self.process.stdout:
            if line.startswith("answer "):
                return json.loads(line.removeprefix("answer "))
        raise RuntimeError(f"Node ended with the status {self.process.wait()}")

    def turn(self, setting, seconds):
        print(json.dumps([setting, seconds]), file=self.process.stdin, flush=True)
        return self.answer(), np.fromfile(self._result, self._dtype)


def plain_workload(folder, name):
    """The model, its feeds, the expected result, the export's arguments, more for the job, and a turn from Python."""
    path, feeds, expected = load(folder, name)
    session = anygpu_session(path, binding="dawn")

    def turn(seconds):
        times, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or not times:
            result = session.run(None, feeds)[0]
            times.append(time.perf_counter() - start)
        return times, result

    return path, feeds, expected, [], {}, turn


def decoding_workload(folder, name):
    config, path = decoding.MODELS[name], folder / f"llama-{name}-external.onnx"
    data = path.with_suffix(".data")  # the peer's WebAssembly has too little memory for one file
    if not path.exists():
        onnx.save(llama.seeded(config), path, save_as_external_data=True, location=data.name)
    tokens = np.random.default_rng(1).integers(0, config["vocab_size"], decoding.PROMPT + decoding.STEPS, np.int32)
    runner = decoding.FixedCache(anygpu, anygpu_session(path, binding="dawn"), config)

    def turn(_):
        _, times, logits = decoding.generate(runner, tokens)
        return times, logits[-1]

    sizes = ["--dim=batch=1", f"--dim=new=1:{decoding.PROMPT}", f"--dim=past_length={decoding.CAPACITY}"]
    dims = llama.cache_shape(config, decoding.CAPACITY)
    more = {"decoder": {"names": llama.cache_names(config), "dims": dims, "prompt": decoding.PROMPT}}
    more["data"] = {"name": data.name, "file": data}
    return path, {"tokens": tokens}, decoding.expected_logits(path, config, tokens)[-1], sizes, more, turn


class Contest:
    def __init__(self, folder, name, scratch, peer, builds):
        make = decoding_workload if name in decoding.MODELS else plain_workload
        path, feeds, self.expected, sizes, more, turn = make(folder, name)
        (scratch := scratch / name).mkdir()
        first = turn(0)[1]
        output = onnx.load(path, load_external_data=False).graph.output[0].name
        job = more | {"model": path, "folder": scratch / "export", "peer": peer, "feeds": {}}
        job["output"] = {"name": output, "type": first.dtype.name, "dims": first.shape}
        for place, (input_name, array) in enumerate(feeds.items()):
            array.tofile(file := scratch / f"{place}.bin")
            job["feeds"][input_name] = {"type": array.dtype.name, "dims": array.shape, "file": file}
        self.tolerance = _TOLERANCES[first.dtype.name]
        # The peer's WebAssembly has little memory, so each of its sessions of a language model gets a process.
        groups = [["growing"], ["fixed"], ["capture"]] if "decoder" in job else [None]
        nodes = [
            Node(job | {"runtime": "peer", "only": own}, scratch / f"peer{n}.json") for n, own in enumerate(groups)
        ]
        with redirect_stdout(None):
            if cli.main(["export", str(path), str(job["folder"]), "--builds", builds, *sizes]):
                raise RuntimeError(f"{name} does not export")
        nodes.append(Node(job | {"runtime": EXPORT}, scratch / "export.json"))
        self.turns, self.notes = {PYTHON: turn}, []
        for node in reversed(nodes):
            opened = node.answer()
            self.notes += [*filter(None, opened["notes"]), *(f"{k}: {v[:300]}" for k, v in opened["refusals"].items())]
            for setting in opened["settings"]:
                self.turns[setting] = lambda seconds, node=node, setting=setting: node.turn(setting, seconds)

    def measure(self, seconds):
        """The runtimes take turns, so that none has the card warmer or the machine quieter than another."""
        self.turns[PYTHON](_WARM_UP_SECONDS)
        rounds = [{name: turn(seconds / _ROUNDS) for name, turn in self.turns.items()} for _ in range(_ROUNDS)]
        times = {name: 1000 * statistics.median(t for each in rounds for t in each[name][0]) for name in self.turns}
        errors = {name: relative_error(y.ravel(), self.expected.ravel()) for name, (_, y) in rounds[-1].items()}
        # The peer sums in f16, so it is allowed more. A setting that is wrong does not count.
        peers = [name for name in times if name not in (PYTHON, EXPORT) and errors[name] < 5 * self.tolerance]
        right = errors.get(EXPORT, np.inf) < self.tolerance
        best = min(peers, key=times.get, default=None)
        return {"ms": times, "errors": errors, "peer": best, "right": right, "notes": self.notes}


_contests = []  # each has a process to itself


def open_contest(*arguments):
    _contests.append(Contest(*arguments))


def measure_contest(seconds):
    return _contests[0].measure(seconds)


def measured(names, together, seconds, folder, *others):
    """Workloads compile side by side, and are then timed one at a time."""
    for start in range(0, len(names), together):
        with ExitStack() as stack:
            group = names[start : start + together]
            workers = {name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in group}
            opening = {name: worker.submit(open_contest, folder, name, *others) for name, worker in workers.items()}
            failures = {name: job.exception() for name, job in opening.items()}
            for name, worker in workers.items():
                job = opening[name] if failures[name] else worker.submit(measure_contest, seconds)
                yield name, {"right": False, "notes": [repr(job.exception())]} if job.exception() else job.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    add_selection(parser, list(decoding.MODELS))
    parser.add_argument("--seconds", type=float, default=0.6, help="to time each runtime for")
    parser.add_argument("--together", type=int, default=1, help="how many workloads compile at once")
    parser.add_argument("--builds", default="matrix,large", help="as for `anygpu export`")
    parser.add_argument("--peer", type=Path, help="onnxruntime-web's folder dist; by default it comes from npm")
    parser.add_argument("--json", type=Path, help="write all figures here")
    arguments = parser.parse_args()

    results, peer = {}, arguments.peer or installed_web_peer()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        settings = arguments.together, arguments.seconds, arguments.folder.resolve(), Path(scratch)
        for name, result in measured(selected(arguments), *settings, peer.resolve(), arguments.builds):
            results[name] = result
            times = (f"{who} {ms:.2f} ms ({result['errors'][who]:.0e})" for who, ms in result.get("ms", {}).items())
            print(f"{name:20}", *times, *result["notes"], *["WRONG"] * (not result["right"]), sep=" | ", flush=True)
            if arguments.json:
                arguments.json.write_text(json.dumps(results, indent=1), encoding="utf-8")
    if plain := [own for name, own in results.items() if name not in decoding.MODELS and own["right"] and own["peer"]]:
        gains = [own["ms"][own["peer"]] / own["ms"][EXPORT] for own in plain]
        cost = statistics.geometric_mean(own["ms"][EXPORT] / own["ms"][PYTHON] for own in plain)
        print(f"{len(plain)} workloads: {cost:.2f} times Python's time;", end=" ")
        print(f"{statistics.geometric_mean(gains):.2f} times as fast as the peer, least {min(gains):.2f}")
    sys.exit(not all(result["right"] for result in results.values()))


if __name__ == "__main__":
    main()
