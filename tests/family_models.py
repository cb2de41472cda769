"""MiniLM, ResNet-50 and a 135M decoder, compiled for any device without one."""

from dataclasses import replace
from functools import cache, partial

from anygpu.api.preparation import signature_of
from anygpu.engine.compiled_model import CompiledModel, Settings
from anygpu.engine.definition import Definition
from anygpu.frontend.contents import Contents
from anygpu.providers.cpu import CpuProvider
from anygpu.providers.webgpu.provider import WebGpuCompiler
from benchmarks import llama
from benchmarks.decoding import MODELS
from tests import downloads
from tests.support import normal, single_node

DECODER = MODELS["135M"]


@cache
def decoder():
    """With seeded weights of 4 bits."""
    return llama.seeded(DECODER).SerializeToString()


def _minilm():
    return downloads.minilm().read_bytes()


def _resnet50():
    return downloads.resnet50().read_bytes()


def _attention(tokens, depth):
    return single_node("Attention", [normal(1, 8, tokens, depth)] * 3, opset=25)[0].SerializeToString()


# A range keeps a size symbolic, as in a session.
CASES = {
    "MiniLM 1x32": (_minilm, {"batch_size": 1, "sequence_length": (31, 32)}),
    "MiniLM 1x128": (_minilm, {"batch_size": 1, "sequence_length": (127, 128)}),
    "MiniLM 32x128": (_minilm, {"batch_size": (31, 32), "sequence_length": (127, 128)}),
    "MiniLM 4x512": (_minilm, {"batch_size": 4, "sequence_length": 512}),
    "ResNet-50 1": (_resnet50, {"batch": 1, "height": 224, "width": 224}),
    "ResNet-50 32": (_resnet50, {"batch": (31, 32), "height": (223, 224), "width": (223, 224)}),
    "135M, a prompt of 128": (decoder, {"batch": 1, "new": (127, 128), "past_length": 512}),
    "135M, a prompt of 1,024": (decoder, {"batch": 1, "new": (1023, 1024), "past_length": 2048}),
    "135M, a token": (decoder, {"batch": 1, "new": 1, "past_length": (511, 512)}),
    "heads of 64": (partial(_attention, 1500, 64), {}),
    "heads of 128": (partial(_attention, 512, 128), {}),
}


def plans_of_model(source, target, dimensions):
    model = CompiledModel(Definition(Contents(source), None), [WebGpuCompiler(target)], CpuProvider(), Settings())
    model.prepare(signature_of(model.required, dimensions, None))
    return [plan for part in model.parts() if part.provider == WebGpuCompiler.name for plan in part.variants]


def plans_for(target):
    """Each with the name of its case. Where `precision=f16` brings in the matrix units, with that too."""
    targets = {"": target}
    if target.device.matrix_shape is not None:
        targets[", precision f16"] = replace(target, half_precision=True)
    for name, (source, dimensions) in CASES.items():
        for suffix, each in targets.items():
            for plan in plans_of_model(source(), each, dimensions):
                yield name + suffix, plan
