"""From a recording of any length to what Whisper hears: windows of up to 30 seconds, as log-mel spectrograms."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from anygpu.api.arguments import size, wrong
from anygpu.errors import InvalidArgument, NoSuchFile, require
from anygpu.generation.text import library
from anygpu.graph.dtypes import FLOAT32, Array

Audio: TypeAlias = str | os.PathLike[str] | Array

RATE = 16000
_WINDOW = 30 * RATE
_FRAME, _HOP = 400, 160
# A window ends in the middle of the quietest stretch of this length in its last third, so that no word is cut.
_PAUSE_HOPS = 30
_BLOCK = 1 << 18  # frames that are read at once
_MOST_CHANNELS = 8


def windows(audio: Audio, sample_rate: int | None) -> Iterator[Array]:
    """One after another they are the whole recording, in one channel at `RATE`. Little of it is in memory at a time."""
    pending = np.empty(0, FLOAT32)
    for block in _resampled(*_opened(audio, sample_rate)):
        pending = np.concatenate([pending, block])
        while len(pending) > _WINDOW:
            cut = _pause_in(pending[:_WINDOW])
            yield pending[:cut]
            pending = pending[cut:]
    if len(pending):
        yield pending


def features(window: Array, bins: int) -> Array:
    """[1, bins, 3000]."""
    padded = np.pad(np.pad(window, (0, _WINDOW - len(window))), _FRAME // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FRAME)[:_WINDOW:_HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FRAME + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(_mel_filters(bins) @ power.T, 1e-10))
    return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4, FLOAT32)[None]


@cache
def _mel_filters(bins: int) -> Array:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz (15 mels) and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, bins + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(_FRAME, 1 / RATE)
    triangles = [np.interp(hertz, corners[n : n + 3], [0, 2 / (corners[n + 2] - corners[n]), 0]) for n in range(bins)]
    return np.array(triangles)


def _pause_in(window: Array) -> int:
    start = 2 * _WINDOW // 3
    energies = np.square(window[start:], dtype=np.float64).reshape(-1, _HOP).sum(1)
    stretches = np.convolve(energies, np.ones(_PAUSE_HOPS), "valid")
    return start + (len(stretches) - 1 - int(stretches[::-1].argmin()) + _PAUSE_HOPS // 2) * _HOP


def _opened(audio: Audio, sample_rate: int | None) -> tuple[Iterable[Array], int]:
    """Blocks [frames, channels], and their rate."""
    if isinstance(audio, str | os.PathLike):
        require(sample_rate is None, "sample_rate is for an array: a file tells its own")
        if not (path := Path(audio)).is_file():
            raise NoSuchFile(f"there is no audio file at {path}")
        soundfile = library("soundfile")
        try:
            file = soundfile.SoundFile(path)
        except (soundfile.SoundFileError, TypeError) as error:
            raise InvalidArgument(f"cannot read {path} as WAV, FLAC, Ogg or MP3 audio: {error}") from None
        return _blocks_of(file, path), file.samplerate
    if not isinstance(audio, np.ndarray) or audio.dtype.kind not in "fi" or audio.ndim not in (1, 2):
        raise wrong("audio", "a file's path, or an array of floats or PCM integers", audio)
    samples = audio[:, None] if audio.ndim == 1 else audio
    require(0 < samples.shape[1] <= _MOST_CHANNELS, f"audio must be [frames, channels], not {list(audio.shape)}")
    rate = RATE if sample_rate is None else size("sample_rate", sample_rate)
    require(rate, "sample_rate is 0")
    require(audio.dtype.kind == "f" or audio.itemsize <= 4, "PCM integers have at most 32 bits: give floats")
    scale = 1 if audio.dtype.kind == "f" else 2.0 ** (1 - 8 * audio.itemsize)
    return (samples[start : start + _BLOCK].astype(FLOAT32) * scale for start in range(0, len(samples), _BLOCK)), rate


def _blocks_of(file: Any, path: Path) -> Iterator[Array]:
    with file:
        try:
            while len(block := file.read(_BLOCK, "float32", always_2d=True)):
                yield block
        except library("soundfile").SoundFileError as error:
            raise InvalidArgument(f"{path} is damaged: {error}") from None


def _resampled(blocks: Iterable[Array], rate: int) -> Iterator[Array]:
    stream = library("soxr").ResampleStream(rate, RATE, 1)
    for block in blocks:
        require(np.isfinite(block).all(), "the audio has samples that are not finite")
        yield stream.resample_chunk(block.mean(1))
    yield stream.resample_chunk(np.empty(0, FLOAT32), last=True)
