import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anygpu.errors import InvalidArgument
from tests.calls import NUMBERS, SIZES, Call
from tests.support import check, normal, open_session, single_node


def _check_einsum(call, equation, operands):
    exact = np.einsum(equation, *(x.astype(np.float64) for x in operands))
    call.check("Einsum", operands, equation=equation, expected=[np.asarray(exact).astype(operands[0].dtype)])


@given(st.data())
def test_random_equations(provider, data):
    call = Call(data, provider)
    sizes, dtype = {label: call.draw(SIZES) for label in "abCd"}, call.draw(NUMBERS)
    terms = [call.draw(st.text("abCd", max_size=3)) for _ in range(call.choice(2, 3, 1))]
    labels = call.draw(st.permutations(sorted(set("".join(terms)))))
    result = call.choice("->" + "".join(labels[: call.integer(0, len(labels))]), "")
    _check_einsum(call, ",".join(terms) + result, [call.tensor([sizes[n] for n in term], dtype) for term in terms])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij,...jk->...ik", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("i...j, j... -> ...i", [(2, 3, 4), (4, 3)]),
        ("...ii", [(2, 3, 3)]),
        ("bij,bjk->bik", [(1, 2, 1), (3, 4, 5)]),
        ("bhqd,bhkd->bhqk", [(2, 3, 5, 8), (2, 3, 7, 8)]),
    ],
)
def test_ellipses_and_broadcasting(provider, equation, shapes):
    operands = [normal(*shape) for shape in shapes]
    check(provider, *single_node("Einsum", operands, equation=equation, dynamic=True), [np.einsum(equation, *operands)])


@pytest.mark.parametrize(
    ("equation", "message"),
    [("ij,jk", "do not broadcast"), ("ij", "for 1 operands"), ("i,jk", "rank 2"), ("ij,kl->m", "unknown label")],
)
def test_bad_equations(provider, equation, message):
    model, feeds = single_node("Einsum", [normal(2, 3), normal(2, 3)], equation=equation)
    with pytest.raises(InvalidArgument, match=message):
        open_session(model, provider).run(None, feeds)
