"""A model's files, in a folder or on the hub, where each is fetched only when it is asked for."""

from __future__ import annotations

import io
import json
import os
import posixpath
from pathlib import Path, PurePosixPath
from typing import Any

from anygpu.api.arguments import wrong
from anygpu.errors import InvalidArgument, NoSuchFile, require

HUB = "hf://"
_DEEPEST = 3  # folders above a variant's files


class Files:
    """Names are relative and have forward slashes. Messages show a file as the user would spell it."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def __str__(self) -> str:
        return str(self.root)

    def shown(self, name: str) -> str:
        return str(self.root / name)

    def has(self, name: str) -> bool:
        return (self.root / name).is_file()

    def find(self, pattern: str) -> list[str]:
        """The files, here or a few folders down, whose names end as the pattern does."""
        found = (path for depth in range(_DEEPEST + 1) for path in self.root.glob("*/" * depth + pattern))
        names = (path.relative_to(self.root).as_posix() for path in found)
        return sorted(name for name in names if not PurePosixPath(name).name.startswith("._"))  # macOS leaves those

    def below(self, folder: str) -> Files:
        return Files(self.root / folder)

    def path(self, name: str) -> Path:
        if not self.has(name):
            raise NoSuchFile(f"{self.shown(name)} is missing")
        return self._local(name)

    def model(self, name: str) -> Path:
        """An ONNX file, with the files of its weights beside it."""
        return self.path(name)

    def json(self, name: str, *, needed: bool = True) -> dict[str, Any]:
        return read_json(self.path(name), self.shown(name)) if needed or self.has(name) else {}

    def _local(self, name: str) -> Path:
        return self.root / name


class _HubFiles(Files):
    def __init__(self, repository: str, revision: str, folder: PurePosixPath, names: list[str]) -> None:
        self._repository, self._revision, self._folder, self._all = repository, revision, folder, names
        paths = map(PurePosixPath, names)
        self._names = [path.relative_to(folder).as_posix() for path in paths if folder in path.parents]

    def __str__(self) -> str:
        return self.shown("")

    def shown(self, name: str) -> str:
        return HUB + str(self._repository / self._folder / name)

    def has(self, name: str) -> bool:
        return PurePosixPath(name).as_posix() in self._names

    def find(self, pattern: str) -> list[str]:
        return sorted(name for name in self._names if PurePosixPath(name).match(pattern))

    def below(self, folder: str) -> Files:
        return _HubFiles(self._repository, self._revision, PurePosixPath(_joined(self._folder, folder)), self._all)

    def model(self, name: str) -> Path:
        path = self.path(name)
        # Exporters name the data after the model, which spares reading the model to find it.
        data = [other for other in self._names if other.startswith((f"{name}.data", f"{name}_data"))]
        for other in data or [_joined(PurePosixPath(name).parent, location) for location in external_files(path)]:
            self.path(other)
        return path

    def _local(self, name: str) -> Path:
        return download(self._repository, (self._folder / name).as_posix(), self._revision)


def _joined(folder: PurePosixPath, name: str) -> str:
    return posixpath.normpath(folder / name)


def files_of(model: str | os.PathLike[str]) -> Files:
    if not isinstance(model, str | os.PathLike):
        raise wrong("the model", f"a folder or {HUB}OWNER/REPO", model)
    if isinstance(model, str) and model.startswith(HUB):
        return _on_hub(model)
    root = Path(model)
    if not root.is_dir():
        hint = ": name the folder that has this file and the tokenizer" if root.exists() else ""
        raise NoSuchFile(f"there is no folder at {root}{hint}")
    return Files(root)


def _on_hub(url: str) -> Files:
    from huggingface_hub import list_repo_files, snapshot_download  # slow to import

    owner, name, *folders = [*filter(None, url.removeprefix(HUB).split("/")), "", ""]
    require(name, f"{url} is not {HUB}OWNER/REPO[/SUBFOLDER]")
    repository, _, revision = f"{owner}/{name}".partition("@")
    try:
        names = list_repo_files(repository, revision=revision or None)
    except Exception as error:  # the hub's errors have no common base
        try:
            fetched = snapshot_download(repository, revision=revision or None, local_files_only=True)
        except Exception:
            raise NoSuchFile(f"cannot list the files of {repository}: {error}") from None
        return Files(Path(fetched, *folders))
    return _HubFiles(repository, revision, PurePosixPath(*folders), names)


def download(repository: str, file: str, revision: str) -> Path:
    from huggingface_hub import hf_hub_download  # slow to import

    try:
        return Path(hf_hub_download(repository, file, revision=revision or None))
    except Exception as error:  # the hub's errors have no common base
        raise NoSuchFile(f"cannot fetch {file} from {repository}: {error}") from None


def external_files(model: Path) -> list[str]:
    from anygpu.frontend import loading  # with it comes onnx

    return list(loading.external_files(model))


def read_text(data: bytes, shown: str) -> str:
    """In UTF-8, or in UTF-16 or UTF-32 as Windows saves them, with any system's line ends."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeError as error:
        raise InvalidArgument(f"{shown} is not Unicode text ({error}): save it as UTF-8") from None


def read_json(path: Path, shown: str) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path.read_bytes(), shown))
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"{shown} is not valid JSON: {error}") from None
    require(isinstance(document, dict), f"{shown} must hold a JSON object")
    return document  # type: ignore[no-any-return]
