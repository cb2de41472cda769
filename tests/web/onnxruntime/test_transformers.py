"""Transformers.js as it is published, once with onnxruntime-web and once with only the alias added."""

import json
import shutil

import numpy as np
import onnx
import pytest

from tests.builder_models import hub_model
from tests.downloads import cached, hub_file
from tests.exports import SMOLLM2
from tests.web.onnxruntime.project import HERE, Page, bundle, npm_package

pytestmark = [pytest.mark.slow, pytest.mark.download]

_DESCRIPTIONS = ["config.json", "tokenizer.json", "tokenizer_config.json"]


def smollm(path):
    """As the hub's exports are: in one file, with a plain embedding, and with the heads' size stated."""
    model = onnx.load(hub_model(SMOLLM2, "int4", "shared_embeddings=false") / "model.onnx")
    for value in (*model.graph.input[2:], *model.graph.output[1:]):
        value.type.tensor_type.shape.dim[3].dim_value = 64
    onnx.save(model, path)


@pytest.fixture(scope="module")
def pages(browser, project):
    """With onnxruntime-web, and with anygpu."""
    packages = npm_package("@huggingface/transformers@4.3.2")
    files = {
        f"minilm/{name}": hub_file("Xenova/all-MiniLM-L6-v2", name) for name in [*_DESCRIPTIONS, "onnx/model.onnx"]
    }
    files |= {f"smollm/{name}": hub_file(SMOLLM2, name) for name in [*_DESCRIPTIONS, "generation_config.json"]}
    files["smollm/onnx/model_q4.onnx"] = cached("builder-smollm2-for-transformers-js.onnx", smollm)
    peer, own = project / "peer", project / "own"
    bundle(project, HERE / "transformers.js", own, packages=[packages])
    bundle(project, HERE / "transformers.js", peer, packages=[packages], alias={})
    (peer / "ort").mkdir()
    for path in packages.glob("onnxruntime-web/dist/ort-wasm-simd-threaded.asyncify.*"):
        shutil.copy(path, peer / "ort")
    for site in (peer, own):
        for name, path in files.items():
            (site / "models" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, site / "models" / name)
    with Page(browser, peer) as first, Page(browser, own) as second:
        yield first, second


def call(page, function, *arguments):
    page.visit()
    return page.page.evaluate(f"async () => (await import('./transformers.js')).{function}(...{json.dumps(arguments)})")


def test_embeds_text_also_on_a_second_visit_without_compiler_or_weights(pages):
    peer, own = pages
    texts = ["A page runs the model on the visitor's own GPU.", "Short."]
    expected = call(peer, "embed", texts, {"dtype": "fp32"})
    np.testing.assert_allclose(call(own, "embed", texts, {"dtype": "fp32"}), expected, atol=1e-5)
    assert any("anygpu-compiler" in path for _, path in own.requests)
    np.testing.assert_allclose(call(own, "embed", texts, {"dtype": "fp32", "device": "webgpu"}), expected, atol=1e-5)
    assert not [path for _, path in own.requests if "anygpu-compiler" in path or path.endswith(".onnx")]


def test_generates_text(pages):
    peer, own = pages
    question = "What is the capital of France?"
    # Sampling among the one best token makes Transformers.js open a small session of its own.
    ways = {"max_new_tokens": 8, "do_sample": False}, {"max_new_tokens": 2, "do_sample": True, "top_k": 1}
    expected = call(peer, "answer", question, {"dtype": "q4"}, *ways)
    assert "Paris" in expected[0]
    assert call(own, "answer", question, {"dtype": "q4", "device": "webgpu"}, *ways) == expected
    assert not [text for text in own.warnings if "anygpu" in text]
