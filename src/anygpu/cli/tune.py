"""Time a few candidates for the device's profile and a model's kernels, and keep the winners for this driver."""

from __future__ import annotations

import argparse
import copy
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from anygpu.api.feeds import checked_feed
from anygpu.api.providers import WEBGPU
from anygpu.api.session import InferenceSession
from anygpu.cli.inputs import add_input_arguments, blaming_invention, make_feed
from anygpu.cli.output import add_json_argument, print_json, progress
from anygpu.cli.sessions import add_model_argument, assignment, model_path
from anygpu.engine.compiled_model import CompiledModel
from anygpu.errors import require
from anygpu.logs import ERROR, Scope

if TYPE_CHECKING:
    from anygpu.providers.webgpu.plan import Dispatch
    from anygpu.providers.webgpu.provider import WebGpuProvider

# A GPU takes about half a second of work to reach its full clock.
_WARM_UP_SECONDS = 0.6
_COMPARISON_SECONDS = 1.0
_FIGURE_SECONDS = 0.4
_PROFILED_RUNS = 5
# A smaller gain is noise, and is not kept.
_LEAST_GAIN = 1.01
_LEAST_FIGURE_GAIN = 1.03  # a figure of the profile holds for every model

Profile = list[tuple[set[str], float]]  # each dispatch's nodes and seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("--candidates", type=int, default=6, metavar="N", help="for each kernel (default: 6)")
    parser.add_argument(
        "--option", type=assignment, action="append", default=[], metavar="NAME=VALUE", help="a WebGPU option"
    )
    add_json_argument(parser)
    add_input_arguments(parser)


class _Trial:
    """The model with given choices in place of the stored ones. All trials share its weights and scratch buffers."""

    def __init__(self, session: InferenceSession, feed: Mapping[str, Any], choices: Mapping[str, str]) -> None:
        from anygpu.providers.webgpu import tuning

        model, self.choices = session.compiled_model, dict(choices)
        self.provider: WebGpuProvider = copy.copy(model.provider)  # type: ignore[assignment]
        self.provider.target = self.target = tuning.applied(self.provider.target, choices)
        # Only compiling shows which choices there are, so the cache stays out of it.
        settings = replace(model.settings, in_background=False, cached=False, log_scope=Scope(ERROR))
        self._model = CompiledModel(model.definition, [self.provider, *model.providers[1:]], model.host, settings)
        self._program = self._model.program(feed)
        self._arguments = [checked_feed(n, feed.get(n), model.interface.inputs[n]) for n in self._program.names]
        self.seconds()

    def seconds(self) -> float:
        start = time.perf_counter()
        self._model.run(self._program, self._arguments)
        return time.perf_counter() - start

    def profile(self) -> Profile:
        timed: list[tuple[Dispatch, float]] = []
        self.provider.on_timed = timed.extend
        self.seconds()
        self.provider.on_timed = None
        return [(set(dispatch.nodes), seconds) for dispatch, seconds in timed]


_Compile = Callable[[Mapping[str, str]], _Trial]


def _profiles(trials: Sequence[_Trial]) -> list[Profile]:
    """Each dispatch's best time. The trials take turns, so that a change of the GPU's clock meets all alike."""
    turns = [[trial.profile() for trial in trials] for _ in range(_PROFILED_RUNS)]
    return [[min(same, key=lambda timed: timed[1]) for same in zip(*runs)] for runs in zip(*turns)]


def _median_seconds(trials: Sequence[_Trial], duration: float) -> list[float]:
    samples: list[list[float]] = [[] for _ in trials]
    end = time.perf_counter() + duration
    while not samples[0] or time.perf_counter() < end:
        for trial, own in zip(trials, samples):
            own.append(trial.seconds())
    return [statistics.median(own) for own in samples]


def _fastest_round(nodes: set[str], profiles: Sequence[Profile]) -> int:
    """A candidate may move work into a neighbour's dispatch, so every round is charged for the same nodes."""
    charged = nodes.union(*(fused for profile in profiles for fused, _ in profile if fused & nodes))
    costs = [sum(seconds for fused, seconds in profile if fused & charged) for profile in profiles]
    best = costs.index(min(costs))
    return best if costs[best] * _LEAST_GAIN < costs[0] else 0


def _with_best_figures(start: _Trial, figures: Mapping[str, list[str]], trial_of: _Compile) -> _Trial:
    """One figure after another, by the whole model's time."""
    best = start
    for name, (untuned, *others) in figures.items():
        with progress(f"Trying the {name}"):
            values = [value for value in (untuned, *others) if value != best.choices.get(name, untuned)]
            trials = [best, *(trial_of(best.choices | {name: value}) for value in values)]
            seconds = _median_seconds(trials, _FIGURE_SECONDS)
        if min(seconds) * _LEAST_FIGURE_GAIN < seconds[0]:
            best = trials[seconds.index(min(seconds))]
    return best


def _better_kernels(start: _Trial, most_candidates: int, trial_of: _Compile) -> dict[str, str]:
    offers = start.target.offered
    # Round n gives every kernel its n-th candidate, so one compilation tries a candidate of each.
    rounds = [
        {name: offer.candidates[min(number, len(offer.candidates) - 1)] for name, offer in offers.items()}
        for number in range(min(most_candidates, max((len(o.candidates) for o in offers.values()), default=1)))
    ]
    trials = [start]
    for number, choices in enumerate(rounds[1:], 2):
        with progress(f"Compiling candidate {number} of {len(rounds)}"):
            trials.append(trial_of(start.choices | choices))
    with progress("Timing the candidates"):
        _median_seconds(trials, _WARM_UP_SECONDS)
        profiles = _profiles(trials)
    winners = {name: rounds[_fastest_round(offer.nodes, profiles)][name] for name, offer in offers.items()}
    return {name: choice for name, choice in winners.items() if choice != rounds[0][name]}


def _last_that_gains(trials: Sequence[_Trial]) -> tuple[_Trial, float, float]:
    """Each has more changes than the one before, and must earn them. With it come the first's seconds and its own."""
    _median_seconds(trials, _WARM_UP_SECONDS)
    seconds, best = _median_seconds(trials, _COMPARISON_SECONDS), 0
    for place, own in enumerate(seconds):
        if own * _LEAST_GAIN < seconds[best]:
            best = place
    return trials[best], seconds[0], seconds[best]


def main(arguments: argparse.Namespace) -> None:
    from anygpu.providers.webgpu import tuning

    require(arguments.candidates >= 2, "--candidates must be at least 2")
    options = dict(arguments.option)
    options["disableFastPaths"] = f"{options.get('disableFastPaths', '')} tuning"  # each trial brings its own choices
    with progress("Compiling the model"):
        session = InferenceSession(model_path(arguments.model), providers=[(WEBGPU, options)])
        provider = cast("WebGpuProvider", session.compiled_model.provider)
        adapter, figures = provider.device.adapter, tuning.figure_candidates(provider.target)
        feed = make_feed(session, arguments)
        trial_of = partial(_Trial, session, feed)
        with blaming_invention(feed, arguments):
            default = trial_of({name: value for name, value in tuning.load(adapter).items() if name in figures})
    refigured = _with_best_figures(default, figures, trial_of)
    kernels = _better_kernels(refigured, arguments.candidates, trial_of)
    with progress("Comparing the whole model"):
        steps = [default, refigured, trial_of(refigured.choices | kernels) if kernels else refigured]
        best, before, after = _last_that_gains(list(dict.fromkeys(steps)))

    offers = best.target.offered
    changed = {name: choice for name, choice in best.choices.items() if choice != default.choices.get(name)}
    others = {name: choice for name, choice in tuning.load(adapter).items() if name not in offers}
    path = tuning.save(adapter, others | changed)
    if arguments.json:
        times = {"default_ms": 1000 * before, "tuned_ms": 1000 * after}
        print_json({"device": str(adapter), "kernels": len(offers), "changed": changed, **times, "file": str(path)})
    elif changed:
        print(adapter, *(f"{name}: {changed[name]}" for name in figures if name in changed), sep="\n")
        print(
            f"{len(changed.keys() - figures.keys())} of {len(offers)} kernels changed. The choices are kept in {path}"
        )
        print(f"{1000 * before:.3f} ms before, {1000 * after:.3f} ms after: {before / after:.2f} times as fast")
    else:
        print(f"{adapter}\nNo candidate for its {len(offers)} kernels beat the defaults' {1000 * before:.3f} ms")
