import numpy as np
import pytest

from anygpu.providers.webgpu.target import Target
from tests.quantized import checked_plan, n_bits_node
from tests.support import WEBGPU, assert_close, check, make_model, node, normal, open_session, oracle

WIDTH, INNER = 64, 160


def feed_forward(rows, **options):
    """A Llama layer's second half: an RMS norm, the gate and up projections, SiLU, the down projection, a residual."""
    constants = {"gain": normal(WIDTH)}
    nodes = [
        node("SimplifiedLayerNormalization", ["x", "gain"], ["normal"], epsilon=0.5),
        n_bits_node("normal", "gate", WIDTH, INNER, constants, **options),
        n_bits_node("normal", "up", WIDTH, INNER, constants, **options),
        node("Sigmoid", ["gate"], ["sigmoid"]),
        node("Mul", ["gate", "sigmoid"], ["silu"]),
        node("Mul", ["silu", "up"], ["gated"]),
        n_bits_node("gated", "down", INNER, WIDTH, constants, **options),
        node("Add", ["x", "down"], ["y"]),
    ]
    feeds = {"x": normal(1, rows, WIDTH)}
    return make_model(nodes, feeds, constants=constants, dynamic={"x": [1]}), feeds


@pytest.mark.parametrize(("rows", "options"), [(1, {}), (3, {"zeros": "packed", "bits": 8})])
def test_decoding_a_feed_forward_block_takes_two_dispatches(rows, options):
    kernels, _ = checked_plan(*feed_forward(rows, **options))
    assert kernels == ["matvec", "matvec"]


@pytest.mark.parametrize("path", ["packed_matvec", "packed_dot", "merged_products", "fusion"])
def test_the_plain_twins(path):
    check(WEBGPU, *feed_forward(1), disableFastPaths=path)


def test_a_prompt_and_its_decoding_share_packed_weights():
    model, _ = feed_forward(1)
    session = open_session(model, WEBGPU)
    in_file = sum(len(tensor.raw_data) for tensor in model.graph.initializer)
    for rows in (20, 1):
        feeds = {"x": normal(1, rows, WIDTH)}
        assert_close(session.run(None, feeds), oracle(model, feeds))
        assert sum(buffer.size for buffer in session.compiled_model.provider.memory._weights.values()) < 1.1 * in_file


@pytest.mark.parametrize("share", ["1 slices", "16 slices", "32 slices", "64 slices"])
def test_every_way_to_share_a_panel(share):
    constants, feeds = {"gain": normal(600)}, {"x": normal(1, 600)}
    nodes = [node("SimplifiedLayerNormalization", ["x", "gain"], ["n"]), n_bits_node("n", "y", 600, 20, constants)]
    model = make_model(nodes, feeds, constants=constants)
    session = open_session(model, WEBGPU)
    target, choice = session.compiled_model.provider.target, "matvec 1x20x600 4 bits"
    target.tuned[choice] = share
    assert_close(session.run(None, feeds), oracle(model, feeds))
    assert share in target.offered[choice].candidates
    target.tuned.clear()


@pytest.mark.parametrize("options", [{}, {"zeros": "packed", "bits": 8}])
def test_an_infinite_element_gives_infinities_with_their_signs(options):
    constants, feeds = {}, {"x": normal(2, 70)}
    feeds["x"][0, 69] = np.inf
    check(WEBGPU, make_model([n_bits_node("x", "y", 70, 20, constants, **options)], feeds, constants=constants), feeds)


def test_an_infinite_scale_gives_nan_as_its_weights_do():
    constants, feeds = {}, {"x": normal(1, 32)}
    product = n_bits_node("x", "y", 32, 8, constants)
    constants[product.input[2]][::2] = np.inf
    (y,) = open_session(make_model([product], feeds, constants=constants), WEBGPU).run(None, feeds)
    assert np.isnan(y).tolist() == [[True, False] * 4]


def test_float16_sums_do_not_overflow():
    """Each half of the row sums to four times the greatest float16."""
    packed = np.repeat(np.uint8([0xCC, 0x44]), 256).reshape(1, 32, 16)
    constants, feeds = {"b": packed, "s": np.ones((1, 32), np.float16)}, {"x": np.full((1, 1024), 128, np.float16)}
    feeds["x"][0, 0] = 129
    only = node("MatMulNBits", ["x", "b", "s"], ["y"], domain="com.microsoft", K=1024, N=1, block_size=32)
    check(WEBGPU, make_model([only], feeds, constants=constants), feeds, [np.float16([[4]])])


def in_dots(monkeypatch, model):
    session = open_session(model, WEBGPU)
    provider = session.compiled_model.provider
    if len({*provider.target.device.subgroup_sizes, *provider.device.profile.subgroup_sizes}) > 1:
        pytest.skip("the size of the adapter's subgroups is not known, or is not that of the family it poses as")
    monkeypatch.setattr(Target, "choose", lambda _, name, shares: next(shares[key] for key in shares if "dots" in key))
    return session


@pytest.mark.parametrize(
    "options", [{}, {"zeros": "packed"}, {"zeros": "packed", "bits": 8, "block": 16}, {"bits": 2, "block": 64}], ids=str
)
def test_dots_keep_float32s_digits_in_any_range(monkeypatch, options):
    constants, x = {}, normal(6, 600)
    model = make_model([n_bits_node("x", "y", 600, 20, constants, **options)], {"x": x}, constants=constants)
    x *= np.float32([[1], [1e-30], [1e30], [0], [1], [1]])
    x[4, ::32], x[5] = np.nextafter(np.float32(8), 0), -4  # the ends of a unit's range
    (y,), (expected,) = in_dots(monkeypatch, model).run(None, {"x": x}), oracle(model, {"x": x})
    assert (np.abs(y - expected) <= 4e-6 * np.abs(expected).max(1, keepdims=True)).all()


def test_dots_with_nan_and_infinity(monkeypatch):
    constants, feeds = {}, {"x": normal(3, 70)}
    feeds["x"][0, 69], feeds["x"][1, 0] = np.inf, np.nan
    model = make_model([n_bits_node("x", "y", 70, 20, constants)], feeds, constants=constants)
    assert_close(in_dots(monkeypatch, model).run(None, feeds), oracle(model, feeds))


GATES = {
    "gelu": node("Gelu", ["gate"], ["opened"]),
    "tanh": node("Gelu", ["gate"], ["opened"], approximate="tanh"),
    "quick": node("QuickGelu", ["gate"], ["opened"], domain="com.microsoft", alpha=1.0),
    "relu": node("Relu", ["gate"], ["opened"]),
}


@pytest.mark.parametrize(("rows", "dispatches"), [(2, 1), (20, 2)])
@pytest.mark.parametrize("is_one_product", [False, True])
@pytest.mark.parametrize("gate", GATES)
def test_a_gated_layer_is_one_product(gate, is_one_product, rows, dispatches):
    constants, feeds = {}, {"x": normal(1, rows, WIDTH)}
    if is_one_product:
        both = n_bits_node("x", "both", WIDTH, 48, constants, zeros="packed")
        products = [both, node("Split", ["both"], ["up", "gate"], axis=-1, num_outputs=2)]
    else:
        products = [n_bits_node("x", name, WIDTH, 24, constants) for name in ("gate", "up")]
    model = make_model([*products, GATES[gate], node("Mul", ["up", "opened"], ["y"])], feeds, constants=constants)
    assert len(checked_plan(model, feeds)[0]) == dispatches
