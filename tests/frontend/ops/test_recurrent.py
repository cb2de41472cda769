import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anygpu.errors import InvalidArgument
from tests.support import assert_close, check, normal, open_session, oracle, single_node, trace_count

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
OUTPUTS = {"RNN": 2, "GRU": 2, "LSTM": 3}


def operands(operator, steps=4, batch=2, hidden=3, directions=1):
    """Every input, with lengths from the whole sequence down to 0."""
    rows, scale = GATES[operator] * hidden, np.float32(hidden**-0.5)
    weights = [normal(directions, rows, 5), normal(directions, rows, hidden) * scale, normal(directions, 2 * rows)]
    lengths = np.linspace(steps, 0, batch).astype(np.int32)
    states = [normal(directions, batch, hidden, seed=seed) for seed in range(OUTPUTS[operator] - 1)]
    peepholes = [normal(directions, 3 * hidden)] if operator == "LSTM" else []
    return [normal(steps, batch, 5), *weights, lengths, *states, *peepholes]


@pytest.mark.parametrize(
    ("operator", "flag"), [("RNN", None), ("GRU", "linear_before_reset"), ("LSTM", "input_forget")]
)
@given(
    sizes=st.tuples(st.sampled_from([1, 2, 7]), st.sampled_from([1, 3]), st.sampled_from([1, 5, 18])),
    direction=st.sampled_from(["forward", "reverse", "bidirectional"]),
    clip=st.sampled_from([None, 1.5]),
    flagged=st.booleans(),
    omitted=st.sets(st.integers(3, 7)),
    dynamic=st.booleans(),
)
def test_recurrent_layers(provider, operator, flag, sizes, direction, clip, flagged, omitted, dynamic):
    inputs = operands(operator, *sizes, directions=1 + (direction == "bidirectional"))
    inputs = [None if place in omitted else array for place, array in enumerate(inputs)]
    attributes = {"hidden_size": sizes[2], "direction": direction, "clip": clip} | ({flag: flagged} if flag else {})
    check(provider, *single_node(operator, inputs, outputs=OUTPUTS[operator], dynamic=dynamic, **attributes))


@pytest.mark.parametrize(
    ("activations", "alphas", "betas"),
    [
        (["HardSigmoid", "Relu", "Softsign", "Sigmoid", "LeakyRelu", "Softplus"], [0.3, 0.2], [0.4]),
        (["ScaledTanh", "Elu", "Affine", "Sigmoid", "ThresholdedRelu", "Tanh"], [0.9, 0.7, 0.5, 0.25], [1.5, 0.1]),
    ],
)
def test_each_direction_has_its_own_activations(provider, activations, alphas, betas):
    attributes = {"activations": activations, "activation_alpha": alphas, "activation_beta": betas}
    inputs = operands("LSTM", directions=2)
    check(provider, *single_node("LSTM", inputs, outputs=3, hidden_size=3, direction="bidirectional", **attributes))


def test_batch_first_in_half_floats(provider):
    inputs = [x.astype(np.float16) if x.dtype == np.float32 else x for x in operands("GRU", batch=3, directions=2)]
    attributes = {"outputs": 2, "hidden_size": 3, "direction": "bidirectional"}
    y, last = oracle(*single_node("GRU", [x.astype("f") if x.dtype == "e" else x for x in inputs], **attributes))
    inputs[0], inputs[5] = inputs[0].swapaxes(0, 1), inputs[5].swapaxes(0, 1)
    expected = [y.transpose(2, 0, 1, 3).astype(np.float16), last.swapaxes(0, 1).astype(np.float16)]
    check(provider, *single_node("GRU", inputs, layout=1, **attributes), expected)


def test_more_units_than_threads(provider):
    check(provider, *single_node("GRU", operands("GRU", hidden=261), outputs=2, hidden_size=261, constant=[1, 2, 3]))


def test_a_new_length_needs_no_new_trace(provider):
    inputs, attributes = operands("LSTM", directions=2)[:4], {"hidden_size": 3, "direction": "bidirectional"}
    model, _ = single_node("LSTM", inputs, outputs=3, constant=[1, 2, 3], dynamic={"x0": [0, 1]}, **attributes)
    session = open_session(model, provider)
    for steps, batch in [(5, 2), (9, 3), (700, 2)]:
        feeds = {"x0": normal(steps, batch, 5)}
        assert_close(session.run(None, feeds), oracle(model, feeds))
    assert trace_count(session) == 1


def test_a_length_past_the_sequence_is_an_error(provider):
    model, feeds = single_node("RNN", [*operands("RNN")[:4], np.int32([4, 5])], hidden_size=3)
    with pytest.raises(InvalidArgument, match=r"RNN node 'tested'.*out of range"):
        open_session(model, provider).run(None, feeds)
