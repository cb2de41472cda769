import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import float8_e4m3fn, int4, uint4

from anygpu.errors import InvalidArgument, Unsupported
from tests.quantized import MICROSOFT, codes, fewer_examples, n_bits_weights, scales
from tests.support import (
    CPU,
    WEBGPU,
    assert_close,
    check,
    ints,
    make_model,
    node,
    normal,
    open_session,
    oracle,
    single_node,
)

WEIGHTS = range(1, 6)


def n_bits(
    rows, depth, width, *, bits=4, block=32, bias=False, groups=None, constant=WEIGHTS, dynamic=False, **options
):
    weights = n_bits_weights(depth, width, bits=bits, block=block, **options)
    dtype = weights[1].dtype
    inputs = [normal(*rows, depth, dtype=dtype), *weights, groups, normal(width, dtype=dtype) if bias else None]
    attributes = {"K": depth, "N": width, "bits": bits, "block_size": block}
    return single_node("MatMulNBits", inputs, constant=constant, dynamic=dynamic, domain=MICROSOFT, **attributes)


N_BITS = {
    "one row": ((1, 1), 256, 48, {}),
    "vector": ((), 64, 8, {}),
    "a few rows, odd width": ((3,), 96, 13, {"bias": True}),
    "many rows": ((2, 35), 128, 72, {"zeros": "packed", "bias": True}),
    "last block not full": ((1,), 75, 9, {"zeros": "packed"}),
    "last block not full, many rows": ((40,), 75, 9, {"zeros": "packed"}),
    "float zero points": ((2,), 64, 16, {"zeros": "float"}),
    "2 bits": ((1,), 160, 12, {"bits": 2, "block": 16, "zeros": "packed"}),
    "2 bits, many rows": ((33,), 128, 12, {"bits": 2, "block": 64}),
    "8 bits": ((1,), 256, 12, {"bits": 8, "block": 128, "zeros": "packed"}),
    "8 bits, many rows": ((33,), 48, 12, {"bits": 8, "block": 16}),
    "float16": ((1,), 4224, 10, {"dtype": np.float16}),
    "float16, many rows": ((70,), 128, 64, {"dtype": np.float16, "bias": True}),
    "weights are fed": ((2,), 64, 6, {"zeros": "packed", "constant": (), "dynamic": True}),
    # With g_idx the oracle misreads packed zero points, even where g_idx changes nothing.
    "g_idx": ((2,), 64, 6, {"zeros": "float", "groups": np.arange(64, dtype=np.int32) % 2}),
    "no rows": ((0,), 32, 4, {}),
}


@pytest.mark.parametrize(("rows", "depth", "width", "options"), N_BITS.values(), ids=N_BITS)
def test_matmul_n_bits(provider, rows, depth, width, options):
    check(provider, *n_bits(rows, depth, width, **options))


@fewer_examples
@given(
    rows=st.sampled_from([1, 2, 5, 19, 66]),
    depth=st.integers(1, 200) | st.sampled_from([64, 256]),
    width=st.integers(1, 40),
    bits=st.sampled_from([2, 4, 8]),
    block=st.sampled_from([16, 32, 64, 128]),
    zeros=st.sampled_from([None, "packed"]),
    bias=st.booleans(),
)
def test_matmul_n_bits_attributes(provider, rows, depth, width, **options):
    check(provider, *n_bits((rows,), depth, width, **options))


def test_matmul_n_bits_serves_every_length(provider):
    model, _ = n_bits((1, 1), 64, 24, dynamic={"x0": [0, 1]})
    session = open_session(model, provider)
    for rows in [(1, 1), (1, 50), (2, 1), (1, 3), (3, 40), (1, 1)]:
        feeds = {"x0": normal(*rows, 64)}
        assert_close(session.run(None, feeds), oracle(model, feeds))


def test_an_omitted_projection_gives_its_bias(provider):
    inputs = [normal(2, 32), codes(np.uint8, 4, 0, 16), scales(0), None, None, normal(4)]
    model, feeds = single_node("MatMulNBits", inputs, constant=WEIGHTS, domain=MICROSOFT, K=32, N=4, block_size=32)
    check(provider, model, feeds, [np.tile(normal(4), (2, 1))])


def bnb4(a, depth, width, **attributes):
    inputs = [a, codes(np.uint8, (depth * width + 1) // 2), scales(-(-depth * width // 64))]
    attributes = {"K": depth, "N": width, "block_size": 64, **attributes}
    return single_node("MatMulBnb4", inputs, constant=WEIGHTS, domain=MICROSOFT, **attributes)


@pytest.mark.parametrize(
    ("rows", "depth", "width", "attributes"),
    [
        (1, 128, 10, {"quant_type": 0}),
        (40, 128, 10, {"quant_type": 1}),
        (2, 96, 5, {"quant_type": 1}),  # blocks run on into the next row
        (2, 21, 5, {"quant_type": 0}),
    ],
)
def test_matmul_bnb4(provider, rows, depth, width, attributes):
    check(provider, *bnb4(normal(rows, depth), depth, width, **attributes))


def test_matmul_bnb4_untransposed(provider):
    (transposed,) = oracle(*bnb4(np.eye(64, dtype=np.float32), 64, 6, quant_type=1))  # the oracle lacks transB=0
    check(provider, *bnb4(normal(2, 6), 64, 6, quant_type=1, transB=0), [normal(2, 6) @ transposed.T])


def block_gather(dtype, shape, indices, *, bits=4, gather_axis=0, quantize_axis=1, zeros=True):
    blocks = [-(-size // 16) if axis == quantize_axis % len(shape) else size for axis, size in enumerate(shape)]
    per_byte = 8 // bits if dtype == np.uint8 else 1
    data, points = (codes(dtype, *sizes[:-1], -(-sizes[-1] // per_byte)) for sizes in (shape, blocks))
    inputs = [data, indices, scales(*blocks), points if zeros else None]
    attributes = {"bits": bits, "block_size": 16, "gather_axis": gather_axis, "quantize_axis": quantize_axis}
    return single_node("GatherBlockQuantized", inputs, constant=(0, 2, 3), domain=MICROSOFT, **attributes)


@pytest.mark.parametrize(
    ("dtype", "shape", "options"),
    [
        (np.uint8, (7, 48), {}),
        (np.uint8, (7, 48), {"bits": 2}),
        (np.uint8, (7, 40), {"bits": 8, "zeros": False}),
        (np.uint8, (7, 64), {"zeros": False}),
        (int4, (7, 35), {}),
        (int4, (7, 32), {"zeros": False}),
        (uint4, (2, 7, 20), {"gather_axis": 1, "quantize_axis": -1}),
        (uint4, (40, 3), {"quantize_axis": 0}),
        (int4, (20, 9), {"gather_axis": 1, "quantize_axis": 0}),
    ],
)
def test_gather_block_quantized(provider, dtype, shape, options):
    check(provider, *block_gather(dtype, shape, ints(0, -1, 6, 3, -7, 2).reshape(2, 3), **options))


def test_a_block_gather_out_of_range_gives_zeros(provider):
    (y,) = check(provider, *block_gather(np.uint8, (7, 32), ints(7, 1, -8, 2**32)))
    assert y.any(axis=1).tolist() == [False, True, False, False]


def test_a_block_gather_of_float8():
    data, scale = normal(5, 24).astype(float8_e4m3fn), scales(1, 1)
    model, feeds = single_node(
        "GatherBlockQuantized", [data, ints(4, 0), scale], constant=(0, 2), domain=MICROSOFT, block_size=0
    )
    check(CPU, model, feeds, [data.astype(np.float32)[[4, 0]] * scale])


@pytest.mark.parametrize(
    ("attributes", "error", "message"),
    [
        ({"bits": 3}, InvalidArgument, "bits is 3"),
        ({"block_size": 24}, InvalidArgument, "block_size is 24"),
        ({"K": 32}, InvalidArgument, "must have the size 32"),
        ({"N": 5}, InvalidArgument, r"B needs the shape \[5, 2, 16\]"),
        ({"weight_prepacked": 1}, Unsupported, "prepacked for CUDA"),
    ],
)
def test_bad_n_bits_attributes(attributes, error, message):
    attributes = {"K": 64, "N": 4, "block_size": 32} | attributes
    model, feeds = single_node("MatMulNBits", [normal(1, 64), *n_bits_weights(64, 4)], domain=MICROSOFT, **attributes)
    with pytest.raises(error, match=message):
        open_session(model, CPU).run(None, feeds)


@pytest.mark.parametrize(("bits", "zeros"), [(4, None), (4, "packed"), (8, None)])
def test_an_embedding_shares_the_weights_of_the_product_that_it_is_tied_to(bits, zeros):
    weights = dict(zip(["b", "scales", "zeros"], n_bits_weights(128, 200, bits=bits, zeros=zeros)))
    weights = {name: array for name, array in weights.items() if array is not None}
    common = {"bits": bits, "block_size": 32, "domain": MICROSOFT}
    nodes = [
        node("Reshape", ["b", "rows"], ["table"]),
        node("GatherBlockQuantized", ["table", "ids", *[*weights][1:]], ["x"], **common),
        node("MatMulNBits", ["x", *weights], ["y"], K=128, N=200, **common),
    ]
    feeds = {"ids": ints(199, 0, 17, -3)[None]}
    session = open_session(model := make_model(nodes, feeds, ["x", "y"], weights | {"rows": ints(200, -1)}), WEBGPU)
    assert_close(session.run(None, feeds), oracle(model, feeds))
    assert session.compiled_model.provider.memory_use()["weights"] < 1.2 * sum(x.nbytes for x in weights.values())
