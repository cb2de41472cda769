"""MiniLM and ResNet-50 in the forms that ONNX Runtime's tools make of them."""

import numpy as np
import onnx
import pytest
from PIL import Image

from tests import downloads
from tests.support import open_session, oracle, relative_error

pytestmark = pytest.mark.download
slow = pytest.mark.slow


def to_float16(model):
    from onnxruntime.transformers.onnx_model import OnnxModel

    converted = OnnxModel(model)
    converted.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    converted.topological_sort()
    return converted.model


def to_q4(model):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=False)
    quantizer.process()
    return quantizer.model.model


def to_bnb4(model):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(model, MatMulBnb4Quantizer.NF4, block_size=64)
    quantizer.process()
    return quantizer.model.model


def optimised(model):
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    return optimize_by_fusion(model, "bert", num_heads=12, hidden_size=384).model


# The steps that make each variant, an operator that they must leave in it, and the largest relative error.
VARIANTS = {
    "q4": ([to_q4], "MatMulNBits", 1e-4),
    "bnb4": ([to_bnb4], "MatMulBnb4", 1e-4),
    "optimised": ([optimised], "SkipLayerNormalization", 1e-4),
    "f16": ([to_float16], "Cast", 1e-2),
    "q4f16": ([to_q4, to_float16], "MatMulNBits", 1e-2),
}


def minilm_variant(name):
    def make(path):
        model = onnx.load(downloads.minilm())
        for step in VARIANTS[name][0]:
            model = step(model)
        assert VARIANTS[name][1] in {node.op_type for node in model.graph.node}
        onnx.save(model, path)

    return downloads.cached(f"minilm-{name}.onnx", make)


def sentences(batch=3, length=20):
    ids = np.random.default_rng(0).integers(2000, 20000, (batch, length))
    ids[:, 0], ids[:, -1] = 101, 102
    mask = np.ones_like(ids)
    mask[-1, length // 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


@slow
@pytest.mark.parametrize("name", VARIANTS)
def test_minilm(provider, name):
    path, feeds = minilm_variant(name), sentences()
    error = relative_error(open_session(path, provider).run(None, feeds)[0], oracle(path, feeds)[0])
    print(f"relative error {error:.1e}")
    assert error < VARIANTS[name][2]


def assert_as_close_as_the_oracle(provider, quantized, original, feeds):
    """One flipped rounding spreads through an int8 model, so two right answers differ from each other."""
    (exact,) = oracle(original, feeds)
    ours = relative_error(open_session(quantized, provider).run(None, feeds)[0], exact)
    theirs = relative_error(oracle(quantized, feeds)[0], exact)
    print(f"relative error {ours:.4f}, the oracle's {theirs:.4f}")
    assert theirs < 0.5, "the quantised model is too far from the original to compare with"
    assert ours < 1.2 * theirs


def test_minilm_int8(provider):
    assert_as_close_as_the_oracle(provider, downloads.minilm("model_quantized.onnx"), downloads.minilm(), sentences())


def pictures(count, seed):
    """Noise at several scales, which is nearer to a photograph than white noise is."""
    generator = np.random.default_rng(seed)

    def plane():
        layers = (Image.fromarray(generator.standard_normal((n, n), np.float32)) for n in (2, 4, 8, 16, 32))
        return sum(np.asarray(layer.resize((128, 128), Image.Resampling.BICUBIC)) for layer in layers) / 2

    return {"pixel_values": np.array([[plane() for _ in range(3)] for _ in range(count)])}


def resnet50_qdq():
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([pictures(2, seed) for seed in range(1, 5)])

        def get_next(self):
            return next(self.batches, None)

    def make(path):
        folded = path.with_name("folded.onnx")
        quantization.quant_pre_process(downloads.resnet50(), folded, skip_symbolic_shape=True)
        quantization.quantize_static(folded, path, Calibration(), per_channel=True, reduce_range=True)

    return downloads.cached("resnet50-qdq.onnx", make)


@slow
def test_resnet50_qdq(provider):
    assert_as_close_as_the_oracle(provider, resnet50_qdq(), downloads.resnet50(), pictures(4, seed=0))
