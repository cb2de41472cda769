"""Times a process from its start to its first result, imports counted: with empty caches, and with warm ones.

The caches are the driver's and anygpu's own. Export the models first: `python -m benchmarks.workloads FOLDER`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.runners import BINDINGS, relative_error
from benchmarks.workloads import add_selection, selected

PEER = "peer"
_CACHE_VARIABLES = ("__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "ANYGPU_CACHE_DIR")
_PROGRAM = """
import sys, time
import numpy as np
from benchmarks.runners import anygpu_session, peer_session
stem, runtime, result = sys.argv[1:]
path = stem + ".onnx"
if runtime == "peer":
    session = peer_session(path, "default")
else:
    session = anygpu_session(path, cached=True, in_background=True, binding=runtime)
with np.load(stem + ".npz") as arrays:
    output = session.run(None, {each.name: arrays[each.name] for each in session.get_inputs()})[0]
print(time.time())
np.save(result, output.ravel()[:1000].astype(np.float32))
"""


def first_result(stem, runtime, caches, **environment):
    """The seconds until it, and its first elements."""
    result = Path(caches, "result.npy")
    environment = os.environ | dict.fromkeys(_CACHE_VARIABLES, caches) | environment
    start = time.time()
    printed = subprocess.check_output([sys.executable, "-c", _PROGRAM, stem, runtime, result], env=environment)
    return float(printed.split()[-1]) - start, np.load(result)


def measure(stem, runtimes, rounds):
    """By runtime, the cold start and the median of the warm ones. The runtimes take turns."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        caches = {runtime: tempfile.mkdtemp(dir=folder) for runtime in runtimes}
        turns = [{name: first_result(stem, name, caches[name]) for name in runtimes} for _ in range(1 + rounds)]
    return {
        name: {
            "cold": turns[0][name][0],
            "warm": statistics.median(turn[name][0] for turn in turns[1:]),
            "difference": max(relative_error(turn[name][1], turn[PEER][1]) for turn in turns),
        }
        for name in runtimes
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    add_selection(parser)
    parser.add_argument("--bindings", nargs="+", choices=BINDINGS, default=BINDINGS)
    parser.add_argument("--rounds", type=int, default=3, help="how many warm starts each median is taken over")
    parser.add_argument("--json", type=Path, help="write all figures here")
    arguments = parser.parse_args()

    results, agree = {}, True
    for name in selected(arguments):
        results[name] = own = measure(arguments.folder / name, (PEER, *arguments.bindings), arguments.rounds)
        agree &= all(each["difference"] < (5e-2 if "f16" in name else 1e-4) for each in own.values())  # it sums in f16
        times = (f"{runtime} {each['cold']:5.2f} s cold, {each['warm']:5.2f} s warm" for runtime, each in own.items())
        print(f"{name:20}", " | ".join(times), flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=1), encoding="utf-8")
    for binding in arguments.bindings:
        ratios = [own[PEER]["warm"] / own[binding]["warm"] for own in results.values()]
        print(f"{binding}, warm: {statistics.geometric_mean(ratios):.2f} times as quick, least {min(ratios):.2f}")
    sys.exit(not agree)


if __name__ == "__main__":
    main()
