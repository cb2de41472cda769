import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.calls import FLAG, FLOATS, NUMBERS, Call
from tests.support import check, ints, single_node


@given(st.data())
def test_binary_operators_broadcast(provider, data):
    call = Call(data, provider)
    shape, dtype = call.shape(), call.draw(NUMBERS)
    a, b = (call.tensor(call.broadcastable(shape), dtype) for _ in range(2))
    operator = call.choice("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Less", "GreaterOrEqual", "Equal")
    attributes = {"fmod": 1 if a.dtype.kind == "f" else call.draw(FLAG)} if operator == "Mod" else {}
    call.check(operator, [a, np.where(b == 0, dtype(3), b)], settings=[1], **attributes)


@given(st.data())
def test_variadic_operators(provider, data):
    call = Call(data, provider)
    operator, shape, dtype = call.choice("Sum", "Mean", "Min", "Max"), call.shape(), call.draw(FLOATS)
    call.check(operator, [call.tensor(call.broadcastable(shape), dtype) for _ in range(call.integer(1, 4))])


@given(st.data())
def test_bitwise_operators(provider, data):
    call = Call(data, provider)
    dtype = np.dtype(call.choice(np.uint64, np.uint32, np.uint8))
    a, b = call.random.integers(0, np.iinfo(dtype).max, (2, 9), dtype, endpoint=True)
    operator = call.choice("BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
    if operator == "BitShift":
        call.check(operator, [a, b % (8 * dtype.itemsize)], direction=call.choice("LEFT", "RIGHT"))
    else:
        call.check(operator, [a, b])


def test_a_float16_sum_of_many_does_not_overflow_on_the_way(provider):
    inputs = [np.float16([value]) for value in (60000, 60000, -60000)]
    check(provider, *single_node("Sum", inputs), [np.float16([60000])])


def test_an_integer_to_a_whole_float_power_is_exact(provider):
    bases, exponents = ints(3, -7, 10, 9, 2), np.float32([30, 3, 15, 0.5, -1])
    check(provider, *single_node("Pow", [bases, exponents]), [ints(3**30, -343, 10**15, 3, 0)])
