"""Times anygpu beside ONNX Runtime's CUDA and WebGPU providers, NumPy in to NumPy out, and checks the outputs.

Export the models first: `python -m benchmarks.workloads FOLDER`. The CUDA provider needs onnxruntime-gpu in place of
onnxruntime. A peer's setting that fails is left out, with the reason.
"""

import argparse
import json
import math
import platform
import re
import statistics
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from benchmarks.contestants import Contestant, timed_turn
from benchmarks.runners import BINDINGS, PEERS, relative_error
from benchmarks.workloads import SETS, WORKLOADS, add_selection, load, quantized_result, selected

_ROUNDS = 3
_WARM_UP_SECONDS = 0.5  # an idle card takes this long to reach its full clock
_OWN_PATIENCE = 6  # anygpu's columns matter most, so it is waited for so many times as long as a peer
_PACKAGES = re.compile(r"anygpu|wgpu.*|onnx.*|torch.*|transformers|numpy|nvidia-(cudnn|cublas|cuda-runtime).*")
_NO_MEMORY = re.compile(r"out.?of.?(device.?)?memory|failed to allocate|alloc(ation)?_failed", re.IGNORECASE)
_SETTINGS = [setting for settings in PEERS.values() for setting in settings]
F32_TOLERANCE = 1e-4
_F16_TOLERANCE = 1e-2
_INT8_GROWTH = 1.25  # one value that rounds the other way changes many after it, so no two runtimes agree closely


def median_times(runners, feeds, seconds, warm_up=_WARM_UP_SECONDS):
    """Runners take turns, so that none has the card warmer or the machine quieter than another."""
    for run in runners.values():
        run(feeds)
    timed_turn(run, feeds, warm_up)
    return _in_turns(runners, lambda name: timed_turn(runners[name], feeds, seconds / _ROUNDS))


def _in_turns(names, turn):
    """Median milliseconds, of those that took all their turns."""
    rounds = [{name: turn(name) for name in names} for _ in range(_ROUNDS)]
    turns = {name: [each[name] for each in rounds] for name in names}
    return {name: 1000 * statistics.median(t for turn in own for t in turn) for name, own in turns.items() if all(own)}


def fastest(result, peer):
    """That peer's best setting, if any ran."""
    return min(PEERS[peer].keys() & result["ms"].keys(), key=result["ms"].get, default=None)


def speedups(results, peer, binding):
    """By workload, where both ran."""
    pairs = ((name, own["ms"], fastest(own, peer)) for name, own in results.items())
    return {name: ms[best] / ms[binding] for name, ms, best in pairs if best and binding in ms}


def _allowed_error(folder, name, result):
    if WORKLOADS[name].int8:
        return _INT8_GROWTH * relative_error(quantized_result(folder, name), load(folder, name)[2])
    if WORKLOADS[name].half:
        return min(result["errors"].get(fastest(result, "webgpu")) or math.inf, _F16_TOLERANCE)
    return F32_TOLERANCE


def _processes(arguments):
    """The settings that share each. A capture that fails may spoil its process, so it has its own."""
    groups = [[binding] for binding in arguments.bindings]
    for peer in arguments.peers:
        chosen = [setting for setting in PEERS[peer] if setting in arguments.settings]
        groups += [[s for s in chosen if s != "capture"], [s for s in chosen if s == "capture"]]
    return list(filter(None, groups))


@contextmanager
def _compiled(names, arguments):
    """By workload and setting, its contestant. All compile side by side, and none is busy or ending meanwhile."""
    started = [(name, Contestant(arguments.folder, name, own)) for own in _processes(arguments) for name in names]
    try:
        for is_own, patience in ((True, _OWN_PATIENCE * arguments.patience), (False, arguments.patience)):
            deadline = time.monotonic() + patience
            for _, contestant in started:
                if (contestant.settings[0] in BINDINGS) == is_own:
                    contestant.wait_until_open(deadline)
        yield {name: {s: each for own, each in started if own == name for s in each.settings} for name in names}
    finally:
        for _, contestant in started:
            contestant.end()
        for _, contestant in started:
            contestant.wait_until_ended()


def _measure(name, contestants, arguments, *, warm_up):
    def ask(method, setting, *given):
        return contestants[setting].ask(method, setting, *given, patience=arguments.patience)

    first = arguments.bindings[0]
    if warm_up:
        ask("turn", first, _WARM_UP_SECONDS)
    times = _in_turns(contestants, lambda setting: ask("turn", setting, arguments.seconds / _ROUNDS))
    errors = {setting: ask("error", setting) for setting in times}
    result = {"ms": times, "errors": {s: e if e is not None and math.isfinite(e) else None for s, e in errors.items()}}
    allowed, own = _allowed_error(arguments.folder, name, result), list(map(result["errors"].get, arguments.bindings))
    return result | {
        "allowed_error": allowed,
        "right": all(error is not None and error <= allowed for error in own),
        "anygpu": {binding: ask("facts", binding) for binding in arguments.bindings},
        "kernels": {first: ask("kernels", first) or []},
        "failures": {setting: reason for each in contestants.values() for setting, reason in each.failures.items()},
    }


def _measured(arguments):
    names = selected(arguments)
    count = math.ceil(len(names) / arguments.together)
    groups = [names[start::count] for start in range(count)]  # which parts the largest, as they are neighbours
    for group in groups:
        start = time.monotonic()
        with _compiled(group, arguments) as compiled:
            print(f"{len(group)} compiled in {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
            for name, contestants in compiled.items():
                result = _measure(name, contestants, arguments, warm_up=name == group[0])
                if len(group) > 1 and any(map(_NO_MEMORY.search, result["failures"].values())):
                    groups.append([name])  # again, with the GPU's memory to itself
                yield name, result


def _print(name, result):
    best = filter(
        None, [*(binding for binding in BINDINGS if binding in result["ms"]), *(fastest(result, p) for p in PEERS)]
    )
    cells = [f"{s} {result['ms'][s]:6.2f} ms (error {result['errors'][s] or math.nan:.0e})" for s in best]
    print(f"{name:22}", " | ".join(cells) + ("" if result["right"] else " WRONG"), flush=True)
    for setting, reason in result["failures"].items():
        print(f"  {setting} failed in {' '.join(reason.split())[:160]}", file=sys.stderr)


def _print_means(results, arguments):
    for chosen, names in SETS.items():
        for peer in arguments.peers:
            for binding in arguments.bindings:
                if ratios := [x for name, x in speedups(results, peer, binding).items() if name in names]:
                    mean = f"geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x"
                    print(f"{binding} against {peer}, on {len(ratios)} of {chosen}: {mean}")


def _circumstances(arguments):
    packages = sorted(filter(_PACKAGES.fullmatch, {each.name or "" for each in metadata.distributions()}))
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version(), **{name: metadata.version(name) for name in packages}},
        "seconds": arguments.seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    add_selection(parser)
    parser.add_argument("--bindings", nargs="+", choices=BINDINGS, default=BINDINGS, help="the first is profiled")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--settings", nargs="+", choices=_SETTINGS, default=_SETTINGS, help="of the peers")
    parser.add_argument("--seconds", type=float, default=0.6, help="to time each runner for")
    parser.add_argument("--together", type=int, default=1, help="how many workloads are in memory at once")
    parser.add_argument("--patience", type=float, default=30, help="seconds to wait for a peer once anygpu is ready")
    parser.add_argument("--json", type=Path, help="write all figures here")
    arguments = parser.parse_args()

    results, circumstances = {}, _circumstances(arguments)
    for name, result in _measured(arguments):
        results[name] = result
        _print(name, result)
        if arguments.json:  # after each workload, so that an interrupted run loses little
            arguments.json.parent.mkdir(parents=True, exist_ok=True)
            arguments.json.write_text(json.dumps(circumstances | {"workloads": results}) + "\n", encoding="utf-8")
    _print_means(results, arguments)
    sys.exit(not all(result["right"] for result in results.values()))


if __name__ == "__main__":
    main()
