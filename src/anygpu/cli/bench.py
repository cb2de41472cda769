"""Time a model's first result and its latency, beside onnxruntime's if that is installed."""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from anygpu.api.session import InferenceSession
from anygpu.cli import peer
from anygpu.cli.inputs import add_input_arguments, blaming_invention, make_feed
from anygpu.cli.output import add_json_argument, print_json, print_table, progress
from anygpu.cli.sessions import add_model_argument, add_provider_arguments, model_path, session_arguments
from anygpu.errors import Fail, require
from anygpu.providers.activity import recording

_PERCENTILES = (50, 90, 99)
_WARM_UP_RUNS = 3
_PROFILED_RUNS = 5
_FEWEST_RUNS = 5
_SECONDS = 3.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("--runs", type=int, metavar="N", help=f"default: as many as fit in {_SECONDS:.0f} seconds")
    parser.add_argument("--profile", action="store_true", help="show the time of each dispatch, with its ONNX nodes")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write the profile as a page, with a timeline")
    add_json_argument(parser)
    add_input_arguments(parser)
    add_provider_arguments(parser)


def main(arguments: argparse.Namespace) -> None:
    require(arguments.runs is None or arguments.runs > 0, "--runs must be at least 1")
    path = model_path(arguments.model)
    with progress(f"Timing {path.name}"):
        start = time.perf_counter()
        session = InferenceSession(path, *session_arguments(arguments))
        opening = time.perf_counter() - start
        feed = make_feed(session, arguments)
        with blaming_invention(feed, arguments):
            timings = [_timing("anygpu", session, opening, feed, arguments.runs)]
        profile = _profile(session, feed) if arguments.profile or arguments.html else None
    if peer.is_installed():
        try:
            with progress("Timing onnxruntime"), peer.onnxruntime() as onnxruntime:
                providers = [name for name in onnxruntime.get_available_providers() if not name.startswith("Azure")]
                start = time.perf_counter()
                theirs = onnxruntime.InferenceSession(path, providers=providers)
                timings.append(_timing("onnxruntime", theirs, time.perf_counter() - start, feed, arguments.runs))
        except Fail as error:
            print(f"warning: {error}", file=sys.stderr)

    report = {
        "model": arguments.model,
        "device": session.compiled_model.provider.describe(),
        "inputs": {name: list(array.shape) for name, array in feed.items()},
        "timings": timings,
        "profile": profile,
    }
    if arguments.html:
        arguments.html.write_text(_page(report, path.name), encoding="utf-8")
    if arguments.json:
        print_json(report)
        return
    print(f"{report['device']}\n")
    if profile and arguments.profile:
        _print_profile(profile)
    columns = ["first result ms", *(f"p{n} ms" for n in _PERCENTILES), "runs"]
    rows = [
        [
            t["runtime"],
            t["provider"],
            f"{t['first_result_ms']:.0f}",
            *(f"{ms:.3f}" for ms in t["latency_ms"].values()),
            t["runs"],
        ]
        for t in timings
    ]
    print_table(["runtime", "provider", *columns], rows, numbers=columns)


def _seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _timing(runtime: str, session: Any, opening: float, feed: Mapping[str, Any], runs: int | None) -> dict[str, Any]:
    run = partial(session.run, None, feed)
    first = opening + _seconds(run)
    if isinstance(session, InferenceSession):
        session.compiled_model.settle()  # a better plan or shader may still be on its way
    for _ in range(_WARM_UP_RUNS):
        run()
    samples: list[float] = []
    deadline = time.perf_counter() + (0 if runs else _SECONDS)
    while len(samples) < (runs or _FEWEST_RUNS) or time.perf_counter() < deadline:
        samples.append(_seconds(run))
    return {
        "runtime": runtime,
        "provider": session.get_providers()[0],
        "first_result_ms": first * 1e3,
        "latency_ms": {f"p{n}": float(np.percentile(samples, n)) * 1e3 for n in _PERCENTILES},
        "runs": len(samples),
    }


def _profile(session: InferenceSession, feed: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The steps of a run in order, each with its median time over the runs that took the same steps."""
    runs = defaultdict(list)
    for _ in range(_PROFILED_RUNS):
        with recording(timed=True) as activity:
            session.run(None, feed)
        work = [each for each in activity.work if each.kind not in ("compile", "read-back")]
        runs[tuple(each.label for each in work)].append(work)
    return [
        {
            "kind": same[0].kind,
            "label": same[0].label,
            "nodes": same[0].nodes,
            "ms": statistics.median(each.seconds for each in same) * 1e3,
        }
        for same in zip(*max(runs.values(), key=len))
    ]


def _slowest_first(profile: list[dict[str, Any]]) -> list[tuple[int, dict[str, Any]]]:
    """Each step with its number in the run."""
    return sorted(enumerate(profile, 1), key=lambda pair: -pair[1]["ms"])


def _print_profile(profile: list[dict[str, Any]]) -> None:
    total = sum(step["ms"] for step in profile)
    rows = [
        [
            number,
            f"{step['ms']:.4f}",
            f"{step['ms'] / (total or 1):.1%}",
            step["kind"],
            step["label"],
            ", ".join(step["nodes"]),
        ]
        for number, step in _slowest_first(profile)
    ]
    rows.append(["all", f"{total:.4f}", "", "", "", ""])
    print_table(["step", "ms", "share", "kind", "kernel", "nodes"], rows, numbers=["step", "ms", "share"])


def _page(report: Mapping[str, Any], name: str) -> str:
    """It is for sharing, so it names the model's file without its folder."""
    import jinja2  # slow to import

    families: defaultdict[str, list[float]] = defaultdict(list)
    for step in report["profile"]:
        families[step["label"].partition(" ")[0]].append(step["ms"])
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("anygpu.cli", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return pages.get_template("bench.html").render(
        report,
        model=name,
        slowest=_slowest_first(report["profile"]),
        families=sorted(families.items(), key=lambda pair: -sum(pair[1])),
    )
