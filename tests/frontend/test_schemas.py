import numpy as np
import pytest
from onnx import AttributeProto, helper

from anygpu.errors import InvalidArgument, InvalidGraph
from tests.support import CPU, check, ints, node, normal, open_session, single_node


@pytest.mark.parametrize(
    ("operator", "inputs", "message"),
    [
        ("Sin", [ints(1)], r"input 0 is tensor\(int64\), but input takes .*tensor\(float\)"),
        ("And", [normal(2), normal(2)], r"input 0 is tensor\(float\), but A takes tensor\(bool\)"),
        ("Add", [np.array([True]), np.array([True])], r"input 0 is tensor\(bool\)"),
        ("Max", [normal(2), normal(2), ints(1)], "inputs 0 and 2 must have one type, but are float32 and int64"),
        ("Softmax", [np.array(["a"], object)], r"input 0 is tensor\(string\)"),
    ],
)
def test_a_forbidden_type_is_named(provider, operator, inputs, message):
    model, feeds = single_node(operator, inputs)
    with pytest.raises(InvalidArgument, match=f"{operator} node 'tested': {message}"):
        open_session(model, provider).run(None, feeds)


def test_a_type_from_a_later_opset_is_accepted(provider):
    check(provider, *single_node("Relu", [ints(-1, 2)], opset=7), [ints(0, 2)])


def _grouped(indices, **attributes):
    return single_node("GroupedMatMul", [normal(2, 3), normal(4, 3, 3), indices], opset=29, **attributes)


def test_an_error_inside_a_definition_names_the_models_node(provider):
    model, feeds = _grouped(ints(0, 9).reshape(2, 1))
    with pytest.raises(InvalidArgument, match=r"GroupedMatMul node 'tested'.*out of range"):
        open_session(model, provider).run(None, feeds)


def test_a_defined_operator_refuses_an_unknown_attribute():
    model, feeds = _grouped(ints(0, 1).reshape(2, 1), transA=1)
    with pytest.raises(InvalidGraph, match="no attribute 'transA'"):
        open_session(model, CPU).run(None, feeds)


def test_a_definition_sees_the_attributes_of_the_function_around_it(provider):
    model, feeds = _grouped(ints(3, 1).reshape(2, 1))
    inner = model.graph.node.pop()
    inner.attribute.add(name="transB", ref_attr_name="flip", type=AttributeProto.INT)
    function = helper.make_function("own", "Experts", inner.input, inner.output, [inner], model.opset_import, ["flip"])
    model.functions.append(function)
    model.opset_import.append(helper.make_opsetid("own", 1))
    model.graph.node.append(node("Experts", inner.input, inner.output, domain="own", flip=1))
    x, weights, indices = feeds.values()
    check(provider, model, feeds, [np.einsum("mk,msnk->msn", x, weights[indices])])
