"""The scripts in examples/, run as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import downloads
from tests.support import ints, oracle

pytestmark = [pytest.mark.slow, pytest.mark.download]
ROOT = Path(__file__).parents[1]


def run_example(name, *arguments, typed=""):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, input=typed, capture_output=True, encoding="utf-8", env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_chat_answers_and_remembers(provider):
    typed = "What is the capital of France?\nWhich country did I ask about?\n"
    first, second = run_example("chat.py", "--provider", provider, "--max-tokens", "12", typed=typed).splitlines()
    assert "Paris" in first
    assert "France" in second


def test_transcribe_understands_synthetic_speech(provider, tmp_path):
    import soundfile

    voice = json.loads(downloads.piper(".json").read_text(encoding="utf-8"))
    phonemes = "^" + "_".join("_ðə wˈɛðɚ ɪz nˈaɪs tədˈeɪ.") + "_$"  # noqa: RUF001
    ids = ints(*(voice["phoneme_id_map"][phoneme][0] for phoneme in phonemes))
    feeds = {"input": ids[None], "input_lengths": ints(len(ids)), "scales": np.float32([0, 1, 0])}
    soundfile.write(tmp_path / "speech.wav", oracle(downloads.piper(), feeds)[0].ravel(), voice["audio"]["sample_rate"])
    assert (
        "the weather is nice today"
        in run_example("transcribe.py", tmp_path / "speech.wav", "--provider", provider).lower()
    )
