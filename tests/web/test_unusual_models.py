"""Real models with control flow, sizes that depend on the data, or a cache, exported and run in the browser."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

from tests import builder_models, downloads
from tests.exports import SMOLLM2
from tests.models.test_speech import KOKORO_DECODER_INPUTS, KOKORO_DURATIONS, assert_matches, phonemes
from tests.models.test_transformers import QUESTION
from tests.samples import text_image
from tests.support import WEBGPU, ints, normal, open_session, relative_error

pytestmark = [pytest.mark.slow, pytest.mark.download]

QUICK = "--builds=software"


def from_python(path, *feeds):
    session = open_session(path, WEBGPU)
    return [session.run(None, feed) for feed in feeds]


def assert_as_in_python(site, path, *feeds):
    for actual, expected in zip(site.run(*feeds), from_python(path, *feeds), strict=True):
        assert_matches(actual, expected)


@pytest.mark.parametrize(("rate", "samples", "pinned"), [(16000, 576, True), (8000, 288, False)])
def test_silero_vad(export, site, rate, samples, pinned):
    shapes = f"--shape=input=1:2,{samples}", "--shape=state=2,1:2,128", "--shape=sr="
    export(downloads.silero(), *shapes[: 3 - pinned], *[f"--pin=sr={rate}"] * pinned, QUICK)
    hum, state = np.sin(np.arange(samples, dtype=np.float32) / 5), np.zeros((2, 2, 128), np.float32)
    for chunk in range(2):
        feeds = {"input": (hum + normal(2, samples, seed=chunk) / 4) / 3, "state": state}
        (expected,) = from_python(downloads.silero(), feeds | {"sr": np.array(rate)})
        assert_matches(actual := site.run(feeds if pinned else feeds | {"sr": np.array(rate)})[0], expected)
        state = actual[1]


def test_piper(export, site):
    export(downloads.piper(), "--dim=batch_size=1", "--dim=phonemes=1:256", QUICK)
    feeds = [{"input": phonemes(n), "input_lengths": ints(n), "scales": np.float32([0, 1, 0])} for n in (5, 9)]
    assert_as_in_python(site, downloads.piper(), *feeds)


SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"


def kokoro_showing_its_inside(path):
    model = onnx.load(downloads.kokoro())
    shown = KOKORO_DURATIONS, *KOKORO_DECODER_INPUTS, SPECTRUM
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in shown)
    onnx.save(model, path)


def kokoro_fed_its_spectrum(path):
    model = onnx.load(downloads.cached("kokoro-showing-its-inside.onnx", kokoro_showing_its_inside))
    for node in model.graph.node:
        node.input[:] = ["spectrum" if name == SPECTRUM else name for name in node.input]
    model.graph.input.append(onnx.helper.make_tensor_value_info("spectrum", onnx.TensorProto.FLOAT, [1, 22, "frames"]))
    onnx.save(model, path)


def test_kokoro(export, site):
    """The phases of its source's spectrum are those of rounding errors, so Python goes on from the page's."""
    path = downloads.cached("kokoro-showing-its-inside.onnx", kokoro_showing_its_inside)
    export(path, "--dim=sequence_length=3:510", QUICK)
    feeds = {"input_ids": phonemes(4), "style": normal(1, 256) / 10, "speed": np.float32([2])}
    *actual, spectrum = site.run(feeds)[0]
    path = downloads.cached("kokoro-fed-its-spectrum.onnx", kokoro_fed_its_spectrum)
    *expected, pythons = from_python(path, feeds | {"spectrum": spectrum})[0]
    assert_matches(actual, expected)
    # The magnitudes are of sines of a running sum of the pitch. Two CPU runtimes differ in them by 2e-3.
    assert relative_error(spectrum[:, :11], pythons[:, :11]) < 2e-2


def test_ppocr_detector_at_its_largest(export, site):
    export(downloads.ppocr("det"), "--shape=x=1,3,32:960:32,32:960:32", QUICK)
    assert_as_in_python(site, downloads.ppocr("det"), {"x": text_image(960, 960)})


def detector():
    """One box and three scores for each cell of a grid, with seeded weights."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20]>
        detector (float[1, 3, height, width] image) => (float[n, 4] kept, float[n] sureness, int64[n] labels) {
        a = Conv<strides = [4, 4], pads = [2, 2, 2, 2]>(image, first) b = Relu(a)
        c = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(b, second) d = Relu(c)
        e = Conv(d, head) f = Sigmoid(e)
        by_cell = Constant<value_ints = [1, 7, -1]>() cells = Reshape(f, by_cell)
        parts = Constant<value_ints = [4, 3]>() sides, scores = Split<axis = 1>(cells, parts)
        boxes = Transpose<perm = [0, 2, 1]>(sides)
        most = Constant<value_int = 20>() overlap = Constant<value_float = 0.45>() least = Constant<value_float = 0.6>()
        chosen = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap, least)
        zero = Constant<value_int = 0>() one = Constant<value_int = 1>() two = Constant<value_int = 2>()
        labels = Gather<axis = 1>(chosen, one) places = Gather<axis = 1>(chosen, two)
        all = Gather(boxes, zero) kept = Gather(all, places) sureness = GatherND(scores, chosen) }""")
    weights = {"first": normal(16, 3, 5, 5) / 6, "second": normal(32, 16, 3, 3) / 8, "head": normal(7, 32, 1, 1) / 4}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def test_a_detector_with_non_max_suppression(export, site):
    export(detector(), "--dim=height=32:640:32", "--dim=width=32:640:32")
    feeds = [{"image": normal(1, 3, *sides)} for sides in ((64, 96), (640, 640))]
    assert all(len(labels) > 3 for *_, labels in from_python(detector(), *feeds))
    assert_as_in_python(site, detector(), *feeds)


def test_whisper_with_a_merged_decoder(export, site):
    sizes = ["batch_size=1", "decoder_sequence_length=1:8", "past_decoder_sequence_length=0:447"]
    sizes += ["encoder_sequence_length / 2=1500", "encoder_sequence_length_out=0:1500:1500"]
    export(path := downloads.whisper_merged_decoder(), *(f"--dim={size}" for size in sizes), QUICK)
    session = open_session(path, WEBGPU)
    names = [each.name for each in session.get_inputs() if each.name.startswith("past")]
    first = {"input_ids": ints(50258, 50259, 50359, 50363)[None], "use_cache_branch": np.array([False])}
    first |= {"encoder_hidden_states": normal(1, 1500, 384)} | dict.fromkeys(names, np.zeros((1, 6, 0, 64), np.float32))
    logits, *cache = session.run(None, first)
    later = {"input_ids": logits[:, -1:].argmax(-1), "use_cache_branch": np.array([True])}
    assert_as_in_python(site, path, first, first | later | dict(zip(names, cache)))


def test_smollm2_in_four_bits(export, site):
    def feed(tokens, count):
        return {"input_ids": ints(*tokens[-count:])[None], "attention_mask": np.ones((1, len(tokens)), np.int64)}

    path = builder_models.hub_model(SMOLLM2, "int4-f16", "prune_lm_head=true") / "model.onnx"
    sizes = ["batch_size=1", "sequence_length=1:64", "past_sequence_length=0:511", "kv_cache_dim=64"]
    sizes += ["total_sequence_length=past_sequence_length+sequence_length"]
    export(path, *(f"--dim={size}" for size in sizes), QUICK)
    session = open_session(path, WEBGPU)
    past = {each.name: np.zeros((1, 3, 0, 64), np.float16) for each in session.get_inputs()[2:]}
    prompt = feed(QUESTION, len(QUESTION)) | past
    first, *cache = session.run(None, prompt)
    token = feed([*QUESTION, 49], 1) | dict(zip(past, cache))
    for (logits, *_), expected in zip(site.run(prompt, token), (first, session.run(None, token)[0]), strict=True):
        assert logits.argmax() == expected.argmax()
        assert relative_error(logits, expected) < 1e-2
