"""Run a model, and show its outputs and the time that it takes."""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator, Mapping
from typing import Any
from zipfile import ZipFile

import numpy as np

from anygpu.api.session import InferenceSession
from anygpu.cli.inputs import add_input_arguments, blaming_invention, make_feed
from anygpu.cli.output import add_json_argument, print_json, print_table, progress
from anygpu.cli.sessions import add_model_argument, add_provider_arguments, model_path, session_arguments
from anygpu.graph.dtypes import STRING, Array, is_float, is_numpy_type

_SHOWN_VALUES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("--output", metavar="FILE.npz", help="save the outputs")
    add_json_argument(parser)
    add_input_arguments(parser)
    add_provider_arguments(parser)


def main(arguments: argparse.Namespace) -> None:
    path = model_path(arguments.model)
    start = time.perf_counter()
    with progress(f"Loading {path.name}"):
        session = InferenceSession(path, *session_arguments(arguments))
    feed = make_feed(session, arguments)
    with progress(f"Compiling {path.name}"), blaming_invention(feed, arguments):
        results = session.run(None, feed)
        compiled = time.perf_counter()
        session.compiled_model.settle()  # a better plan or shader may still be on its way
        settled = time.perf_counter()
        session.run(None, feed)
        finished = time.perf_counter()
    outputs = dict(_tensors({output.name: result for output, result in zip(session.get_outputs(), results)}))
    if arguments.output:
        _save(arguments.output, outputs)

    report: dict[str, Any] = {
        "provider": session.get_providers()[0],
        "device": session.compiled_model.provider.describe(),
        "inputs": [_summary(name, array) for name, array in feed.items()],
        "outputs": [_summary(name, array) for name, array in outputs.items()],
        "first_result_ms": (compiled - start) * 1e3,
        "run_ms": (finished - settled) * 1e3,
    }
    if arguments.json:
        print_json(report)
        return
    print(f"{report['provider']} on {report['device']}\n")
    for side in ("input", "output"):
        print_table([side, "type", "shape", "values"], [list(row.values()) for row in report[f"{side}s"]])
    print(f"First result after {report['first_result_ms']:.0f} ms; the next run took {report['run_ms']:.2f} ms")


def _tensors(values: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    """A sequence's or a map's elements are NAME.0, NAME.1 and so on."""
    for name, value in values.items():
        if isinstance(value, list | dict):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from _tensors({f"{name}.{key}": item for key, item in items})
        elif value is not None:
            yield name, np.asarray(value)


def _save(path: str, arrays: Mapping[str, Array]) -> None:
    """As `np.savez`, which takes the names `file` and `allow_pickle` for its own arguments."""
    with ZipFile(path.removesuffix(".npz") + ".npz", "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, _storable(array))


def _storable(array: Array) -> Array:
    """NumPy's files hold neither objects (without pickling) nor types such as bfloat16."""
    if array.dtype == STRING:
        return array.astype(str)
    return array if is_numpy_type(array.dtype) else array.astype(np.float32)


def _summary(name: str, array: Array) -> dict[str, Any]:
    shown = [f"{float(x):.5g}" if is_float(array.dtype) else str(x) for x in array.flat[:_SHOWN_VALUES]]
    values = " ".join(shown + ["..."] * (array.size > _SHOWN_VALUES))
    return {"name": name, "type": array.dtype.name, "shape": list(array.shape), "values": values}
