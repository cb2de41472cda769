"""Writes a workload as an ONNX file, with its input and the results that it is checked against."""

import logging
import warnings

import numpy as np
import torch

from benchmarks import tracing
from benchmarks.architectures import build, in_precision
from benchmarks.runners import onnx_runtime

_OPSET = 20
_THREADS = 2
_DIFFUSION = ("sd_unet", "sd_vae_decoder")


@torch.no_grad()
def _expected(model, inputs, device):
    torch.backends.cudnn.allow_tf32 = False
    return model.to(device)(*(x.to(device) for x in inputs.values())).cpu().numpy()


def _export(model, inputs, path, dynamic_length):
    length = torch.export.Dim("length", max=512)
    torch.onnx.export(
        model,
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        dynamic_shapes=(tuple({1: length} for _ in inputs),) if dynamic_length else None,
        opset_version=_OPSET,
        external_data=False,
        verbose=False,
    )


def _quantize(path, kind, feeds):
    """With ONNX Runtime's tools, in place. Gives the result of its CPU provider."""
    ort = onnx_runtime()
    from onnxruntime import quantization

    class OneBatch(quantization.CalibrationDataReader):
        batches = iter([feeds])

        def get_next(self):
            return next(self.batches, None)

    if kind == "dynamic":
        quantization.quantize_dynamic(path, path)
    else:
        quantization.quantize_static(path, path, OneBatch(), per_channel=True)
    options = ort.SessionOptions()
    options.intra_op_num_threads = _THREADS
    options.add_session_config_entry("session.x64quantprecision", "1")  # or sums saturate on some processors
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"]).run(None, feeds)[0]


def write(workload, stem, dynamic_length):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(_THREADS)
    path, is_large = stem.with_suffix(".onnx"), workload.architecture in _DIFFUSION
    model, inputs = build(workload)
    results = {"expected": _expected(model, inputs, "cuda" if is_large and torch.cuda.is_available() else "cpu")}
    model, inputs = in_precision(workload, model, inputs)
    if is_large:
        tracing.export(model, inputs, path, _OPSET)
    else:
        _export(model, inputs, path, dynamic_length)
    feeds = {name: x.numpy() for name, x in inputs.items()}
    if workload.int8:
        results["quantized"] = _quantize(path, workload.int8, feeds)
    np.savez(stem.with_suffix(".npz"), **results, **feeds)
