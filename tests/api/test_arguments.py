"""Every argument of every public function, against a table of wrong values."""

import inspect
import pickle
import re
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import anygpu
from anygpu import InferenceSession, OrtValue, RunOptions, SessionOptions, backend
from anygpu.providers.webgpu.options import NAMES as WEBGPU_OPTION_NAMES
from tests.support import CPU, WEBGPU, WEBGPU_OPTIONS, assert_close, make_model, node, normal

WEBNN = "WebNNExecutionProvider"
X = normal(2, 3)
NODE = node("Neg", ["input"], ["output"])
MODEL, FEED = make_model([NODE], {"input": X}, dynamic={"input": [0]}), {"input": X}
SCRATCH = np.zeros(64, np.float32)

# Each is wrong for most arguments. Where one is right, the call may succeed.
SLIPS = [
    *(None, True, -1, 2.5, float("nan"), 1 << 70, 1j, "", "wrong", "\0", b"wrong", Path("wrong"), float, print),
    *([], [None], [-1], [2.5], ["wrong"], [[1]], [{}], [("wrong",)], [(1, 2)], [(CPU, 1)], [1 << 70], [1] * 99),
    *({}, {"wrong": 1}, {1: 1}, {"input": object()}, {"input": {}}, {None}, (CPU, {}), range(2), SessionOptions),
    *(np.array(1.5), np.array([1, 2]), np.array(["a"]), np.zeros(2, "M8[s]"), np.zeros(2, "i4,i4"), np.dtype("M8[s]")),
    *({"input": [size, 3]} for size in (None, (), (1, 2.5), (2, 1), "2", 1 << 70)),
    *(SessionOptions(), RunOptions(), anygpu.NodeArg("output", "", []), [anygpu.NodeArg("output", "", [])]),
]


def session():
    return InferenceSession(MODEL, providers=[CPU])


def value():
    return OrtValue.ortvalue_from_numpy(X.copy())


PROVIDERS = {"providers": [CPU], "provider_options": [{}]}
RUN = {"output_names": ["output"], "run_options": None}
DEVICE = {"device_type": "cpu", "device_id": 0}
TENSOR = {"shape": [2, 3], "element_type": np.float32, **DEVICE}
VENDOR = {"vendor_id": -1}
ENTRY = {"key": "some.key", "value": "1"}
CPU_DEVICE = anygpu.OrtEpDevice(CPU, anygpu.OrtHardwareDevice(anygpu.OrtHardwareDeviceType.CPU))
# By its owner, each function with arguments that are right.
CALLS = {
    (lambda: anygpu): {
        "InferenceSession": {"path_or_bytes": MODEL, "sess_options": None, **PROVIDERS, "disabled_optimizers": []},
        "IOBinding": {"session": session()},
        "OrtValue": {"data": X},
        "install_as_onnxruntime": {"provider": CPU, "provider_options": {}},
        "set_default_logger_severity": {"severity": 3},
        "set_default_logger_verbosity": {"verbosity": 0},
        "set_default_logger_callback": {"callback": None, "severity": 2},
        "set_seed": {"seed": 1},
        "set_global_thread_pool_sizes": {"intra_op_num_threads": 1, "inter_op_num_threads": 1},
        "register_execution_provider_library": {"registration_name": "webgpu", "library_path": "library.so"},
        "unregister_execution_provider_library": {"registration_name": "webgpu"},
        "copy_tensors": {"src": [value()], "dst": [value()], "stream": None},
        "preload_dlls": {"cuda": True, "cudnn": True, "msvc": True, "directory": None},
    },
    session: {
        "run": {"input_feed": FEED, **RUN},
        "run_with_ort_values": {"input_dict_ort_values": {"input": value()}, **RUN},
        "run_async": {"input_feed": FEED, "callback": lambda *_: None, **RUN},
        "run_with_iobinding": {"iobinding": None, "run_options": None},
        "prepare": {"dimensions": {}, "shapes": {"input": [2, 3]}, "output_names": ["output"]},
        "explain": {"input_feed": FEED},
        "set_providers": PROVIDERS,
        "create_ortvalue_from_shape_and_type": TENSOR | VENDOR,
        "release_captured_graph": {"graph_annotation_id": 0},
    },
    (lambda: session().io_binding()): {
        "bind_cpu_input": {"name": "input", "arr_on_cpu": X},
        "bind_ortvalue_input": {"name": "input", "ortvalue": value()},
        "bind_input": {"name": "input", **TENSOR, "buffer_ptr": X.ctypes.data},
        "bind_output": {"name": "output", **TENSOR, "buffer_ptr": SCRATCH.ctypes.data},
        "bind_ortvalue_output": {"name": "output", "ortvalue": value()},
    },
    value: {
        "ortvalue_from_numpy": {"numpy_obj": X, **DEVICE, **VENDOR},
        "ortvalue_from_numpy_with_onnx_type": {"data": X, "onnx_element_type": 6},
        "ortvalue_from_shape_and_type": TENSOR | VENDOR,
        "from_dlpack": {"data": X},
        "update_inplace": {"data": X},
    },
    SessionOptions: {
        "add_session_config_entry": ENTRY,
        "add_free_dimension_override_by_name": {"name": "batch", "size": 1},
        "add_initializer": {"name": "weight", "ortvalue": value()},
        "add_external_initializers": {"names": ["weight"], "ortvalues": [value()]},
        "add_external_initializers_from_files_in_memory": {"names": ["data"], "buffers": [b"1234"], "lengths": [4]},
        "add_provider": {"provider_name": CPU, "provider_options": {}},
        "add_provider_for_devices": {"ep_devices": [CPU_DEVICE], "provider_options": {}},
        "set_provider_selection_policy": {"policy": anygpu.OrtExecutionProviderDevicePolicy.PREFER_GPU},
    },
    RunOptions: {"add_run_config_entry": ENTRY},
    (lambda: backend): {
        "supports_device": {"device": "CPU"},
        "is_compatible": {"model": MODEL, "device": "CPU"},
        "prepare": {"model": MODEL, "device": "CPU", **PROVIDERS},
        "run_model": {"model": MODEL, "inputs": [X], "device": "CPU", **PROVIDERS},
        "run_node": {"node": NODE, "inputs": [X], "device": "CPU", "opset_version": 20, **PROVIDERS},
    },
}
# What a message calls an argument, where that is not its name.
CALLED = {"input_feed": "feed", "input_dict_ort_values": "feed", "arr_on_cpu": "input 'input'", "inputs": "input"}


def call(owner, name, arguments):
    function = getattr(owner := owner(), name)
    if name == "run_with_iobinding" and arguments["iobinding"] is None:
        arguments = arguments | {"iobinding": (binding := owner.io_binding())}
        binding.bind_cpu_input("input", X)
        binding.bind_output("output")
    arguments = arguments | ({"user_data": None} if name == "run_async" else {})
    parameters = inspect.signature(function).parameters.values()
    first = [arguments.pop(each.name) for each in parameters if each.kind == each.POSITIONAL_ONLY]
    return function(*first, **arguments)


def assert_refuses_clearly(attempt, name):
    with pytest.raises(anygpu.AnyGpuError, match=re.escape(name)):
        attempt(object())
    raw = []
    for slip in SLIPS:
        try:
            attempt(slip)
        except anygpu.AnyGpuError:
            pass
        except Exception as error:
            raw.append(f"{slip!r}: {error!r}")
    assert not raw


@pytest.fixture(autouse=True)
def no_lasting_redirection(monkeypatch, process_defaults):
    monkeypatch.delitem(sys.modules, "onnxruntime")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setenv("ANYGPU_REDIRECTION", "{}")


@pytest.mark.filterwarnings("ignore:anygpu (is running on the CPU|skips|has found no GPU)")
@pytest.mark.parametrize(
    ("owner", "name", "argument"),
    [
        pytest.param(owner, name, argument, id=f"{name}-{argument}")
        for owner, functions in CALLS.items()
        for name, arguments in functions.items()
        for argument in arguments
    ],
)
def test_a_slip_in_an_argument(owner, name, argument):
    right = CALLS[owner][name]
    call(owner, name, right)
    assert_refuses_clearly(lambda slip: call(owner, name, right | {argument: slip}), CALLED.get(argument, argument))


def test_the_table_has_every_public_function_that_takes_arguments():
    listed = {name for functions in CALLS.values() for name in functions}
    owners = [anygpu, backend, InferenceSession, anygpu.IOBinding, OrtValue, SessionOptions, RunOptions]
    public = {
        name
        for owner in owners
        for name in getattr(owner, "__all__", dir(owner))
        if not name.startswith("_") and inspect.isroutine(member := getattr(owner, name))
        if inspect.signature(member).parameters.keys() - {"self"}
    }
    assert public - listed == {"get_session_config_entry", "get_run_config_entry", "register_custom_ops_library"}


@pytest.mark.parametrize("getter", [SessionOptions().get_session_config_entry, RunOptions().get_run_config_entry])
def test_a_slip_in_a_key(getter):
    assert_refuses_clearly(getter, "key")


@pytest.mark.filterwarnings("ignore:anygpu writes no")
@pytest.mark.parametrize(
    ("kind", "name"), [(kind, each.name) for kind in (SessionOptions, RunOptions) for each in fields(kind) if each.init]
)
def test_a_slip_in_an_attribute(kind, name, tmp_path, monkeypatch):
    def attempt(slip):
        options = kind(enable_profiling=True) if name == "profile_file_prefix" else kind()
        setattr(options, name, slip)
        opened = InferenceSession(MODEL, options if kind is SessionOptions else None, [CPU])
        opened.run(None, FEED, options if kind is RunOptions else None)
        opened.end_profiling()

    monkeypatch.chdir(tmp_path)
    assert_refuses_clearly(attempt, name)


@pytest.mark.parametrize(
    "key",
    [
        "session.disable_cpu_ep_fallback",
        "session.model_external_initializers_file_folder_path",
        "anygpu.map_external_data",
    ],
)
def test_a_slip_in_a_config_entry(key):
    def attempt(slip):
        options = SessionOptions()
        options.add_session_config_entry(key, slip)
        InferenceSession(MODEL, options, [CPU])

    assert_refuses_clearly(attempt, key)


@pytest.mark.parametrize(
    ("provider", "name"),
    [(WEBGPU, name) for name in WEBGPU_OPTION_NAMES]
    + [(WEBNN, name) for name in ("accelerated", "deviceType", "powerPreference", "preferredLayout", "browser")],
)
def test_a_slip_in_a_provider_option(provider, name, monkeypatch):
    monkeypatch.setenv("ANYGPU_BROWSER", "no-such-browser")
    usual = WEBGPU_OPTIONS if provider == WEBGPU else {}
    assert_refuses_clearly(lambda slip: InferenceSession(MODEL, None, [(provider, usual | {name: slip})]), name)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: session().run("output", FEED), "output_names must be a list of names, not 'output'"),
        (lambda: session().run(FEED, None), "the feed is a dict"),
        (lambda: InferenceSession(MODEL, providers={CPU: {"a": 1}}), "providers must be a list"),
        (lambda: InferenceSession(MODEL, onnxruntime.SessionOptions()), "must be anygpu's SessionOptions"),
        (lambda: RunOptions(terminate="no"), "terminate must be True or False"),
        (lambda: setattr(SessionOptions(), "enable_profilng", True), "Did you mean 'enable_profiling'"),
        (lambda: SessionOptions().add_free_dimension_override_by_name("n", 2.5), "whole number"),
        (lambda: OrtValue.ortvalue_from_shape_and_type([2], None), "element_type must be"),
        (lambda: OrtValue.ortvalue_from_shape_and_type(["batch", 2], 1), "each size in shape .* not 'batch'"),
        (lambda: backend.prepare(MODEL, provider=[CPU]), "Did you mean 'providers'"),
        (lambda: backend.run_node(NODE, [X, X]), "an array for each of"),
    ],
)
def test_slips_that_could_pass_for_something_else(slip, message):
    with pytest.raises(anygpu.InvalidArgument, match=message):
        slip()


def test_a_value_that_is_no_tensor_says_so():
    opened = InferenceSession(make_model([node("SplitToSequence", ["input"], ["rows"])], FEED), providers=[CPU])
    (rows,) = opened.run_with_ort_values(None, {"input": value()})
    assert (rows.is_tensor(), rows.has_value()) == (False, True)
    binding = opened.io_binding()
    for use in (rows.shape, rows.data_type, lambda: binding.bind_ortvalue_input("input", rows)):
        with pytest.raises(anygpu.InvalidArgument, match="not a tensor"):
            use()


def test_a_provider_option_may_be_an_iterator():
    options = WEBGPU_OPTIONS | {"forceCpuNodeNames": iter(["output"])}
    assert InferenceSession(MODEL, providers=[(WEBGPU, options)]).explain(FEED).count("dispatch") == 0


def test_loose_but_clear_arguments_work():
    options = SessionOptions(intra_op_num_threads=4 / 2, enable_mem_pattern=0, logid=None)
    options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    opened = InferenceSession(MODEL, pickle.loads(pickle.dumps(options)), (name for name in [CPU]), None)
    for names in ([], ("output",), {"output"}, iter(["output"]), np.array(["output"])):
        assert_close(opened.run(names, FEED, onnxruntime.RunOptions()), [-X])
    for element_type in (np.int64(1), "float32", ">f4"):
        assert OrtValue.ortvalue_from_shape_and_type(np.array([2, 3]), element_type).numpy().dtype == np.float32


def test_a_released_memoryview():
    with memoryview(b"model") as released:
        pass
    with pytest.raises(anygpu.InvalidArgument, match=r"path_or_bytes.*released"):
        anygpu.InferenceSession(released)
