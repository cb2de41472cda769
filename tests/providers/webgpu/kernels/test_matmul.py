"""Every tile of the matmul kernels, also those that this adapter would not choose."""

import numpy as np
import pytest

from anygpu.providers.webgpu.kernels.matmul_tiles import (
    BYTE_TILES,
    COMPACT,
    F32_UNIT_TILES,
    SPLIT_TILES,
    TILES,
    UNIT_TILES,
    Problem,
    Tile,
    UnitTile,
    ranked,
)
from anygpu.providers.webgpu.target import Target
from anygpu.web.builds import BUILDS
from tests.quantized import n_bits_node
from tests.support import (
    WEBGPU,
    assert_close,
    labels_of,
    make_model,
    node,
    normal,
    open_session,
    oracle,
    relative_error,
)


def layer(rows, columns, depth, dtype):
    """A product with a bias and an activation, its feeds, and the exact result."""
    a, b, bias = (normal(*shape, dtype=dtype) for shape in [(2, rows, depth), (depth, columns), (columns,)])
    nodes = [node("MatMul", ["a", "b"], ["p"]), node("Add", ["p", "bias"], ["s"]), node("Relu", ["s"], ["y"])]
    model = make_model(nodes, {"a": a}, constants={"b": b, "bias": bias}, dynamic={"a": [1]})
    return model, {"a": a}, np.maximum(a.astype(np.float64) @ b + bias, 0).astype(dtype)


def run_with(monkeypatch, tile, parts, model, feeds, **options):
    session = open_session(model, WEBGPU, **options)
    target = session.compiled_model.provider.target
    if isinstance(tile, UnitTile) and not tile.fits(target.device):
        pytest.skip("the adapter has no matrix units for this tile")
    if tile in TILES and not tile.fits(target.limits):
        pytest.skip("the tile is over the adapter's limits")
    if tile in (*UNIT_TILES[:-1], *SPLIT_TILES[:-1]) and target.device.is_software:
        pytest.skip("a software adapter takes minutes to compile it")
    monkeypatch.setattr(Target, "choose", lambda self, name, candidates: (tile, parts))
    (y,) = session.run(None, feeds)
    assert any(f"({tile})" in label for label in labels_of(session))
    return y


# Sizes that end inside a tile, with and without whole quads; and a split inner axis in halves.
CASES = {
    "quads": (lambda tile: (tile.rows + 3, tile.columns + 4, 2 * tile.depth + 4), 1, np.float32),
    "odd": (lambda tile: (5, tile.columns + 3, tile.depth + 1), 1, np.float32),
    "split": (lambda tile: (3, 12, 6 * tile.depth), 3, np.float16),
}


@pytest.mark.parametrize(
    ("tile", "case"),
    [
        pytest.param(tile, case, id=f"{tile}-{case}", marks=[pytest.mark.slow] * (case != "quads" and tile.rows > 32))
        for tile in (*TILES, COMPACT)
        for case in CASES
    ],
)
def test_register_tiles(monkeypatch, tile, case):
    sizes, parts, dtype = CASES[case]
    model, feeds, expected = layer(*sizes(tile), dtype)
    assert_close(run_with(monkeypatch, tile, parts, model, feeds), expected)


@pytest.mark.parametrize(
    ("sizes", "split"), [((4096, 4096, 4096), False), ((2048, 4096, 11008), False), ((49, 512, 4608), True)]
)
def test_only_a_product_that_leaves_the_device_empty_is_split(sizes, split):
    (_, parts), *_ = ranked(Problem(1, *sizes), BUILDS["matrix"], on_units=None, may_split=True, unpacks=False)
    assert (parts > 1) == split


def test_a_long_epilogue_runs_in_a_loop(monkeypatch):
    model, feeds, expected = layer(67, 68, 20, np.float16)
    assert_close(run_with(monkeypatch, Tile(64, 64, 16, 8, 4), 1, model, feeds), expected)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("tile", [*UNIT_TILES, *F32_UNIT_TILES], ids=str)
def test_matrix_units(monkeypatch, tile, case):
    sizes, parts, _ = CASES[case]
    model, feeds, expected = layer(*sizes(tile), np.float16)
    assert_close(run_with(monkeypatch, tile, parts, model, feeds), expected)


def test_matrix_units_sum_in_float32(monkeypatch):
    a = np.repeat(np.float16([[200, -200]]), 64, axis=1)  # the running sum passes float16's range
    model = make_model(
        [node("MatMul", ["a", "b"], ["y"])], {"a": a}, constants={"b": np.full((128, 4), 100, np.float16)}
    )
    assert_close(run_with(monkeypatch, UNIT_TILES[-1], 1, model, {"a": a}), np.zeros((1, 4), np.float16))


def test_float16_precision_is_a_choice(monkeypatch):
    model, feeds, expected = layer(40, 64, 96, np.float32)
    session = open_session(model, WEBGPU)
    assert_close(session.run(None, feeds)[0], expected)
    target = session.compiled_model.provider.target
    if (shape := target.device.matrix_shape) is not None and shape.operands == "f32":
        pytest.skip("this adapter's matrix units keep f32, so they need no choice")
    assert all("split" in name for offer in target.offered.values() for name in offer.candidates if "units" in name)
    rounded = run_with(monkeypatch, UNIT_TILES[-1], 1, model, feeds, precision="f16")
    assert rounded.dtype == np.float32
    assert 1e-5 < relative_error(rounded, expected) < 1e-3


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("tile", SPLIT_TILES, ids=str)
def test_split_operands_keep_float32s_digits(monkeypatch, tile, case):
    sizes, parts, _ = CASES[case]
    model, feeds, expected = layer(*sizes(tile), np.float32)
    assert relative_error(run_with(monkeypatch, tile, parts, model, feeds), expected) < 1e-6


@pytest.fixture
def split_product(monkeypatch):
    """The kernel for split operands, as a function of [40, 160] and [160, 36]."""
    feeds = {"a": normal(40, 160), "b": normal(160, 36)}
    model = make_model([node("MatMul", ["a", "b"], ["y"])], feeds)
    run_with(monkeypatch, SPLIT_TILES[-1], 1, model, feeds)
    session = open_session(model, WEBGPU)
    return lambda a, b: session.run(None, {"a": a.astype(np.float32), "b": b.astype(np.float32)})[0]


def test_split_operands_of_any_range(split_product):
    """Sizes differ by row, by column, along the depth or at random, with few or many zeros. No product overflows."""
    random = np.random.default_rng(0)
    for _ in range(300):
        a, b = random.standard_normal((40, 160)), random.standard_normal((160, 36))
        spread, middle = random.choice([0, 2, 5, 8, 15]), random.uniform(-15, 15)

        def sizes(*shape, spread=spread):
            return 10 ** random.uniform(-spread, spread, shape)

        kinds = [(sizes(40, 1), sizes(36)), (along := sizes(160), 1 / along[:, None]), (sizes(40, 160), 1)]
        of_a, of_b = [*kinds, (1, sizes(160, 36))][random.integers(4)]
        a, b = a * of_a * 10**middle, b * of_b * 10**-middle
        a, b = (np.float32(x * (random.random(x.shape) < random.choice([1, 0.5, 0.02]))) for x in (a, b))
        exact = a.astype(float) @ b.astype(float)
        errors = np.linalg.norm(split_product(a, b) - exact, axis=1)
        assert (errors <= 2e-5 * np.linalg.norm(exact, axis=1)).all()


@pytest.mark.parametrize(
    ("of_a", "of_b"), [(1e30, 1e-30), (1e-30, 1e30), (1e-30, 1), (1e30, 1e6), (1e-18, 1e-16), (0, 1)]
)
def test_split_operands_far_from_one(split_product, of_a, of_b):
    a, b = normal(40, 160), normal(160, 36)
    y = split_product(a * of_a, b * of_b).astype(float)
    np.testing.assert_allclose(y, a.astype(float) @ b * of_a * of_b, atol=1e-4 * of_a * of_b, rtol=0)


def test_split_operands_with_nan_and_infinity(split_product):
    a, b = normal(40, 160), normal(160, 36)
    a[1, 3], a[2, 80], a[3, [5, 6]], a[4] = np.nan, np.inf, -np.inf, 0
    b[81, 7], b[3, 9], b[80, 11] = np.inf, np.nan, 0
    with np.errstate(invalid="ignore"):
        exact = (a[:, :, None].astype(float) * b).sum(1)
    np.testing.assert_allclose(split_product(a, b), exact, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"zeros": "packed", "bits": 8, "block": 16}, {"bits": 2, "block": 64}], ids=str
)
@pytest.mark.parametrize("tile", UNIT_TILES, ids=str)
def test_packed_weights_on_the_matrix_units(monkeypatch, tile, options):
    constants, feeds = {}, {"x": normal(tile.rows + 3, 4 * tile.depth, dtype=np.float16)}
    only = n_bits_node("x", "y", 4 * tile.depth, tile.columns + 12, constants, dtype=np.float16, **options)
    model = make_model([only], feeds, constants=constants)
    assert relative_error(run_with(monkeypatch, tile, 2, model, feeds), oracle(model, feeds)[0]) < 1e-3


def test_split_operands_keep_a_small_result_beside_large_ones(split_product):
    a = normal(40, 160) * 10 ** np.random.default_rng(0).uniform(-25, 0, (40, 160))
    np.testing.assert_allclose(split_product(a, np.eye(160, 36)), a[:, :36], rtol=1e-4)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("tile", BYTE_TILES, ids=str)
def test_bytes_on_the_matrix_units_are_exact(monkeypatch, tile, case):
    sizes, parts, _ = CASES[case]
    (rows, columns, words), random = sizes(tile), np.random.default_rng(0)
    a, b = (
        random.integers(256, size=(rows, 4 * words), dtype=np.uint8),
        random.integers(-128, 128, (4 * words, columns), np.int8),
    )
    model = make_model([node("MatMulInteger", ["a", "b"], ["y"])], {"a": a}, constants={"b": b})
    np.testing.assert_array_equal(run_with(monkeypatch, tile, parts, model, {"a": a}), a.astype(np.int32) @ b)
