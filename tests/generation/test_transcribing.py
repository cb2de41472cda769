"""Reading and cutting recordings, and a tiny seeded Whisper. The real one is in `test_exports.py`."""

import numpy as np
import pytest
import soundfile

import anygpu
from anygpu.generation import Generator, Transcriber, audio
from tests.generation.folders import edit_json, oracle_tokens, session_arguments, write_folder
from tests.support import CPU

RATE = audio.RATE
END, START, NO_TIMESTAMPS = 256, 257, 261


def tones(seconds, rate=RATE):
    times = np.arange(round(seconds * rate)) / rate
    return (0.3 * np.sin(2 * np.pi * 440 * times) + 0.2 * np.sin(2 * np.pi * 1250 * times)).astype(np.float32)


def test_windows_end_in_pauses_and_lose_nothing():
    samples = tones(95)
    for pause in (5, 23, 47.5, 76):
        samples[int(pause * RATE) : int((pause + 0.3) * RATE)] *= 0.01
    windows = list(audio.windows(samples, None))
    assert np.cumsum([len(window) / RATE for window in windows]) == pytest.approx([23.15, 47.65, 76.15, 95])
    np.testing.assert_array_equal(np.concatenate(windows), samples)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a.wav", 44100, 2, "PCM_24"),
        ("é b.WAV", 8000, 1, "PCM_16"),
        ("a.wav", 16000, 1, "FLOAT"),
        ("a.flac", 48000, 6, None),
    ],
)
def test_any_rate_and_any_channels(tmp_path, name, rate, channels, subtype):
    samples = np.tile(tones(7, rate)[:, None], channels)
    soundfile.write(tmp_path / name, samples, rate, subtype)
    for given in ((tmp_path / name, None), (samples, rate), (np.int16(samples * 2**15), rate)):
        (window,) = audio.windows(*given)
        np.testing.assert_allclose(window[500:-500], tones(7)[500:-500], atol=2e-4)


def test_a_tone_lands_in_its_mel_bin():
    """1 kHz is 15 of the 45.25 mels up to 8 kHz, and 80 filters have 81 spaces between their corners."""
    spectrogram = audio.features(np.sin(2 * np.pi * 1000 * np.arange(RATE) / RATE), 80)
    assert spectrogram.shape == (1, 80, 3000)
    assert spectrogram[0, :, 50].argmax() == round(15 / 45.25 * 81) - 1
    assert spectrogram[0, :, 200] == pytest.approx(spectrogram.max() - 2)


@pytest.mark.filterwarnings("ignore:Whisper found no end")
def test_each_window_is_decoded_greedily_and_silence_is_not(tmp_path, provider):
    def words_only(logits, _):
        return np.where((np.arange(len(logits)) <= END) & ~np.isin(np.arange(len(logits)), suppressed), logits, -np.inf)

    folder, prompt = write_folder(tmp_path, "whisper", context=12), [START, NO_TIMESTAMPS]
    suppressed = [*range(0, 256, 2), END]
    edit_json(folder / "config.json", lambda config: config.update(suppress_tokens=suppressed))
    samples = np.concatenate([tones(25), np.zeros(45 * RATE, np.float32), tones(3) ** 3])
    passages = list(Transcriber(folder, **session_arguments(provider)).transcribe(samples))
    assert [(passage.start, passage.end, passage.language) for passage in passages] == [
        (0, 29.85, "en"),
        (59.7, 73, "en"),
    ]
    for passage in passages:
        heard = audio.features(samples[round(passage.start * RATE) : round(passage.end * RATE)], 80)
        assert passage.tokens == oracle_tokens(folder, prompt, 10, words_only, source=heard)


@pytest.mark.filterwarnings("always:Whisper found no end")
def test_the_command(cli, tmp_path):
    folder = write_folder(tmp_path / "model", "whisper", context=8)
    edit_json(folder / "config.json", lambda config: config.update(suppress_tokens=[END]))
    soundfile.write(tmp_path / "a.ogg", tones(2), RATE)
    result, warning = cli("transcribe", folder, tmp_path / "a.ogg", "--provider=cpu", "--json")
    assert [(passage["end"], len(passage["tokens"])) for passage in result["passages"]] == [(2, 6)]
    assert "found no end" in warning
    assert cli("transcribe", folder, tmp_path / "a.ogg", "--provider=cpu")[0] == result["text"] + "\n"
    for file, message in (("b.wav", "no audio file at"), ("model/config.json", "as WAV, FLAC, Ogg or MP3")):
        assert message in cli("transcribe", folder, tmp_path / file, "--provider=cpu", status=1)[1]


def test_what_is_refused(folder_of):
    with pytest.raises(anygpu.InvalidArgument, match="not a Whisper model"):
        Transcriber(folder_of("grouped"), providers=[CPU])
    with pytest.raises(anygpu.InvalidArgument, match="anygpu transcribe"):
        Generator(folder_of("whisper"), providers=[CPU])
    transcriber = Transcriber(folder_of("whisper"), providers=[CPU])
    assert list(transcriber.transcribe(np.zeros(0))) == []
    for samples, options, message in [
        (tones(1), {"language": "de"}, "only English"),
        (np.stack([tones(1)] * 2), {}, r"\[frames, channels\]"),
        (tones(1) * np.nan, {}, "not finite"),
        ([0.5], {}, "audio must be"),
    ]:
        with pytest.raises(anygpu.InvalidArgument, match=message):
            list(transcriber.transcribe(samples, **options))
