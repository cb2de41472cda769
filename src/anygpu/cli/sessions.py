"""The arguments that choose a model and a provider."""

from __future__ import annotations

import argparse
from pathlib import Path, PurePosixPath
from typing import Any

from anygpu.api.options import NO_CACHE_ENTRY, NO_CPU_FALLBACK_ENTRY, SessionOptions
from anygpu.api.providers import get_all_providers
from anygpu.errors import require
from anygpu.generation.files import HUB, download, external_files

_PROVIDERS = {name.removesuffix("ExecutionProvider").lower(): name for name in get_all_providers()}


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _provider_name(text: str) -> str:
    name = _PROVIDERS.get(text.lower().removesuffix("executionprovider"))
    if name is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(_PROVIDERS)}")
    return name


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file, or hf://OWNER/REPO/PATH")


def add_provider_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("provider")
    group.add_argument(
        "--provider",
        type=_provider_name,
        metavar="|".join(_PROVIDERS),
        help="default: the best hardware GPU, or else the CPU; webgpu also accepts a software adapter",
    )
    group.add_argument(
        "--option", type=assignment, action="append", default=[], metavar="NAME=VALUE", help="an option of --provider"
    )
    group.add_argument("--no-cache", action="store_true", help="neither read nor write compiled models")
    group.add_argument("--no-cpu-fallback", action="store_true", help="fail rather than compute on the CPU")


def session_arguments(arguments: argparse.Namespace) -> tuple[SessionOptions, list[Any]]:
    """What `InferenceSession` takes after the model."""
    require(arguments.provider or not arguments.option, "--option needs --provider")
    options = SessionOptions()
    if arguments.no_cpu_fallback:
        options.add_session_config_entry(NO_CPU_FALLBACK_ENTRY, "1")
    if arguments.no_cache:
        options.add_session_config_entry(NO_CACHE_ENTRY, "1")
    return options, [(arguments.provider, dict(arguments.option))] if arguments.provider else []


def model_path(model: str) -> Path:
    """A model on the hub is fetched into its cache, with the files that hold its weights."""
    if not model.startswith(HUB):
        return Path(model)
    parts = model.removeprefix(HUB).split("/", 2)
    require(len(parts) == 3 and parts[2].endswith(".onnx"), f"{model} is not hf://OWNER/REPO/PATH.onnx")
    repository, _, revision = "/".join(parts[:2]).partition("@")
    path = download(repository, parts[2], revision)
    for location in external_files(path):
        download(repository, (PurePosixPath(parts[2]).parent / location).as_posix(), revision)
    return path
