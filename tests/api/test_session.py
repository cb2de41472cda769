"""The session's API, beside onnxruntime's wherever both have it."""

import json
import pickle
import queue
import warnings
from enum import EnumType
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import anygpu
from anygpu.providers import webgpu
from tests.support import CPU, WEBGPU, assert_close, normal, open_session, oracle, oracle_session, single_node

FEED = {"x": normal(2, 3, 4)}


def described_model():
    """`scale` is an initializer that a feed may override."""
    declare = helper.make_tensor_value_info
    graph = helper.make_graph(
        [helper.make_node("Mul", ["x", "scale"], ["y"], name="scaling"), helper.make_node("Shape", ["y"], ["size"])],
        "scaler",
        [declare("x", TensorProto.FLOAT, ["batch", None, 4]), declare("scale", TensorProto.FLOAT, [4])],
        [declare("y", TensorProto.FLOAT, ["batch", None, 4]), declare("size", TensorProto.INT64, [3])],
        [numpy_helper.from_array(normal(4), "scale")],
        doc_string="The graph's text",
    )
    fields = {"producer_name": "tests", "domain": "org.example", "model_version": 7, "doc_string": "The model's text"}
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10, **fields)
    helper.set_model_props(model, {"character": "a\nb"})
    return model


@pytest.fixture
def path(tmp_path):
    onnx.save(described_model(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def no_fallback(value="1"):
    options = anygpu.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", value)
    return options


@pytest.mark.parametrize("source", [str, Path, Path.read_bytes, onnx.load])
def test_every_kind_of_source_runs_and_pickles(provider, path, source):
    session = open_session(source(path), provider)
    copy = pickle.loads(pickle.dumps(session))
    assert (copy.get_providers(), copy.get_provider_options()) == ([provider], session.get_provider_options())
    for each in (session, copy):
        assert_close(each.run(None, FEED), oracle(path, FEED))


class Labelled(anygpu.InferenceSession):
    def __init__(self, path, label):
        super().__init__(path, providers=[CPU])
        self.label = label


def test_a_subclass_pickles_with_its_attributes_from_another_folder(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    session = Labelled(path.name, "faces")
    monkeypatch.chdir(path.parents[1])
    copy = pickle.loads(pickle.dumps(session))
    assert (type(copy), copy.label, Path(copy._model_path)) == (Labelled, "faces", path)
    assert (copy._providers, copy._provider_options) == ([CPU], {CPU: {}})


def test_the_default_is_webgpu_where_there_is_a_gpu(path):
    has_gpu = any(adapter.kind != "software" for adapter in webgpu.list_adapters())
    with warnings.catch_warnings(record=True, action="always") as caught:
        providers = anygpu.InferenceSession(path).get_providers()
    told = [warning for warning in caught if "running on the CPU" in str(warning.message)]
    assert (providers, len(told)) == (([WEBGPU, CPU], 0) if has_gpu else ([CPU], 1))
    assert (anygpu.get_available_providers()[0], anygpu.get_device()) == (WEBGPU, "GPU")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"preferedLayout": "NCHW"}, anygpu.InvalidArgument, "Did you mean 'preferredLayout'"),
        ({"preferredLayout": "CHWN"}, anygpu.InvalidArgument, "NHWC or NCHW"),
        ({"disableFastPaths": "fuson"}, anygpu.InvalidArgument, "Did you mean 'fusion'"),
        ({"adapter": 99}, anygpu.EPFail, "matches '99'; there are 0: "),
    ],
)
def test_bad_webgpu_options(path, options, error, message):
    with pytest.raises(error, match=message):
        open_session(path, WEBGPU, **options)


@pytest.mark.parametrize("method", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_signature_is_onnxruntimes(path, method):
    sessions = open_session(path, CPU), oracle_session(path)
    ours, theirs = ([(a.name, a.type, a.shape) for a in getattr(session, method)()] for session in sessions)
    assert ours == theirs != []


def test_metadata_is_onnxruntimes(path):
    ours, theirs = open_session(path, CPU).get_modelmeta(), oracle_session(path).get_modelmeta()
    assert vars(ours) == {name: getattr(theirs, name) for name in dir(theirs) if not name.startswith("_")}


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_onnxruntimes_attributes_and_defaults(kind):
    ours, theirs = getattr(anygpu, kind)(), getattr(onnxruntime, kind)()
    for name in dir(theirs):
        if not name.startswith("_") and not callable(value := getattr(theirs, name)):
            assert getattr(ours, name) == getattr(value, "value", value), name
    with pytest.raises(AttributeError):
        ours.enable_profilng = True


@pytest.mark.parametrize("kind", [name for name, kind in vars(anygpu).items() if isinstance(kind, EnumType)])
def test_enumerations_are_onnxruntimes(kind):
    theirs = {name: member.value for name, member in getattr(onnxruntime, kind).__members__.items()}
    assert dict(getattr(anygpu, kind).__members__) == theirs


def test_outputs_come_in_the_order_asked_and_initializers_can_be_fed(provider, path):
    feed = FEED | {"scale": normal(4, seed=1)}
    assert_close(open_session(path, provider).run(["size", "y"], feed), oracle_session(path).run(["size", "y"], feed))


def test_a_free_dimension_can_be_fixed(path):
    options = anygpu.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 5)
    session = anygpu.InferenceSession(path, options, [CPU])
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [5, None, 4]
    with pytest.raises(anygpu.capi.onnxruntime_pybind11_state.InvalidArgument, match=r"takes \[5, None, 4\]"):
        session.run(None, FEED)


def test_without_a_gpu_the_default_is_the_cpu_with_one_warning(path, monkeypatch):
    def no_gpu(options, *, hardware_only, cached):
        assert hardware_only
        raise anygpu.EPFail("no GPU was found")

    monkeypatch.setattr(webgpu, "open_provider", no_gpu)
    with pytest.warns(RuntimeWarning, match="running on the CPU: no GPU was found") as caught:
        session = anygpu.InferenceSession(path)
        session.run(None, FEED)
    assert [warning.filename for warning in caught] == [__file__]
    assert session.get_providers() == [CPU]
    with pytest.raises(anygpu.Fail, match="disable_cpu_ep_fallback is set, but no GPU"):
        anygpu.InferenceSession(path, no_fallback())


def test_naming_the_cpu_warns_of_nothing(path):
    with warnings.catch_warnings(action="error"):
        assert anygpu.InferenceSession(path, providers=[CPU]).get_providers() == [CPU]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"providers": CPU}, "providers is a list"),
        ({"providers": [CPU], "provider_options": [{}, {}]}, "differ in length"),
        ({"providers": [(CPU, {})], "provider_options": [{}]}, "a provider is a name"),
        ({"providers": [(CPU, {"threads": 1})]}, "no option 'threads'"),
        ({"providers": [CPU], "sess_options": no_fallback()}, "among the providers"),
        ({"sess_options": no_fallback("yes")}, "not 'yes'"),
    ],
)
def test_bad_arguments(path, arguments, message):
    with pytest.raises(anygpu.InvalidArgument, match=message):
        anygpu.InferenceSession(path, **arguments)


def test_webgpu_leaves_float64_to_the_cpu_only_if_it_may():
    model, feed = single_node("Sqrt", [np.array([2.0, 3.0])])
    session = open_session(model, WEBGPU, fallback=True)
    assert session.get_providers() == [WEBGPU, CPU]
    assert_close(session.run(None, feed), [np.sqrt(feed["x0"])])
    with pytest.raises(anygpu.Fail, match="Sqrt node 'tested' would run on the CPU"):
        open_session(model, WEBGPU).run(None, feed)


def test_set_providers_moves_to_webgpu_and_survives_an_error(path):
    session = anygpu.InferenceSession(path, providers=[CPU])
    expected = session.run(None, FEED)
    session.set_providers([WEBGPU], [{"preferredLayout": "NCHW"}])
    with pytest.raises(anygpu.InvalidArgument):
        session.set_providers([WEBGPU], [{"nothing": 1}])
    assert session.get_provider_options() == {WEBGPU: {"preferredLayout": "NCHW"}, CPU: {}}
    assert_close(session.run(None, FEED), expected)


def test_run_async_reports_results_and_errors_in_order(provider, path):
    session, calls = open_session(path, provider), queue.Queue()
    for label, feed in [("good", FEED), ("bad", {})]:
        session.run_async(None, feed, lambda *arguments: calls.put(arguments), label)
    outputs, *rest = calls.get(timeout=120)
    assert rest == ["good", ""]
    assert_close(outputs, oracle(path, FEED))
    assert calls.get(timeout=120) == ([], "bad", "InvalidArgument: the feed lacks the inputs ['x']")


def test_terminate_cancels_a_run(path):
    with pytest.raises(anygpu.Fail, match="terminate"):
        open_session(path, CPU).run(None, FEED, anygpu.RunOptions(terminate=True))


def test_a_closed_session_refuses_to_run(provider, path):
    with open_session(path, provider) as session:
        session.run(None, FEED)
    with pytest.raises(anygpu.Fail, match="closed"):
        session.run(None, FEED)


def test_profile_is_a_chrome_trace(provider, path, tmp_path):
    options = anygpu.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
    session = anygpu.InferenceSession(path, options, [provider])
    for _ in range(2):
        session.run(None, FEED)
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [event["name"] for event in events].count("model_run") == 2
    assert sum("Mul node 'scaling'" in event["args"].get("nodes", ()) for event in events) == 2
    assert all(event["ph"] == "X" and event["ts"] >= 0 and event["dur"] >= 0 for event in events)
    assert session.end_profiling() == ""


def _leaving_open(declared, body, *, clears=None):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> g (float[N, 2] x) => ({declared} y) {body}'
    )
    output = model.graph.output[0]
    if clears:
        (output if clears == "type" else output.type.tensor_type).ClearField(clears)
    return model


@pytest.mark.parametrize(
    "model",
    [
        _leaving_open("float", "{ y = Relu(x) }", clears="shape"),
        _leaving_open("float", "{ y = Shape(x) }", clears="type"),
        _leaving_open("float", "{ y = SequenceConstruct(x, x) }", clears="type"),
        _leaving_open("int64", "{ y = NonZero(x) }", clears="shape"),
        _leaving_open("float[?, ?]", "{ y = Transpose(x) }"),
        _leaving_open("float[rows, columns]", "{ y = Concat<axis = 1>(x, x) }"),
        single_node("MatMul", [normal(3, 64), normal(64, 500)], constant=[1])[0],
    ],
    ids=["no shape", "no type", "a sequence", "by data", "no sizes", "invented names", "a large weight"],
)
def test_open_outputs_are_inferred_as_in_onnxruntime(model):
    sessions = open_session(model, CPU), oracle_session(model)
    ours, theirs = ([(a.name, a.type, a.shape) for a in session.get_outputs()] for session in sessions)
    assert ours == theirs


def test_the_cache_keeps_what_was_inferred(cache, monkeypatch):
    model, feed = single_node("Relu", [normal(3, 2)])
    session = open_session(model, CPU)
    session.run(None, feed)
    session.compiled_model.flush()
    monkeypatch.delattr(onnx.shape_inference, "infer_shapes")
    assert open_session(model, CPU).get_outputs() == [anygpu.NodeArg("y0", "tensor(float)", [3, 2])]


def test_set_seed_makes_later_sessions_draw_alike(provider, process_defaults):
    def draws():
        session = open_session(single_node("RandomNormal", [], shape=[50])[0], provider)
        return [session.run(None, {})[0].tolist() for _ in range(2)]

    assert draws() != draws()
    anygpu.set_seed(-7)
    first = draws()
    assert first == draws() and first[0] != first[1]
    anygpu.set_seed(8)
    assert first != draws()
