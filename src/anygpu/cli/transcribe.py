"""Transcribe a recording of any length with Whisper."""

from __future__ import annotations

import argparse
import time
from dataclasses import asdict
from pathlib import Path

from anygpu.cli.generation import add_folder_arguments, folder_arguments
from anygpu.cli.output import add_json_argument, print_json
from anygpu.errors import NoSuchFile
from anygpu.generation import Transcriber


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_arguments(parser)
    parser.add_argument("audio", type=Path, metavar="AUDIO", help="a WAV, FLAC, Ogg or MP3 file")
    parser.add_argument("--language", metavar="CODE", help="such as en; default: detected from the start")
    parser.add_argument("--translate", action="store_true", help="into English")
    add_json_argument(parser)


def main(arguments: argparse.Namespace) -> None:
    if not arguments.audio.exists():  # before a long download
        raise NoSuchFile(f"there is no audio file at {arguments.audio}")
    transcriber = Transcriber(**folder_arguments(arguments))
    started = time.perf_counter()
    passages = transcriber.transcribe(arguments.audio, language=arguments.language, translate=arguments.translate)
    if arguments.json:
        found = [asdict(passage) for passage in passages]
        text = " ".join(passage["text"] for passage in found if passage["text"])
        print_json({"text": text, "passages": found, "seconds": time.perf_counter() - started})
    else:
        for passage in passages:
            print(passage.text, flush=True)
