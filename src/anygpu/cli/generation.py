"""The arguments that `generate`, `chat` and `transcribe` share."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from anygpu.cli.sessions import add_provider_arguments, session_arguments
from anygpu.generation import Generator
from anygpu.generation.files import read_json
from anygpu.generation.options import Options


def add_folder_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder, or hf://OWNER/REPO[/SUBFOLDER]")
    parser.add_argument("--variant", help="a precision such as q4f16, or a subfolder; default: what suits the device")
    add_provider_arguments(parser)


def add_generator_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_arguments(parser)
    parser.add_argument("--system", metavar="TEXT", help="a system message")
    parser.add_argument("--context", type=int, metavar="N", help="the most tokens in all; default: the model's limit")
    group = parser.add_argument_group("reply")
    group.add_argument("--max-tokens", type=int, metavar="N", help="default: until it ends, or the context is full")
    group.add_argument("--stop", action="append", metavar="TEXT", help="end before this text; may be repeated")
    group.add_argument("--ignore-eos", action="store_true", help="go on past the end token")
    group.add_argument("--json-schema", type=Path, metavar="FILE", help="reply with JSON that fits this schema")
    group = parser.add_argument_group("sampling", "The defaults are the model's.")
    group.add_argument("--temperature", type=float, metavar="T", help="0 is greedy")
    group.add_argument("--top-k", type=int, metavar="K", help="only the K likeliest tokens; 0 is all")
    group.add_argument("--top-p", type=float, metavar="P", help="only the likeliest tokens whose chances add up to P")
    group.add_argument("--min-p", type=float, metavar="P", help="only tokens with P times the best one's chance")
    group.add_argument("--repetition-penalty", type=float, metavar="R", help="on tokens that have occurred; 1 is none")
    group.add_argument("--seed", type=int, metavar="N", help="for the same reply each time")


def folder_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    options, providers = session_arguments(arguments)
    return {"model": arguments.model, "variant": arguments.variant, "providers": providers, "sess_options": options}


def generator_from(arguments: argparse.Namespace) -> Generator:
    return Generator(**folder_arguments(arguments), context=arguments.context)


def options_from(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name, None) for name in Options.__annotations__}
    return options | {
        "json_schema": arguments.json_schema and read_json(arguments.json_schema, str(arguments.json_schema))
    }


def opening_messages(arguments: argparse.Namespace) -> list[dict[str, str]]:
    return [] if arguments.system is None else [{"role": "system", "content": arguments.system}]


def print_stream(pieces: Iterable[str]) -> None:
    try:
        for piece in pieces:
            print(piece, end="", flush=True)
    finally:
        print(flush=True)


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
