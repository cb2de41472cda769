"""Each kernel's time in one run, beside its floor: its operations at its unit's rate, or its bytes at the bandwidth."""

import math
import re
from contextlib import contextmanager
from unittest.mock import patch

_PROFILED_RUNS = 3
# A second, from NVIDIA's data sheets for the SXM cards. A multiply-add counts as two.
_HOPPER = {"f32": 67e12, "packed dots": 134e12, "matrix units": 989e12, "matrix units, in parts": 989e12 / 3}
RATES = {"H100": _HOPPER | {"bytes": 3.35e12}, "H200": _HOPPER | {"bytes": 4.8e12}}


def _unit(source, fast_paths):
    if "subgroupMatrix" in source:
        return "matrix units, in parts" if "split_operands" in fast_paths else "matrix units"
    return "packed dots" if "dot4I8Packed" in source else "f32"


def _operations(label, unit, of_whole_tiles):
    """A product's label has its exact sizes. The depth of one of packed bytes is in words."""
    if sizes := re.match(r"matmul (\d+)x(\d+)x(\d+)x(\d+)", label):
        return 2 * math.prod(map(int, sizes.groups())) * (4 if unit == "packed dots" else 1)
    return of_whole_tiles


@contextmanager
def noting_work():
    """A plan does not keep what its dispatches have to do, so this notes it as they are compiled, by their shaders."""
    from anygpu.graph.dims import current
    from anygpu.providers.webgpu.compiler import kernel

    noted, made, launch, make = {}, [], kernel.Kernel.launch, kernel.Launch

    def making(*fields, **named):
        made.append(make(*fields, **named))
        return made[-1]

    def launching(self, template, workgroups, **given):
        launch(self, template, workgroups, **given)
        last = made.pop()
        unit, storages = _unit(last.shader.source, given.get("fast_paths", ())), set(last.storages)
        declared = current(workgroups * given.get("operations", 0))
        operations = _operations(last.label, unit, declared)
        work = {"unit": unit, "operations": int(operations), "bytes": sum(int(current(s.bytes)) for s in storages)}
        noted[last.shader.source, tuple(map(current, [workgroups, *last.uniforms]))] = work

    with patch.object(kernel, "Launch", making), patch.object(kernel.Kernel, "launch", launching):
        yield noted


def timed_kernels(session, feeds, noted):
    """Dispatches that are alike count as one kernel, the slowest first. Operations and bytes are those of one."""
    model, timed, runs = session.compiled_model, [], []
    model.provider.on_timed = timed.extend
    for _ in range(_PROFILED_RUNS):
        timed.clear()
        session.run(None, feeds)
        runs.append([seconds for _, seconds in timed])
    model.provider.on_timed = None
    plans = [plan for part in model.parts() if part.provider == model.provider.name for plan in part.variants]
    work = {}
    for plan in plans:
        values = plan.formulas.evaluate([])
        for dispatch in plan.dispatches:
            sizes = tuple(values[step] for step in (dispatch.workgroups_step, *dispatch.uniform_steps))
            work[id(dispatch)] = noted[plan.shaders[dispatch.shader].source, sizes]
    kernels = {}
    for (dispatch, _), seconds in zip(timed, map(min, zip(*runs))):
        facts = {"label": dispatch.label, **work[id(dispatch)]}
        kernel = kernels.setdefault(tuple(facts.values()), facts | {"count": 0, "ms": 0})
        kernel["count"] += 1
        kernel["ms"] = round(kernel["ms"] + 1000 * seconds, 4)
    return sorted(kernels.values(), key=lambda kernel: -kernel["ms"])


def floor_ms(kernel, rates):
    return 1000 * kernel["count"] * max(kernel["operations"] / rates[kernel["unit"]], kernel["bytes"] / rates["bytes"])
