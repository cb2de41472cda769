import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anygpu.errors import InvalidArgument
from tests.calls import FILLED_SIZES, FLOATS, Call
from tests.support import ints, normal, open_session, single_node


@given(st.data())
def test_losses(provider, data):
    call = Call(data, provider)
    x = call.tensor(call.shape(2, 4, FILLED_SIZES), call.draw(FLOATS))
    classes = x.shape[1]
    target = call.random.integers(0, classes, x.shape[:1] + x.shape[2:])
    ignored = call.choice({"ignore_index": -100}, {})
    target.flat[1::3] = ignored.get("ignore_index", 0)
    weights = call.choice(np.abs(call.tensor([classes], x.dtype)), None)
    operator, outputs = call.choice(("NegativeLogLikelihoodLoss", 1), ("SoftmaxCrossEntropyLoss", 2))
    inputs = [x, target] if weights is None else [x, target, weights]
    call.check(operator, inputs, outputs=outputs, reduction=call.choice("mean", "sum", "none"), opset=21, **ignored)


def test_a_label_past_the_classes_is_an_error(provider):
    model, feeds = single_node("NegativeLogLikelihoodLoss", [normal(2, 3), ints(0, 3)])
    with pytest.raises(InvalidArgument, match=r"NegativeLogLikelihoodLoss node 'tested'.*out of range"):
        open_session(model, provider).run(None, feeds)
