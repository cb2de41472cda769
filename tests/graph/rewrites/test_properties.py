"""Every rewrite fires on its patterns, and keeps the result of whatever is nearly one of them.

The long run is `pytest tests/graph/rewrites/test_properties.py -m slow -n auto`.
"""

import inspect
import pkgutil
from dataclasses import replace
from importlib import import_module
from unittest import mock

import numpy as np
import onnx
import pytest

from anygpu import AnyGpuError
from anygpu.graph import rewrites
from anygpu.graph.rewrites.registry import NAMES, REWRITES
from anygpu.providers.webnn.bridge import shared_bridge
from tests.browsers import chromium
from tests.graph.rewrites.cases import WEBNN, run, spelled
from tests.graph.rewrites.patterns import PATTERNS
from tests.graph.rewrites.perturbations import is_float, perturbed, pick
from tests.support import CPU, WEBGPU, normal

ON_THE_CPU = [name for name, (provider, _) in PATTERNS.items() if provider == CPU]
ON_WEBGPU = [name for name, (provider, _) in PATTERNS.items() if provider != WEBNN]
ON_WEBNN = [name for name, (provider, _) in PATTERNS.items() if provider == WEBNN]
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 1e-12}


@pytest.fixture(scope="module")
def browser():
    """Held open, so that each session does not start another."""
    yield shared_bridge(chromium())


def test_every_rewrite_has_patterns_and_states_its_conditions():
    assert {name for name, (_, cases) in PATTERNS.items() if cases} == REWRITES
    assert sorted(name for function, name in NAMES.items() if function.__doc__) == sorted(REWRITES)


def test_no_rewrite_goes_unregistered():
    modules = {module.name for module in pkgutil.iter_modules(rewrites.__path__)} - {"patterns", "registry"}
    public = {
        function
        for module in (import_module(f"{rewrites.__name__}.{name}") for name in modules)
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }
    assert [function.__name__ for function in public - NAMES.keys()] == ["without_dequantize"]  # it applies three


def with_arrays(case, change):
    feeds, constants = ({name: change(x) for name, x in table.items()} for table in (case.feeds, case.constants))
    return replace(case, feeds=feeds, constants=constants)


def may_move(x):
    """Any float but small single numbers: an exponent must stay whole."""
    return is_float(x) and not (x.size < 5 and (np.abs(x) <= 4).all() and (x == x.round()).all())


def jittered(case, rng):
    """With each float a few steps away."""

    def moved(x):
        if not may_move(x):
            return x
        limits, most = np.finfo(x.dtype), 2 if x.dtype == np.float16 else 64
        near = x * (1 + rng.integers(-most, most + 1, x.shape) * float(limits.eps))
        return np.where(np.isfinite(x), near.clip(limits.min, limits.max), x).astype(x.dtype)

    return with_arrays(case, moved)


def lost_in_float32(case, rng):
    """How far each output is from float64's, without rewrites, in a slightly smaller copy that rounds afresh.

    Jitter cannot show this where a large number is added and cancels later: the sum rounds the jitter away too.
    """
    factor = np.float32(1 - rng.random() / 64)
    narrow = with_arrays(case, lambda x: np.asarray(x * factor) if x.dtype == np.float32 and may_move(x) else x)
    wide = with_arrays(narrow, lambda x: x.astype(np.float64) if x.dtype == np.float32 else x)
    # Norms go by their definition. The kernel for short rows would win back what rounding takes from a large mean.
    with mock.patch("anygpu.providers.cpu.rows._LONGEST_DOT", 0):
        pairs = zip(run(narrow, CPU, REWRITES)[0], run(wide, CPU, REWRITES)[0], strict=True)
    with np.errstate(all="ignore"):
        return [np.nan_to_num(abs(x - exact), posinf=0) if x.dtype == np.float32 else 0 for x, exact in pairs]


def rounded_badly(case, expected, rng):
    """`expected`, off by the most that each element loses."""
    try:
        losses = [np.max(own, 0) for own in zip(*(lost_in_float32(case, rng) for _ in range(16)))]
    except AnyGpuError:  # the model needs float32
        return expected
    return [x + loss if loss.any() else x for x, loss in zip(expected, losses)]


def differences(actual, expected, tolerance, nearby=(), size=np.median):
    """Where two results differ by more than rounding, or than the `nearby` results do, which show its effect."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.name not in TOLERANCES:
        return (actual != expected) & ~np.any([other != expected for other in nearby], 0)
    largest, step = (65504, 2**-24) if expected.dtype == np.float16 else (np.inf, 1e-37)
    tolerance = max(tolerance, TOLERANCES[expected.dtype.name])
    actual, expected, *nearby = (x.astype(np.float64) for x in (actual, expected, *nearby))

    def gap(x):
        """Infinite between a number and NaN. In float16, infinity is the step after the largest number."""
        apart = np.abs(x.clip(-largest, largest) - expected.clip(-largest, largest))
        return np.where((x == expected) | (np.isnan(x) & np.isnan(expected)), 0, np.where(apart >= 0, apart, np.inf))

    sizes = np.where(np.isfinite(expected), np.abs(expected), 0)
    typical = size(sizes[sizes > 0]) if sizes.any() else 0
    return gap(actual) > tolerance * (sizes + typical) + step + 4 * np.max([0 * sizes, *map(gap, nearby)], 0)


def mismatch(name, case, provider, actual, expected, rng):
    """A description of the first output that the rewrites changed, or None."""
    arrays = [*case.feeds.values(), *case.constants.values()]
    tolerance = max((TOLERANCES.get(x.dtype.name, 0) for x in arrays), default=0)
    # Winograd's transforms round all of a tile as they do its largest pixel.
    size = np.max if name == "winograd" else np.median

    def first(nearby):
        for number, (ours, theirs, *others) in enumerate(zip(actual, expected, *nearby, strict=True)):
            with np.errstate(all="ignore"):
                if (wrong := differences(ours, theirs, tolerance, others, size)).any():
                    return f"output {number} has {ours[wrong][:5]} in place of {theirs[wrong][:5]}"
        return None

    if not first([]):
        return None
    nearby = [run(jittered(case, rng), provider, REWRITES)[0] for _ in range(16)]
    return first(nearby) and first([*nearby, rounded_badly(case, expected, rng)])


def check(name, case, provider, expected, rng, note=""):
    """`expected` is the CPU's result without rewrites. A device that rounds otherwise may agree with itself instead."""
    actual, _ = run(case, provider)
    problem = mismatch(name, case, CPU, actual, expected, rng)
    if problem and provider != CPU:
        problem = mismatch(name, case, provider, actual, run(case, provider, REWRITES)[0], rng)
    assert not problem, f"{note}: {problem}\n{onnx.printer.to_text(case.model.graph)[:3000]}"


def check_perturbed(name, provider, seed):
    rng = np.random.default_rng([seed, *name.encode(), *provider.encode()])
    label, pattern = pick(rng, PATTERNS[name][1].items())
    while True:
        case, changes = perturbed(pattern, rng)
        try:
            expected, _ = run(case, CPU, REWRITES)
        except AnyGpuError:  # the changes left no valid model
            continue
        return check(name, case, provider, expected, rng, f"{name} ({label}), seed {seed}, {changes}")


@pytest.mark.parametrize(("name", "label"), [(name, label) for name in PATTERNS for label in PATTERNS[name][1]])
def test_the_pattern_fires(name, label, request):
    provider, case = PATTERNS[name][0], PATTERNS[name][1][label]
    if provider == WEBNN:
        request.getfixturevalue("browser")
    (actual, steps), (expected, plain_steps) = run(case, provider), run(case, provider, [name])
    assert steps != plain_steps
    assert not mismatch(name, case, provider, actual, expected, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("offset", "error", "is_found"), [(0, 1e-3, True), (-65504, 1e-3, False), (-65504, 2e-2, True)]
)
def test_a_result_may_differ_only_by_what_float32_loses_in_it(offset, error, is_found):
    """Sums near 65504 are multiples of 1/256."""
    feeds, constants = {"x": normal(50)}, {"offset": np.float32(offset)}
    case = spelled("far = Add(x, offset) y = Sub(far, offset)", feeds, constants)
    (expected,), _ = run(case, CPU, REWRITES)
    problem = mismatch("", case, CPU, [expected + np.float32(error)], [expected], np.random.default_rng(0))
    assert bool(problem) == is_found


@pytest.mark.parametrize(("name", "seed"), [("channels_last", 286), ("channels_last", 2381), ("attention", 557)])
def test_perturbed_so_that_a_large_number_cancels(name, seed):
    check_perturbed(name, CPU, seed)


def chunks(names, quick, long, size):
    """For each rewrite `quick` seeds, and `long` more that are slow, `size` in a test."""
    rows = [(name, range(quick), ()) for name in names]
    rows += [
        (name, range(start, start + size), pytest.mark.slow)
        for start in range(quick, quick + long, size)
        for name in names
    ]
    return [pytest.param(name, seeds, marks=marks, id=f"{name}-{seeds.start}") for name, seeds, marks in rows]


@pytest.mark.parametrize(("name", "seeds"), chunks(ON_THE_CPU, 40, 4200, 100))
def test_perturbed_on_the_cpu(name, seeds):
    for seed in seeds:
        check_perturbed(name, CPU, seed)


@pytest.mark.parametrize(("name", "seeds"), chunks(ON_WEBGPU, 2, 50, 5))
def test_perturbed_on_webgpu(name, seeds):
    for seed in seeds:
        check_perturbed(name, WEBGPU, seed)


@pytest.mark.parametrize(("name", "seeds"), chunks(ON_WEBNN, 5, 200, 100))
def test_perturbed_on_webnn(name, seeds, browser):
    for seed in seeds:
        check_perturbed(name, WEBNN, seed)
