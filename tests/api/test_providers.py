"""Choosing providers as programs written for onnxruntime do."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pytest

import anygpu
from anygpu.providers import webgpu
from anygpu.providers.webgpu.runtime import adapters
from tests.support import CPU, WEBGPU, assert_close, normal, single_node

CUDA = "CUDAExecutionProvider"
MODEL, FEED = single_node("Neg", [normal(2, 3)])
Policy = anygpu.OrtExecutionProviderDevicePolicy


@pytest.fixture
def gpu(monkeypatch):
    """Whichever adapter there is passes for hardware."""
    choose = adapters.choose_adapter
    monkeypatch.setattr(
        adapters, "choose_adapter", lambda *given, hardware_only, **rest: choose(*given, hardware_only=False, **rest)
    )


@pytest.fixture
def no_adapter(monkeypatch):
    monkeypatch.setattr(adapters, "list_adapters", lambda *_, **__: [])


def opened(*arguments, **keywords):
    """The providers of a session that works, and the texts of its warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        session = anygpu.InferenceSession(MODEL, *arguments, **keywords)
        assert_close(session.run(None, FEED), [-FEED["x0"]])
    assert {warning.filename for warning in caught} <= {__file__}
    return session.get_providers(), [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    "providers",
    [
        [CUDA, CPU],
        [("TensorrtExecutionProvider", {"trt_fp16_enable": True}), (CUDA, {"device_id": "0"}), CPU],
        *([f"{maker}ExecutionProvider"] for maker in ("Dml", "CoreML", "ROCM", "MIGraphX", "QNN")),
        [("OpenVINOExecutionProvider", {"device_id": "GPU.0"})],
        [CUDA, WEBGPU, CPU],
    ],
    ids=str,
)
def test_another_makers_gpu_provider_means_ours_with_one_warning(gpu, providers):
    names, (warning,) = opened(providers=providers)
    assert names == [WEBGPU, CPU]
    assert (providers[0] if isinstance(providers[0], str) else providers[0][0]) in warning and WEBGPU in warning


def test_its_place_in_the_list_counts(gpu):
    assert opened(providers=[CPU, CUDA])[0] == [CPU, WEBGPU]


@pytest.mark.parametrize("providers", [[CUDA, CPU], [CUDA]], ids=str)
def test_without_a_gpu_it_is_skipped_with_one_warning(no_adapter, providers):
    names, (warning,) = opened(providers=providers)
    assert names == [CPU]
    assert f"running on the CPU: it has no {CUDA}, and no WebGPU adapter" in warning


def test_naming_webgpu_or_forbidding_the_cpu_stays_an_error_without_a_gpu(no_adapter):
    with pytest.raises(anygpu.EPFail, match="no WebGPU adapter"):
        opened(providers=[CUDA, WEBGPU, CPU])
    options = anygpu.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(anygpu.Fail, match=f"disable_cpu_ep_fallback is set, but it has no {CUDA}"):
        opened(options, [CUDA])


@pytest.mark.parametrize(
    ("unknown", "hint"),
    [("AzureExecutionProvider", ""), ("Dnnl", ""), ("WebGPUExecutionProvider", f" (did you mean {WEBGPU!r}?)")],
)
def test_an_unknown_provider_is_skipped(gpu, unknown, hint):
    expected = [f"anygpu skips the provider {unknown!r}, which it does not have{hint}"]
    assert opened(providers=[(unknown, {"its": "option"}), CPU]) == ([CPU], expected)
    assert opened(providers=[unknown]) == ([WEBGPU, CPU], expected)


def test_device_id_counts_each_gpu_once_from_the_best(monkeypatch):
    real, asked = webgpu.list_adapters()[0], []
    kinds = [("integrated", "D3D12"), ("discrete", "D3D12"), ("discrete", "Vulkan"), ("software", "D3D12")]
    listed = [replace(real, kind=kind, backend=backend) for kind, backend in kinds]

    def refuse(options, **_):
        asked.append(options)
        raise anygpu.EPFail("it is only listed")

    monkeypatch.setattr(webgpu, "list_adapters", lambda *_, **__: listed)
    monkeypatch.setattr(webgpu, "open_provider", refuse)
    opened(providers=[(CUDA, {"device_id": 1})])
    assert asked == [{"adapter": 0}]
    names, (warning,) = opened(providers=[(CUDA, {"device_id": 2}), CPU])
    assert names == [CPU] and "device_id is 2, and WebGPU has 2 GPUs" in warning


@pytest.mark.filterwarnings("ignore:anygpu has no")
def test_a_program_for_cuda_binds_values_and_pickles(gpu):
    session = pickle.loads(pickle.dumps(anygpu.InferenceSession(MODEL, providers=[CUDA, CPU])))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x0", anygpu.OrtValue.ortvalue_from_numpy(FEED["x0"], "cuda", 0))
    binding.bind_output("y0", "cuda")
    session.run_with_iobinding(binding)
    (y,) = binding.get_outputs()
    assert y.device_name() == "webgpu" and not isinstance(y.contents, np.ndarray)
    assert_close(y.numpy(), -FEED["x0"])
    with pytest.raises(anygpu.InvalidArgument, match="no address"):
        binding.bind_input("x0", "cuda", 0, np.float32, [2, 3], FEED["x0"].ctypes.data)


@pytest.mark.parametrize("name", [WEBGPU, CPU])
def test_choosing_among_the_devices_as_for_a_plug_in(name):
    anygpu.register_execution_provider_library("webgpu", "a library that is never opened")
    devices, options = anygpu.get_ep_devices(), anygpu.SessionOptions()
    assert not options.has_providers()
    options.add_provider_for_devices([device for device in devices if device.ep_name == name], {})
    assert options.has_providers()
    assert opened(options) == ([*dict.fromkeys([name, CPU])], [])
    assert opened(options, [CPU]) == ([CPU], [])
    described = {device.device.metadata["Description"] for device in devices[:-1]}
    assert described == {adapter.name for adapter in webgpu.list_adapters()}
    with pytest.raises(anygpu.InvalidArgument, match="all of one provider"):
        options.add_provider_for_devices(devices, {})


def test_a_provider_by_its_short_name():
    options = anygpu.SessionOptions()
    options.add_provider("WebGPU", {"preferredLayout": "NCHW"})
    assert anygpu.InferenceSession(MODEL, options).get_provider_options()[WEBGPU] == {"preferredLayout": "NCHW"}


@pytest.mark.parametrize(("policy", "names"), [(Policy.PREFER_CPU, [CPU]), (Policy.PREFER_GPU, [WEBGPU, CPU])])
def test_choosing_by_a_policy(gpu, policy, names):
    options = anygpu.SessionOptions()
    options.set_provider_selection_policy(policy)
    assert opened(options) == (names, [])


def test_keywords_that_onnxruntime_reads_pass_and_others_warn():
    assert opened(providers=[CPU], enable_fallback=0, read_config_from_model=1) == ([CPU], [])
    assert opened(providers=[CPU], verbose=False, provider=[WEBGPU])[1] == [
        "InferenceSession ignores the keyword 'verbose'",
        "InferenceSession ignores the keyword 'provider' (did you mean 'providers'?)",
    ]
