"""A model's bytes, as they were when its session was made. Reading and hashing them needs neither onnx nor protobuf."""

from __future__ import annotations

import hashlib
import io
import math
import mmap
import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from anygpu.errors import Fail, InvalidArgument, InvalidGraph, InvalidProtobuf, NoSuchFile
from anygpu.frontend.locations import real_file
from anygpu.frontend.wire import Malformed, read_spans, take_apart, without_notes
from anygpu.graph.dtypes import Array, DType, bits_of
from anygpu.graph.weights import Span
from anygpu.threads import Workers

DATA_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"
MAP_DATA_ENTRY = "anygpu.map_external_data"
# Windows lets no one replace a file while it is open or mapped, and a session may live for days.
_MAPS_BY_DEFAULT = os.name != "nt"
_LFS_POINTER = b"version https://git-lfs"
_HASHED_AT_ONCE = 1 << 23

# What people pass by mistake: an offset, the bytes there, and what they mean.
_OTHER_FORMATS = [
    (0, _LFS_POINTER, "a Git LFS pointer: run `git lfs pull`"),
    (0, b"<", "a web page: download the file itself"),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint"),
    (0, b"GGUF", "a GGUF file"),
    (4, b"ORTM", "in ONNX Runtime's own format: use the .onnx file that it was made from"),
    (8, b'{"', "a safetensors file"),
]


def _stamp(path: Path) -> tuple[int, int, int]:
    """Which file this is, and then what changes when it is written to."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _digest(arrays: Sequence[Array]) -> str:
    """Of pieces side by side, since a model is too large to hash on one core at every start."""
    pieces = [
        array[start : start + _HASHED_AT_ONCE] for array in arrays for start in range(0, len(array), _HASHED_AT_ONCE)
    ]

    def hashed(piece: Array) -> bytes:
        return hashlib.sha256(piece.data).digest()

    is_small = sum(map(len, pieces)) < _HASHED_AT_ONCE
    digests = map(hashed, pieces) if is_small else Workers("anygpu-hash", os.cpu_count() or 1).map(hashed, pieces)
    return hashlib.sha256(b"".join(digests)).hexdigest()


class DataFile:
    """External data, read into memory, where nothing that happens to the file reaches it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.contents = self._open()
        except OSError as error:
            raise NoSuchFile(f"cannot read the external data {path}: {error.strerror}") from None
        self._digest: str | None = None

    def _open(self) -> Array:
        before = _stamp(self.path)
        try:
            with suppress(Malformed):  # it has shrunk
                (contents,) = read_spans(lambda: self.path.open("rb"), [(0, before[1])])
                if _stamp(self.path) == before:
                    return contents
        except MemoryError:
            raise Fail(
                f"there is not enough memory to read {self.path}: set the config entry {MAP_DATA_ENTRY} to 1"
            ) from None
        raise Fail(f"{self.path} changed while it was being read")

    def check_unchanged(self) -> None:
        """Raise if `contents` may differ from what they were."""

    def is_untouched(self) -> bool:
        return True

    def digest(self) -> str:
        if self._digest is None:
            self.check_unchanged()
            self._digest = _digest([self.contents])
        return self._digest


class MappedFile(DataFile):
    """A map takes no memory of its own, and outlives its file being deleted or replaced, but shows a write to it."""

    def _open(self) -> Array:
        with self.path.open("rb") as file:
            self._stamp, self._changed_at = _stamp(self.path), self.path.stat().st_ctime_ns
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if self._stamp[1] else b""
        return np.frombuffer(mapped, np.uint8)

    def check_unchanged(self) -> None:
        now = _stamp(self.path) if self.path.exists() else self._stamp
        if now[0] == self._stamp[0] and now != self._stamp:
            raise Fail(f"the external data {self.path} has been written to since the model was loaded")

    def is_untouched(self) -> bool:
        """Stricter than `check_unchanged`: it sees a write whose time was set back, and so also a mere rename."""
        try:
            return (_stamp(self.path), self.path.stat().st_ctime_ns) == (self._stamp, self._changed_at)
        except OSError:
            return False


class GivenFile(DataFile):
    """External data that the caller has handed over."""

    def __init__(self, location: str, data: bytes) -> None:
        self.path, self.contents, self._digest = Path(location), np.frombuffer(data, np.uint8), None


class Supplied(NamedTuple):
    """The caller's value for an initializer. `data` has a byte for each element of a narrower type too."""

    data: bytes
    dtype: str
    shape: tuple[int, ...]
    must_exist: bool


class Contents:
    """`message` is the model without its large tensors' bytes, and `taken` has those.

    `data_folder` has the external data of a model that does not come from a file. `maps` says whether external
    data is mapped or read; None leaves that to the system.
    """

    def __init__(self, source: Path | bytes, data_folder: str | None = None, maps: bool | None = None) -> None:
        self.path = source.absolute() if isinstance(source, Path) else None
        self.what = str(source) if isinstance(source, Path) else "the given bytes"
        self._folder = self.path.parent if self.path else Path(data_folder) if data_folder else None
        self._maps = _MAPS_BY_DEFAULT if maps is None else maps
        self._files: dict[str, DataFile] = {}
        self._given_files: dict[str, bytes] = {}
        self._copies: dict[int, Array] = {}  # by identity
        self._digest: str | None = None
        self.supplied: dict[str, tuple[Supplied, int]] = {}  # by name, each with its place in `taken`
        if isinstance(source, bytes):
            self._read(lambda: io.BytesIO(source))
            return
        try:
            if not source.is_file():
                raise NoSuchFile(f"there is no model file at {source}")
            before = _stamp(source)
            self._read(lambda: source.open("rb"))
            if _stamp(source) != before:
                raise Fail(f"{source} changed while it was being read")
        except OSError as error:
            raise NoSuchFile(f"cannot read {source}: {error.strerror}") from None

    def supply(self, initializers: Mapping[str, Supplied], files: Mapping[str, bytes]) -> None:
        """Before anything else. These stand in for the model's own initializers and files of external data."""
        for name, given in sorted(initializers.items()):
            self.supplied[name] = given, len(self.taken)
            self.taken.append(np.frombuffer(given.data, np.uint8))
        self._given_files = {posixpath.normpath(name): data for name, data in files.items()}

    def not_a_model(self, cause: str = "it is truncated or of another format") -> InvalidProtobuf:
        start = self._start
        known = (f"it is {meaning}" for offset, magic, meaning in _OTHER_FORMATS if start.startswith(magic, offset))
        return InvalidProtobuf(
            f"cannot read {self.what} as an ONNX model: {next(known, cause) if start else 'it is empty'}"
        )

    def out_of_memory(self) -> Fail:
        return Fail(f"there is not enough memory to read {self.what}; weights in mapped external data need none")

    def digest(self) -> str:
        """Without the external data."""
        if self._digest is None:
            sizes = np.array([len(self.message), *map(len, self.taken)], np.int64).view(np.uint8)
            supplied = "".join(repr((name, *given[1:])) for name, (given, _) in self.supplied.items()).encode()
            message = np.frombuffer(without_notes(self.message) + supplied, np.uint8)
            self._digest = _digest([sizes, message, *self.taken])
        return self._digest

    def is_untouched(self) -> bool:
        return all(file.is_untouched() for file in list(self._files.values()))

    def data_file(self, location: str, what: str) -> DataFile:
        """`what` is the tensor that is in it."""
        if location not in self._files and (given := self._given_files.get(posixpath.normpath(location))) is not None:
            self._files[location] = GivenFile(location, given)
        if location not in self._files:
            if self._folder is None:
                raise InvalidArgument(
                    f"{what} is in the file {location!r}, but the model did not come from a folder: "
                    f"pass its path, or set the config entry {DATA_FOLDER_ENTRY}"
                )
            if (path := real_file(self._folder, self.path, location)) is None:
                raise InvalidGraph(
                    f"{what} is in the file {location!r}, which is outside the model's folder {self._folder}"
                )
            if not path.is_file():
                raise NoSuchFile(f"{what} is in the file {self._folder / location}, which is missing")
            file = MappedFile(path) if self._maps else DataFile(path)
            if file.contents[: len(_LFS_POINTER)].tobytes() == _LFS_POINTER:
                raise InvalidGraph(f"the external data {location!r} is a Git LFS pointer: run `git lfs pull`")
            self._files[location] = file
        return self._files[location]

    def loader(self, span: Span, shape: tuple[int, ...], dtype: DType) -> Callable[[], Array]:
        file = self.data_file(span.file, "a tensor") if span.file else None
        taken = self.taken

        def load() -> Array:  # which finds the bytes anew each time, since they may be exchanged
            if file is None:
                return from_bytes(taken[span.start], shape, dtype)
            file.check_unchanged()
            return from_bytes(file.contents[span.start :][: bytes_needed(shape, dtype)], shape, dtype)

        return load

    def in_memory(self) -> list[Array]:
        """The weights' bytes that were read, and that no file backs."""
        files = [file.contents for file in list(self._files.values()) if not isinstance(file, MappedFile)]
        return [array for array in (*self.taken, *files) if id(array) not in self._copies]

    def exchange(self, arrays: Sequence[Array], copies: Sequence[Array]) -> None:
        """Let go of what `in_memory` gave, for equal bytes that a file backs."""
        by_identity = dict(zip(map(id, arrays), copies))
        self._copies |= {id(copy): copy for copy in copies}
        self.taken[:] = [by_identity.get(id(array), array) for array in self.taken]
        for file in list(self._files.values()):
            file.contents = by_identity.get(id(file.contents), file.contents)

    def _read(self, open_source: Callable[[], io.BufferedIOBase]) -> None:
        with open_source() as file:
            self._start = file.read(64)
        try:
            self.message, self.taken = take_apart(open_source)
        except Malformed:
            raise self.not_a_model() from None
        except MemoryError:
            raise self.out_of_memory() from None


def bytes_needed(shape: tuple[int, ...], dtype: DType) -> int:
    return -(-math.prod(shape) * bits_of(dtype) // 8)


def from_bytes(data: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """A type of less than a byte is unpacked, and only while it is in use."""
    if (bits := bits_of(dtype)) >= 8:
        return data.view(dtype).reshape(shape)
    if 8 % bits:
        single = np.unpackbits(data, count=math.prod(shape) * bits, bitorder="little").reshape(-1, bits)
        return np.packbits(single, 1, "little").view(dtype).reshape(shape)
    codes = np.empty((len(data), 8 // bits), np.uint8)
    for place in range(8 // bits):
        codes[:, place] = data >> place * bits & 2**bits - 1
    return codes.reshape(-1)[: math.prod(shape)].view(dtype).reshape(shape)
