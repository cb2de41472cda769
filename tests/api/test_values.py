"""OrtValue's ways of sharing memory with other libraries."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import anygpu
from anygpu import OrtValue
from tests.support import assert_close, normal, open_session, single_node

X = normal(2, 3)


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">f4"), X.repeat(2, 1)[:, ::2]], ids=range(4))
def test_binding_by_a_values_address(provider, array):
    session, value = open_session(single_node("Neg", [X])[0], provider), OrtValue.ortvalue_from_numpy(array)
    assert (value.data_ptr() == array.ctypes.data) == (array is X)
    binding = session.io_binding()
    binding.bind_input("x0", "cpu", 0, np.float32, value.shape(), value.data_ptr())
    binding.bind_output("y0")
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), [-X])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, np.bool_])
def test_dlpack_shares_memory_in_both_directions(dtype):
    array = (X > 0).astype(dtype)
    for source in (array, array.__dlpack__(), onnxruntime.OrtValue.ortvalue_from_numpy(array)):
        value = OrtValue.from_dlpack(source)
        assert value.data_ptr() == array.ctypes.data
        assert_close(value.numpy(), array)
    back = np.from_dlpack(OrtValue.ortvalue_from_numpy(array))
    assert np.shares_memory(back, array)
    assert_close(back, array)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_dlpack_carries_the_types_that_numpy_lacks(dtype):
    ours = OrtValue.ortvalue_from_numpy(array := X.astype(dtype))
    theirs = onnxruntime.OrtValue.from_dlpack(ours)
    assert (theirs.data_type(), theirs.data_ptr()) == (ours.data_type(), array.ctypes.data)
    for source in (theirs, ours):
        back = OrtValue.from_dlpack(source).numpy()
        assert back.dtype == dtype and back.tobytes() == array.tobytes()


def test_a_used_capsule_is_refused():
    OrtValue.from_dlpack(capsule := X.__dlpack__())
    with pytest.raises(anygpu.InvalidArgument, match="still unused"):
        OrtValue.from_dlpack(capsule)


@pytest.mark.parametrize("use", [OrtValue.data_ptr, np.from_dlpack])
def test_a_value_on_the_gpu_shares_nothing(use):
    with pytest.raises(anygpu.InvalidArgument, match="WebGPU memory"):
        use(OrtValue.ortvalue_from_numpy(X, "webgpu"))


def test_reading_memory_as_another_type():
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    ours, theirs = (
        runtime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
        for runtime in (anygpu, onnxruntime)
    )
    for fact in ("data_type", "shape", "data_ptr", "tensor_size_in_bytes", "is_sparse_tensor", "is_tensor_sequence"):
        assert getattr(ours, fact)() == getattr(theirs, fact)()
    with pytest.raises(anygpu.InvalidArgument, match="uint16, which cannot be read as"):
        OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.FLOAT)


def test_copy_tensors_copies_all_or_none():
    sources = [OrtValue.ortvalue_from_numpy(X), OrtValue.ortvalue_from_numpy(-X, "webgpu")]
    targets = [OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32, device) for device in ("webgpu", "cpu")]
    with pytest.raises(anygpu.InvalidArgument, match="cannot hold"):
        anygpu.copy_tensors(sources, [targets[0], OrtValue.ortvalue_from_numpy(normal(5))])
    assert not targets[0].numpy().any()
    anygpu.copy_tensors(sources, targets)
    assert_close([target.numpy() for target in targets], [X, -X])
