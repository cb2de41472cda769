"""Chat with a language model. Each line is a message."""

from __future__ import annotations

import argparse
import io
import sys
from contextlib import suppress
from typing import Any

from anygpu.cli.generation import (
    add_generator_arguments,
    generator_from,
    note,
    opening_messages,
    options_from,
    print_stream,
)
from anygpu.generation import Generator
from anygpu.generation.generator import ContextFull

_HELP = "Ctrl-C stops a reply, /reset starts afresh, and /exit leaves."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_generator_arguments(parser)


def main(arguments: argparse.Namespace) -> None:
    options, messages = options_from(arguments), opening_messages(arguments)
    generator = generator_from(arguments)
    # A stream that is not read runs nothing, but bad options or a bad template fail before anyone types.
    generator.stream([*messages, {"role": "user", "content": ""}], **options)
    is_typed = sys.stdin.isatty()
    if is_typed:
        with suppress(ImportError):  # Windows' console edits lines by itself
            import readline  # noqa: F401
    elif isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape")
    note(f"Ready. {_HELP}")
    while True:
        try:
            line = input("> " if is_typed and sys.stdout.isatty() else "").strip()
            if line == "/exit":
                return
            if line == "/reset":
                messages = opening_messages(arguments)
            elif line:
                _answer(generator, messages, line, options)
        except EOFError:
            return
        except KeyboardInterrupt:
            note(f"\n{_HELP}")
        except ContextFull as error:
            note(f"That message was not sent: {error}. /reset starts afresh.")


def _answer(generator: Generator, messages: list[dict[str, str]], line: str, options: dict[str, Any]) -> None:
    """What was shown of a reply stays in the conversation, also after a Ctrl-C."""
    question = {"role": "user", "content": line}
    stream = generator.stream([*messages, question], **options)
    try:
        print_stream(stream)
    finally:
        if stream.reply.tokens:
            messages += [question, {"role": "assistant", "content": stream.reply.text}]
    if stream.reply.finish_reason == "context":
        note(f"The context of {generator.context} tokens is full. /reset starts afresh.")
