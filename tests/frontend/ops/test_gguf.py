import re

import numpy as np
import onnx.defs
import pytest
from onnx.reference import ReferenceEvaluator

from anygpu.errors import InvalidArgument
from tests.quantized import codes
from tests.support import CPU, check, open_session, single_node

FORMATS = re.findall(r"\| (gguf:\w+) \| \w+ \| (\d+) \| (\d+) \|", onnx.defs.get_schema("DequantizePacked").doc)


def test_the_specification_lists_the_formats():
    assert len(FORMATS) == 27


@pytest.mark.parametrize(("name", "values", "size"), FORMATS)
def test_formats(provider, name, values, size):
    def decoding(blocks):
        return single_node(
            "DequantizePacked", [blocks.reshape(-1)], opset=29, format=name, shape=[len(blocks), int(values)]
        )

    blocks = codes(np.uint8, 16, int(size))
    model, feeds = decoding(blocks)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feeds)
    # Random bytes give some scales that are infinite, NaN or denormal, which GPUs need not keep.
    largest = np.abs(expected).max(axis=1)
    usable = (largest > 1e-30) & (largest < 1e30)
    assert usable.sum() >= 8
    (actual,) = check(provider, *decoding(blocks[usable]), [expected[usable]])
    np.testing.assert_allclose(actual / largest[usable, None], expected[usable] / largest[usable, None], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [("q4_0", [32], "not one of"), ("gguf:q4_0", [2, 16], "not whole blocks"), ("gguf:q4_0", [64], r"uint8\[36\]")],
)
def test_bad_attributes(name, shape, message):
    model, feeds = single_node("DequantizePacked", [codes(np.uint8, 18)], opset=29, format=name, shape=shape)
    with pytest.raises(InvalidArgument, match=message):
        open_session(model, CPU).run(None, feeds)
