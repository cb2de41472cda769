"""What only the CPU runs goes there by itself, and is an error where the session forbids it."""

from io import BytesIO

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from PIL import Image

import anygpu
from tests.support import (
    CPU,
    WEBGPU,
    assert_close,
    check,
    ints,
    make_model,
    node,
    normal,
    open_session,
    oracle,
    single_node,
)

ML = "ai.onnx.ml"
WORDS = np.array([["to be", "or"], ["not", "é"]], object)
CATEGORIES = {"cats_int64s": [4, 7], "cats_strings": ["or", "é"]}

CASES = {
    "string concat": ([node("StringConcat", ["x", "x"], ["y"])], WORDS),
    "string split": ([node("StringSplit", ["x"], ["y", "n"])], WORDS),
    "regex": ([node("RegexFullMatch", ["x"], ["m"], pattern=".o.*"), node("Not", ["m"], ["y"])], WORDS),
    "string movement": ([node("Transpose", ["x"], ["t"]), node("Concat", ["t", "x"], ["y"], axis=0)], WORDS),
    "string equality": ([node("Transpose", ["x"], ["t"]), node("Equal", ["t", "x"], ["y"])], WORDS),
    "strings to categories": ([node("CategoryMapper", ["x"], ["y"], domain=ML, **CATEGORIES)], WORDS),
    "categories to strings": ([node("CategoryMapper", ["x"], ["y"], domain=ML, **CATEGORIES)], ints(7, 5, 4)),
    "float64 between float32": (
        [
            node("Relu", ["x"], ["a"]),
            node("Cast", ["a"], ["b"], to=TensorProto.DOUBLE),
            node("Mul", ["b", "b"], ["c"]),
            node("Cast", ["c"], ["d"], to=TensorProto.FLOAT),
            node("Add", ["d", "a"], ["y"]),
        ],
        normal(5),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_runs_on_the_cpu_by_itself(provider, case):
    nodes, x = CASES[case]
    model = make_model(nodes, {"x": x}, dynamic=True)
    session = open_session(model, provider, fallback=True)
    for feed in (x, x[::-1]):
        assert_close(session.run(None, {"x": feed}), oracle(model, {"x": np.ascontiguousarray(feed)}))


@pytest.mark.parametrize("case", CASES)
def test_is_an_error_on_webgpu_without_fallback(case):
    nodes, x = CASES[case]
    with pytest.raises(anygpu.Fail, match=r"node '\w+' would run on the CPU .*disable_cpu_ep_fallback"):
        open_session(make_model(nodes, {"x": x}), WEBGPU).run(None, {"x": x})


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.int4, np.float64, np.complex64])
def test_types_that_the_gpu_lacks(provider, dtype):
    feeds = {"x": np.arange(6).reshape(2, 3).astype(dtype)}
    session = open_session(make_model([node("Transpose", ["x"], ["y"])], feeds), provider, fallback=True)
    assert_close(session.run(None, feeds), [feeds["x"].T])


@pytest.mark.parametrize("labels", [{"classlabels_strings": ["no", "yes"]}, {"classlabels_int64s": [3, 8]}])
def test_a_classifier_with_zipmap_gives_a_list_of_dicts(provider, labels):
    own = {name.replace("int64s", "ints"): values for name, values in labels.items()}
    weights = {"coefficients": [1.0, -2.0, 0.5, 3.0], "intercepts": [0.1, 0.2], "post_transform": "SOFTMAX"}
    nodes = [
        node("LinearClassifier", ["x"], ["label", "scores"], domain=ML, **weights, **own),
        node("ZipMap", ["scores"], ["maps"], domain=ML, **labels),
    ]
    feeds = {"x": normal(3, 2)}
    model = make_model(nodes, feeds, ["label"], dynamic=True)
    key = TensorProto.STRING if "classlabels_strings" in labels else TensorProto.INT64
    scores = helper.make_map_type_proto(key, helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    model.graph.output.append(helper.make_value_info("maps", helper.make_sequence_type_proto(scores)))
    (label, maps), (expected_label, expected_maps) = (
        open_session(model, provider, fallback=True).run(None, feeds),
        oracle(model, feeds),
    )
    assert_close(label, expected_label)
    assert maps == [pytest.approx(expected, rel=1e-5) for expected in expected_maps]


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("DictVectorizer", {"int64_vocabulary": [5, 0, 2]}),
        ("CastMap", {}),
        ("CastMap", {"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 4}),
        ("CastMap", {"cast_to": "TO_STRING", "map_form": "SPARSE", "max_map": 3}),
    ],
)
def test_a_map_as_input(provider, operator, attributes):
    model = make_model([node(operator, ["x"], ["y"], domain=ML, **attributes)], {})
    entries = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    model.graph.input.append(helper.make_value_info("x", entries))
    session, feeds = open_session(model, provider, fallback=True), {"x": {2: 1.5, 0: -3.0}}
    assert_close(session.run(None, feeds), oracle(model, feeds))
    with pytest.raises(anygpu.InvalidArgument, match="feed it a dict"):
        session.run(None, {"x": {"2": 1.5}})


@pytest.mark.parametrize("pixel_format", ["RGB", "BGR", "Grayscale"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_an_image_has_the_channels_that_the_node_asks_for(mode, pixel_format):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 5, 3), np.uint8)).convert(mode)
    image.save(file := BytesIO(), "PNG")
    colours, grey = np.array(image.convert("RGB")), np.array(image.convert("L"))[..., None]
    expected = {"RGB": colours, "BGR": colours[..., ::-1], "Grayscale": grey}[pixel_format]
    model, feeds = single_node("ImageDecoder", [np.frombuffer(file.getvalue(), np.uint8)], pixel_format=pixel_format)
    check(CPU, model, feeds, [expected])
    with pytest.raises(anygpu.InvalidArgument, match="not an image"):
        open_session(model, CPU).run(None, {"x0": feeds["x0"][::-1]})
