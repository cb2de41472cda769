"""Show what a run does: which nodes share a dispatch, what runs on the CPU and why, read-backs, and GPU memory."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from pathlib import Path

from anygpu.api.session import InferenceSession
from anygpu.cli.inputs import add_input_arguments, blaming_invention, make_feed
from anygpu.cli.output import add_json_argument, print_json, progress
from anygpu.cli.sessions import add_model_argument, add_provider_arguments, model_path, session_arguments
from anygpu.errors import require
from anygpu.logs import ERROR


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("--wgsl", type=Path, metavar="DIR", help="write each shader to DIR/NUMBER.wgsl")
    add_json_argument(parser)
    add_input_arguments(parser)
    add_provider_arguments(parser)


def main(arguments: argparse.Namespace) -> None:
    path = model_path(arguments.model)
    with progress(f"Compiling {path.name}"):
        options, providers = session_arguments(arguments)
        options.log_severity_level = ERROR  # the report has each fallback
        session = InferenceSession(path, options, providers)
        feed = make_feed(session, arguments)
        with blaming_invention(feed, arguments):
            report = session.explain(feed)
    if arguments.wgsl:
        require(report.shaders, f"there are no shaders to write: {report.provider} dispatched none")
        arguments.wgsl.mkdir(parents=True, exist_ok=True)
        for number, source in enumerate(report.shaders):
            (arguments.wgsl / f"{number}.wgsl").write_text(source, encoding="utf-8")
    if arguments.json:
        print_json(asdict(report))
    else:
        print(report)
