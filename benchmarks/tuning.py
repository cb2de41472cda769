"""What `anygpu tune` recovers when the GPU is taken for a small laptop's: its compute units, registers and rates.

Fresh sessions are timed side by side: with the right profile, with the wrong one, and with the wrong one tuned.
The winners go to a temporary folder. Export the models first: `python -m benchmarks.workloads FOLDER`.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from anygpu import cli
from anygpu.providers.webgpu import families
from anygpu.providers.webgpu.runtime import calibration
from benchmarks.latency import median_times
from benchmarks.runners import BINDINGS, anygpu_session, first_output_of, relative_error
from benchmarks.workloads import WORKLOADS, load

_SMALL = ("minilm-b1", "resnet50-b1", "mobilenet_v2-b1")
_LAPTOP = families.family_of(families.Identity("apple"))
_SECONDS = 0.2
_ERROR_GROWTH = 2  # another order of summing changes the rounding


def _as_a_laptop(device, source, *, cached):
    return families.with_family(device.profile, _LAPTOP)


def measure(folder, name, binding, candidates):
    path, feeds, expected = load(folder, name)
    sessions = {"default": anygpu_session(path, binding=binding)}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache,
        patch("platformdirs.user_cache_path", return_value=Path(cache)),
        patch.object(calibration, "calibrated", _as_a_laptop),
    ):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if cli.main(["tune", str(path), f"--option=binding={binding}", f"--candidates={candidates}", "--json"]):
                sys.exit(1)
        sessions |= {kind: anygpu_session(path, binding=binding, tuned=kind == "tuned") for kind in ("wrong", "tuned")}
    runners = {kind: first_output_of(session) for kind, session in sessions.items()}
    report = json.loads(printed.getvalue())
    return {
        "ms": median_times(runners, feeds, _SECONDS),
        "errors": {kind: relative_error(run(feeds), expected) for kind, run in runners.items()},
        "kernels": report["kernels"],
        "changed": report["changed"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=_SMALL, metavar="NAME")
    parser.add_argument("--candidates", type=int, default=4, help="for each kernel")
    parser.add_argument("--binding", choices=BINDINGS, default=BINDINGS[0])
    parser.add_argument("--json", type=Path, help="write all figures here")
    arguments = parser.parse_args()

    results, right = {}, True
    for name in arguments.only:
        results[name] = result = measure(arguments.folder, name, arguments.binding, arguments.candidates)
        times, errors = result["ms"], result["errors"]
        right &= errors["tuned"] <= _ERROR_GROWTH * errors["default"]
        cells = (
            f"{kind} {ms:.2f} ms, {times['default'] / ms:.0%} (error {errors[kind]:.0e})" for kind, ms in times.items()
        )
        print(f"{name:22}", " | ".join(cells), flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=1), encoding="utf-8")
    sys.exit(not right)


if __name__ == "__main__":
    main()
