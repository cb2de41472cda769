"""Unmodified libraries give the same results under `anygpu exec` as on onnxruntime. They need the extra `test-slow`."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from tests import downloads
from tests.builder_models import builder_model
from tests.libraries.running import on_onnxruntime, on_webgpu
from tests.support import relative_error

pytestmark = [pytest.mark.slow, pytest.mark.download]

ROOT = Path(__file__).parents[2]


def test_rapidocr(tmp_path):
    lines = ["Any GPU will do", "Invoice 2048"]
    image = Image.new("RGB", (320, 160), "white")
    ImageDraw.Draw(image).text((20, 24), "\n".join(lines), "black", ImageFont.load_default(32), spacing=32)
    image.save(tmp_path / "text.png")
    expected = on_onnxruntime("read_text.py", tmp_path / "text.png")
    actual = on_webgpu("read_text.py", tmp_path / "text.png", sessions=3)
    assert actual["texts"] == expected["texts"] == lines
    assert actual["boxes"] == expected["boxes"]
    np.testing.assert_allclose(actual["scores"], expected["scores"], atol=1e-4)


def test_magika():
    files = [ROOT / "src/anygpu/api/session.py", ROOT / "pyproject.toml", ROOT / "package.json"]
    labels, scores = zip(*on_webgpu("identify.py", *files, sessions=1))
    expected_labels, expected_scores = zip(*on_onnxruntime("identify.py", *files))
    assert labels == expected_labels == ("python", "toml", "json")
    np.testing.assert_allclose(scores, expected_scores, atol=1e-4)


def test_piper_asking_for_cuda():
    downloads.piper(".json")
    expected = on_onnxruntime("speak.py", downloads.piper(), "cpu")
    actual = on_webgpu("speak.py", downloads.piper(), "cuda", sessions=1)
    assert [*map(len, actual)] == [*map(len, expected)]
    assert relative_error(np.concatenate(actual), np.concatenate(expected)) < 1e-3


def test_fastembed_and_its_workers():
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        downloads.hub_file("Xenova/all-MiniLM-L6-v2", file)
    folder = downloads.minilm().parents[1]
    assert relative_error(on_webgpu("embed.py", folder, sessions=3), on_onnxruntime("embed.py", folder)) < 1e-4


def test_onnxruntime_genai_finds_the_installed_native_code():
    folder = builder_model("llama")
    assert on_webgpu("decode.py", folder, sessions=0) == on_onnxruntime("decode.py", folder)
