"""List the WebGPU adapters."""

from __future__ import annotations

import argparse

from anygpu.cli.output import add_json_argument, print_json
from anygpu.providers import webgpu


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_argument(parser)


def main(arguments: argparse.Namespace) -> int:
    adapters = [str(adapter) for adapter in webgpu.list_adapters()]
    if arguments.json:
        print_json(adapters)
    else:
        print(*adapters, sep="\n")
    return 0 if adapters else 1
