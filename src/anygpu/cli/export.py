"""Write a folder from which a web page runs the model, with a demo."""

from __future__ import annotations

import argparse
from pathlib import Path

from anygpu.api.providers import CPU
from anygpu.api.session import InferenceSession
from anygpu.cli.inputs import make_feed
from anygpu.cli.output import progress
from anygpu.cli.sessions import add_model_argument, assignment, model_path
from anygpu.errors import InvalidArgument
from anygpu.web.signature import make_signature, parse_sizes


def _shape(text: str) -> tuple[str, list[range]]:
    name, sizes = assignment(text)
    try:
        return name, [parse_sizes(part) for part in sizes.split(",")] if sizes else []
    except InvalidArgument as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _dimension(text: str) -> tuple[str, range]:
    name, sizes = _shape(text)
    if len(sizes) != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=SIZE")
    return name, sizes[0]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("folder", metavar="OUT_DIR", type=Path, help="new, empty, or an earlier export")
    parser.add_argument("--target", choices=("webgpu", "webnn"), default="webgpu", help="default: webgpu")
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="FILE",
        help="the demo's inputs, as FILE.npz or [NAME=]FILE.npy; by default they are invented",
    )
    group = parser.add_argument_group("sizes", "A SIZE is N, MIN:MAX or MIN:MAX:STEP. WebNN takes only N.")
    group.add_argument(
        "--dim", type=_dimension, action="append", default=[], metavar="NAME=SIZE", help="an open dimension"
    )
    group.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="INPUT=SIZE,SIZE,...",
        help="an input's whole shape",
    )


def main(arguments: argparse.Namespace) -> None:
    from anygpu.web.export import export  # the compilers are slow to import

    path, folder = model_path(arguments.model), arguments.folder
    with progress(f"Exporting {path.name}"):
        reference = InferenceSession(path, providers=[CPU])
        signature = make_signature(reference._required, dict(arguments.dim), dict(arguments.shape))
        shapes = signature.shapes_at(signature.typical())
        sample = make_feed(reference, argparse.Namespace(input=arguments.input, dim=[], shape=shapes))
        plan = export(reference, folder, arguments.target, signature, sample, path.name)
    plans, megabytes = len(plan["plans"]), sum(plan["weights"]) / 1e6
    print(f"Wrote {plans} {'plan' if plans == 1 else 'plans'} and {megabytes:.1f} MB of weights to {folder}")
    print(f"To see the demo: python -m http.server --bind 127.0.0.1 --directory {folder}")
