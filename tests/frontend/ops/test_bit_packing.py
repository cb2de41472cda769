import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from anygpu.errors import InvalidArgument
from tests.quantized import codes
from tests.support import CPU, check, open_session, single_node


@pytest.mark.parametrize(
    ("shape", "axis", "word", "grouping"),
    [
        ((3, 11), -1, TensorProto.UINT8, {"bits": 3}),
        ((9, 2), 0, TensorProto.UINT32, {"bits": 7}),
        ((2, 13), 1, TensorProto.UINT8, {"radix": 3, "group_size": 5}),
        pytest.param((50,), 0, TensorProto.UINT32, {"radix": 5, "group_size": 27}, marks=pytest.mark.slow),
        ((2, 0), 1, TensorProto.UINT8, {"bits": 1}),
    ],
)
def test_pack_and_unpack(provider, shape, axis, word, grouping):
    x = codes(np.uint8, *shape) % (grouping.get("radix") or 2 ** grouping["bits"])
    model, feeds = single_node("Pack", [x], opset=29, axis=axis, output_type=word, **grouping)
    (packed,) = check(provider, model, feeds, ReferenceEvaluator(model).run(None, feeds))
    check(provider, *single_node("Unpack", [packed, np.int64(shape[axis])], opset=29, axis=axis, **grouping), [x])


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"bits": 4}, "3 codes take 2 words, not 1"),
        ({"bits": 9}, "bits is 9"),
        ({"bits": 2, "radix": 4}, "excludes"),
        ({"radix": 3}, "positive group_size"),
        ({"radix": 3, "group_size": 40}, "do not fit"),
    ],
)
def test_bad_attributes(attributes, message):
    model, feeds = single_node("Unpack", [codes(np.uint8, 1), np.int64(3)], opset=29, **attributes)
    with pytest.raises(InvalidArgument, match=message):
        open_session(model, CPU).run(None, feeds)
