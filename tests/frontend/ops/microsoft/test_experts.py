import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anygpu
from tests.experts import SWIGLU, by_definition, float_mixture, layers_of, mixture_model, packed, quantized, softmax
from tests.support import CPU, check, normal, open_session, oracle

GPT_OSS = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.8}
ACTIVATIONS = st.sampled_from(
    [GPT_OSS, SWIGLU, *({"activation_type": n} for n in ("relu", "gelu", "silu", "identity"))]
)
TOKENS = st.sampled_from([1, 3, 40])


def silu(x):
    return x / (1 + np.exp(-x))


def interleaved_swiglu(both):
    return silu(both[::2]) * both[1::2]


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


@settings(max_examples=settings().max_examples // 2)
@given(TOKENS, ACTIVATIONS, st.integers(1, 3), st.tuples(*[st.booleans()] * 4))
def test_moe(provider, tokens, activation, k, flags):
    normalizes, biases, constant, dynamic = flags
    inputs = float_mixture(tokens, 5, 10, 7, fused="swiglu_fusion" in activation, biases=biases)
    options = {"k": k, "normalize_routing_weights": int(normalizes), "constant": constant, "dynamic": dynamic}
    check(provider, *mixture_model(inputs, **activation, **options))


@settings(max_examples=settings().max_examples // 2)
@given(TOKENS, ACTIVATIONS, st.sampled_from([4, 8, 2]), st.sampled_from([0, 16, 32]), st.tuples(*[st.booleans()] * 4))
def test_qmoe(provider, tokens, activation, bits, block, flags):
    zeros, weighted, normalizes, dynamic = flags
    sizes = (32, 96) if block else (20, 44)
    inputs, _ = quantized(
        float_mixture(tokens, 5, *sizes, fused="swiglu_fusion" in activation), bits, block, zeros=zeros
    )
    if weighted:
        inputs["router_weights"] = normal(tokens, 5, seed=9) + 1
    options = {"k": 2, "normalize_routing_weights": int(normalizes), "dynamic": dynamic, **activation}
    model, feeds = mixture_model(inputs, expert_weight_bits=bits, block_size=block or None, **options)
    # With constant blocks of 8 bits, ONNX Runtime rounds the activations to 8 bits too.
    exact = mixture_model(inputs, expert_weight_bits=bits, block_size=block or None, constant=False, **options)
    check(provider, model, feeds, oracle(*exact))


@pytest.mark.parametrize("tokens", [2, 9])
def test_quantized_weights_that_are_inputs(provider, tokens):
    inputs, _ = quantized(float_mixture(tokens), 4, 16, zeros=True)
    check(provider, *mixture_model(inputs, block_size=16, k=2, constant=False, **SWIGLU))


@pytest.mark.parametrize("bits", [0, 4])
def test_ties_batches_and_old_shapes(provider, bits):
    inputs = quantized(float_mixture(6), bits)[0] if bits else float_mixture(6)
    inputs |= {"x": inputs["x"].reshape(2, 3, 32), "router": inputs["router"].round()}
    expected = oracle(*mixture_model(inputs, k=2, **SWIGLU))
    inputs |= {"fc1": inputs["fc1"].reshape(4, 32, -1), "fc2": inputs["fc2"].reshape(4, 64, -1)}
    check(provider, *mixture_model(inputs, k=2, **SWIGLU), expected)


@pytest.mark.parametrize("bits", [0, 4])
@pytest.mark.parametrize("tokens", [0, 1, 30])
def test_float16(provider, bits, tokens):
    inputs, plain = quantized(float_mixture(tokens), bits, 32) if bits else [float_mixture(tokens)] * 2
    inputs = {name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in inputs.items()}
    plain |= {"x": inputs["x"], "router": inputs["router"]}
    model, feeds = mixture_model(inputs, k=2, normalize_routing_weights=1, block_size=bits * 8 or None, **SWIGLU)
    check(provider, model, feeds, by_definition(plain, interleaved_swiglu, 2))


# ONNX Runtime has the rest only for CUDA.
@pytest.mark.parametrize(
    ("attributes", "third", "activation"),
    [
        ({"activation_type": "relu2"}, False, lambda x: np.maximum(x, 0) ** 2),
        ({"activation_type": "silu"}, True, lambda gate, up: silu(gate) * up),
        ({"activation_type": "swiglu", "activation_beta": 1.0}, True, lambda gate, up: silu(gate) * (up + 1)),
        ({"activation_type": "swiglu", "swiglu_fusion": 2}, False, lambda x: silu(x[:64]) * x[64:]),
        (
            {"activation_type": "geglu", "swiglu_fusion": 1, "swiglu_limit": 0.1},
            False,
            lambda x: gelu(x[::2]) * x[1::2],
        ),
        (
            SWIGLU | {"swiglu_limit": 0.5, "swiglu_limit_after_activation": 1},
            False,
            lambda x: np.minimum(silu(x[::2]), 0.5) * x[1::2].clip(-0.5, 0.5),
        ),
    ],
)
def test_other_activations(provider, attributes, third, activation):
    inputs, plain = quantized(float_mixture(fused="swiglu_fusion" in attributes, third=third), 4, zeros=True)
    for each in (inputs, plain):
        model, feeds = mixture_model(each, k=2, normalize_routing_weights=1, **attributes)
        check(provider, model, feeds, by_definition(plain, activation, 2))


def test_sparse_mixer(provider):
    def weigh(scores, chosen):
        for expert in chosen:
            is_near = (scores[expert] - scores) / np.maximum(abs(scores), scores[expert]) <= 0.02
            is_near[chosen[0]] = expert == chosen[0]
            yield softmax(np.where(is_near, scores, -np.inf))[expert]

    inputs = float_mixture(20, 8)
    inputs["router"] = 5 + inputs["router"] / 8
    model, feeds = mixture_model(inputs, k=2, use_sparse_mixer=1, **SWIGLU)
    check(provider, model, feeds, by_definition(inputs, interleaved_swiglu, 2, weigh))


@pytest.mark.parametrize(("first", "second", "zeros"), [(2, 8, True), (3, 4, False), (4, 3, True)])
def test_a_width_for_each_layer(provider, first, second, zeros):
    inputs, plain = quantized(float_mixture(), [first, second, first], 32, zeros=zeros)
    widths = {"expert_weight_bits": first, "fc2_expert_weight_bits": second}
    check(
        provider, *mixture_model(inputs, block_size=32, **widths, **SWIGLU), by_definition(plain, interleaved_swiglu, 1)
    )


@pytest.mark.parametrize("tokens", [2, 30])
@pytest.mark.parametrize(
    ("kind", "block", "prepacked"), [("fp4", 32, 0), ("nvfp4", 16, 0), ("nvfp4", 16, 1), ("fp8", 0, 0), ("fp8", 64, 0)]
)
def test_narrow_floats(provider, tokens, kind, block, prepacked):
    plain, random = float_mixture(tokens, inner=96), np.random.default_rng(0)
    inputs = dict(plain)
    for name in layers_of(plain):
        count, columns, depth = plain[name].shape
        overall = random.uniform(0.05, 0.2, count).astype(np.float32)
        w = (3 * normal(count, columns, depth)).astype("float8_e4m3fn" if kind == "fp8" else ml_dtypes.float4_e2m1fn)
        if kind != "fp8":
            scales = random.uniform(0.2, 2, (count, columns, depth // block))
            scales = scales.astype(ml_dtypes.float8_e8m0fnu if kind == "fp4" else ml_dtypes.float8_e4m3fn)
            codes = packed((w if prepacked else w.transpose(0, 2, 1)).view(np.uint8), 4).reshape(count, depth, -1)
            inputs |= {name: codes, f"{name}_scales": scales, f"{name}_global": overall}
            factors = scales.astype(np.float32).repeat(block, 2) * overall[:, None, None]
        elif block:
            scales = random.uniform(0.05, 0.2, (count, -(-columns // block), -(-depth // block))).astype(np.float32)
            inputs |= {name: w, f"{name}_scales": scales}
            factors = scales.repeat(block, 1).repeat(block, 2)[:, :columns, :depth]
        else:
            inputs |= {name: w, f"{name}_global": overall}
            factors = overall[:, None, None]
        plain[name] = w.astype(np.float32) * factors
    model, feeds = mixture_model(inputs, quant_type=kind, block_size=block, weights_prepacked=prepacked, k=2, **SWIGLU)
    check(provider, model, feeds, by_definition(plain, interleaved_swiglu, 2))


@pytest.mark.parametrize("tokens", [1, 40])
def test_an_expert_that_is_not_chosen_has_no_say(provider, tokens):
    inputs, plain = quantized(float_mixture(tokens), 4, 32)
    inputs["router"][:, 1] = -np.inf
    inputs["fc1_scales"][1] = plain["fc1"][1] = np.nan
    for each, block in ((inputs, 32), (plain, None)):
        model, feeds = mixture_model(each, k=2, normalize_routing_weights=1, block_size=block, **SWIGLU)
        check(provider, model, feeds, by_definition(plain, interleaved_swiglu, 2))


@pytest.mark.parametrize(
    ("changes", "attributes", "message"),
    [
        ({}, {"k": 5}, "k is 5, but there are 4 experts"),
        ({}, {"weights_prepacked": 1}, "prepacked for CUDA"),
        ({}, {"quant_type": "wfp4afp8"}, "quantises its activations"),
        ({}, {"expert_weight_bits": 5}, "not 2, 3, 4 or 8"),
        ({}, {"block_size": 64}, "block_size 64 does not divide fc1's depth of 32"),
        ({}, {"swiglu_fusion": 0}, "swiglu needs swiglu_fusion or fc3"),
        ({}, {"top": 1}, "no attribute 'top'"),
        ({"fc2_scales": None}, {}, "'fc2_scales' is missing"),
        ({"fc1_bias": normal(4, 64)}, {}, r"fc1_experts_bias needs the shape \[4, 128\]"),
        ({"router": normal(4, 4)}, {}, "a row for each of 5 tokens"),
    ],
)
def test_refusals(changes, attributes, message):
    model, feeds = mixture_model(quantized(float_mixture(), 4)[0] | changes, **SWIGLU | attributes)
    with pytest.raises(anygpu.AnyGpuError, match=message):
        open_session(model, CPU).run(None, feeds)
