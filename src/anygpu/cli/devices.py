"""List the WebGPU adapters, and say what to install if none is a GPU."""

from __future__ import annotations

import argparse
import sys

from anygpu.cli.output import add_json_argument, print_json, print_table
from anygpu.providers import webgpu

_FIELDS = ("name", "kind", "backend", "driver", "binding")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--binding", choices=["dawn", "wgpu"], help="default: the one that sessions use")
    add_json_argument(parser)


def main(arguments: argparse.Namespace) -> int:
    from anygpu.providers.webgpu.runtime.adapters import INSTALL_ADVICE

    adapters = webgpu.list_adapters(arguments.binding)
    rows = [
        {"adapter": place} | {name: getattr(adapter, name) for name in _FIELDS}
        for place, adapter in enumerate(adapters)
    ]
    if arguments.json:
        print_json(rows)
    elif rows:
        print_table(["adapter", *_FIELDS], [list(row.values()) for row in rows])
    if all(adapter.kind == "software" for adapter in adapters):
        print(f"No GPU was found, so models run on the CPU by default. To use one, {INSTALL_ADVICE}.", file=sys.stderr)
    return 0 if adapters else 1
