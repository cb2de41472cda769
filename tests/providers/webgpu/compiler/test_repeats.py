"""Equal layers are written once, and layers that differ in anything are not taken for equal."""

import numpy as np
import pytest

from anygpu.errors import InvalidArgument
from anygpu.providers.webgpu.compiler.kernel import Kernel
from anygpu.providers.webgpu.compiler.repeats import Repeats
from tests.support import WEBGPU, check, ints, make_model, node, normal, open_session, plans_of

CONSTANTS = {"two": np.float32(2), "three": np.float32(3), "w": normal(8, 8), "v": normal(8, 8, seed=1)}
# A layer of p and q, and one of r and s.
PAIRS = {
    "nothing": (("Sub", "p q"), ("Sub", "r s")),
    "weight": (("MatMul", "p w"), ("MatMul", "r v")),
    "number": (("Mul", "p two"), ("Mul", "r three")),
    "function": (("Sub", "p q"), ("Add", "r s")),
    "order": (("Sub", "p two"), ("Sub", "two r")),
    "shared operand": (("MatMul", "p p"), ("MatMul", "r s")),
    "attribute": (("Softmax", "p", {"axis": 0}), ("Softmax", "r", {"axis": 1})),
}


def layers(pair, outputs=("y", "z")):
    """A softmax between each layer and its output keeps the two in dispatches of their own."""
    nodes = []
    for (operator, inputs, *attributes), output in zip(pair, "yz"):
        nodes += [node(operator, inputs.split(), [f"{output}0"], **dict(*attributes))]
        nodes += [node("Softmax", [f"{output}0"], [output])]
    feeds = {name: normal(8, 8, seed=seed) for seed, name in enumerate("pqrs", 2)}
    return make_model(nodes, feeds, list(outputs), CONSTANTS), feeds


@pytest.mark.parametrize("difference", PAIRS)
def test_layers_that_differ_in(difference, monkeypatch):
    model, feeds = layers(PAIRS[difference])
    check(WEBGPU, model, feeds)

    def plan():
        session = open_session(model, WEBGPU)
        session.run(None, feeds)
        return [each.details(str) for each in plans_of(session)]

    shared = plan()
    monkeypatch.setattr(Repeats, "build", lambda self, group, write: write(Kernel(self._assembly, group)))
    assert plan() == shared


def test_equal_layers_are_written_once(monkeypatch):
    launch, templates = Kernel.launch, []

    def noting(self, template, *others, **named):
        templates.append(template)
        launch(self, template, *others, **named)

    monkeypatch.setattr(Kernel, "launch", noting)
    check(WEBGPU, *layers(PAIRS["weight"]))
    assert templates == ["matmul", "rows"]


def test_a_failed_check_names_its_own_layer():
    nodes = []
    for name in "ab":
        nodes += [
            node("Gather", ["w", name], [f"{name}0"], name=f"of_{name}"),
            node("Softmax", [f"{name}0"], [name * 2]),
        ]
    feeds = {"a": ints(1, 2), "b": ints(1, 9)}
    session = open_session(make_model(nodes, feeds, ["aa", "bb"], CONSTANTS), WEBGPU)
    with pytest.raises(InvalidArgument, match="of_b"):
        session.run(None, feeds)
