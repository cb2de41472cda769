"""Generate text with a language model."""

from __future__ import annotations

import argparse
import sys
import warnings
from dataclasses import asdict
from pathlib import Path

from anygpu.cli.generation import add_generator_arguments, generator_from, opening_messages, options_from, print_stream
from anygpu.cli.output import add_json_argument, print_json
from anygpu.errors import require
from anygpu.generation.files import read_text
from anygpu.generation.generator import Prompt


def add_arguments(parser: argparse.ArgumentParser) -> None:
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("--prompt", action="append", metavar="TEXT", help="several are answered as a batch")
    given.add_argument(
        "--prompt-file", action="append", metavar="FILE", help="the same from files; - is standard input"
    )
    parser.add_argument("--raw", action="store_true", help="continue the text, with no chat template")
    add_json_argument(parser)
    add_generator_arguments(parser)


def main(arguments: argparse.Namespace) -> None:
    require(not arguments.raw or arguments.system is None, "--system needs the chat template, which --raw leaves out")
    texts, options = arguments.prompt or list(map(_read, arguments.prompt_file)), options_from(arguments)
    opening = opening_messages(arguments)
    prompts: list[Prompt] = [[*opening, {"role": "user", "content": text}] if opening else text for text in texts]
    generator = generator_from(arguments)
    if len(prompts) == 1 and not arguments.json:
        print_stream(stream := generator.stream(prompts[0], **options))
        replies = [stream.reply]
    else:
        replies = generator.generate_batch(prompts, **options)
        if arguments.json:
            results = [asdict(reply) | {"variant": generator.variant} for reply in replies]
            print_json(results if len(results) > 1 else results[0])
        else:
            print(*(reply.text for reply in replies), sep="\n\n")
    if any(reply.finish_reason == "context" for reply in replies):
        warnings.warn(f"the reply ends here, because the context of {generator.context} tokens is full", stacklevel=1)


def _read(file: str) -> str:
    """Without the line end that an editor puts last."""
    data, shown = (sys.stdin.buffer.read(), "standard input") if file == "-" else (Path(file).read_bytes(), file)
    return read_text(data, shown).removesuffix("\n")
