"""The sample that `anygpu export` stores for its demo."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

from benchmarks import llama
from tests.support import ints, make_model, node, normal, single_node

LLAMA = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "vocab_size": 50,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 64,
    "rope_theta": 100.0,
    "rms_norm_eps": 1e-5,
}


@pytest.fixture
def sample(cli, tmp_path):
    """Gives its inputs, and what it says of each output."""

    def export(model, *arguments):
        onnx.save(model, tmp_path / "m.onnx")
        cli("export", tmp_path / "m.onnx", tmp_path / "out", "--builds", "software", *arguments)
        index, data = json.loads((tmp_path / "out/sample.json").read_text()), (tmp_path / "out/sample.bin").read_bytes()
        inputs = {
            x["name"]: np.frombuffer(data[x["start"] : x["end"]], x["type"]).reshape(x["dims"]) for x in index["inputs"]
        }
        return inputs, {y["name"]: y for y in index["outputs"]}

    return export


def test_indices_cover_their_tables(sample):
    nodes = [
        node("Cast", ["tokens"], ["narrow"], to=onnx.TensorProto.INT32),
        node("Gather", ["words", "narrow"], ["a"]),
        node("Gather", ["segments", "kinds"], ["b"]),
        node("Gather", ["places", "position_ids"], ["c"]),
        node("Sum", ["a", "b", "c"], ["y"]),
    ]
    feeds = dict.fromkeys(["tokens", "kinds", "position_ids", "attention_mask"], np.zeros((1, 40), np.int64))
    tables = {"words": normal(1000, 2), "segments": normal(2, 2), "places": normal(64, 2)}
    inputs, _ = sample(make_model(nodes, feeds, constants=tables))
    assert set(inputs["tokens"][0] // 250) == {0, 1, 2, 3} and set(inputs["kinds"][0]) == {0, 1}
    assert inputs["position_ids"].tolist() == [list(range(40))] and inputs["attention_mask"].all()


def test_rejected_guesses_give_way_to_plainer_ones(sample):
    inputs, _ = sample(single_node("TopK", [normal(4, 3), ints(2)], outputs=2)[0])
    assert inputs["x1"].tolist() == [1]


@pytest.mark.slow
@pytest.mark.parametrize(("past", "total"), [("0:36", 9), ("64", 3)], ids=["growing", "fixed"])
def test_a_decoder_gets_lengths_that_agree(sample, past, total):
    model = llama.build(LLAMA, lambda _, shape: normal(*shape), lambda _, shape: llama.quantize(normal(*shape) / 10))
    inputs, outputs = sample(model, "--dim", "batch=1", "--dim", "new=1:9", "--dim", f"past_length={past}")
    assert (inputs["seqlens_k"].tolist(), inputs["total_sequence_length"].tolist()) == ([total - 1], [total])
    assert len(set(inputs["input_ids"][0])) == 3 and not outputs["logits"]["unchecked"]


def test_an_output_that_magnifies_rounding_is_not_compared(sample):
    nodes = [node("Mul", ["x", "large"], ["angles"]), node("Sin", ["angles"], ["wild"]), node("Sin", ["x"], ["tame"])]
    _, outputs = sample(make_model(nodes, {"x": normal(100)}, ["wild", "tame"], {"large": np.float32(1e7)}))
    assert "rounding" in outputs["wild"]["unchecked"]
    assert (outputs["tame"]["unchecked"], outputs["tame"]["tolerance"]) == ("", 1e-3)


def test_a_picture_is_fitted_to_the_ranges(sample, tmp_path):
    Image.new("RGB", (1000, 520), "red").save(tmp_path / "photo.png")
    model = single_node("Neg", [normal(1, 3, 2, 2)], dynamic=True)[0]
    inputs, _ = sample(model, "--shape", "x0=1:4,3,32:128:32,32:128:32", "--input", f"x0={tmp_path}/photo.png")
    assert inputs["x0"].shape == (1, 3, 64, 128) and inputs["x0"].mean((0, 2, 3)).tolist() == [1, 0, 0]
