"""The workloads: torchvision and transformers architectures with seeded weights, so nothing is downloaded.

`python -m benchmarks.workloads FOLDER` exports them. Each gives NAME.onnx, and NAME.npz with its input and PyTorch's
f32 result.
"""

import argparse
import logging
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    architecture: str
    batch: int
    half: bool = False
    tokens: int = 128

    @property
    def name(self):
        return f"{self.architecture}{'-f16' * self.half}-b{self.batch}"


def _by_name(*workloads):
    return {workload.name: workload for workload in workloads}


MAIN = _by_name(
    Workload("resnet50", 1),
    Workload("resnet50", 32),
    Workload("mobilenet_v2", 1),
    Workload("efficientnet_b0", 1),
    Workload("minilm", 1),
    Workload("minilm", 32),
    Workload("bert", 1),
    Workload("bert", 32),
    Workload("vit", 1),
    Workload("whisper_encoder", 1),
    Workload("resnet50", 32, half=True),
    Workload("bert", 32, half=True),
)
# Other architectures and sizes, which show whether the speed carries over.
FURTHER = _by_name(
    Workload("convnext_tiny", 8),
    Workload("deeplabv3_resnet50", 1),
    Workload("densenet121", 1),
    Workload("mobilenet_v3_large", 16),
    Workload("regnet_y_800mf", 1),
    Workload("resnext50_32x4d", 8),
    Workload("shufflenet_v2_x1_0", 1),
    Workload("swin_t", 1),
    Workload("unet", 1),
    Workload("vgg16", 1),
    Workload("gpt2", 1, tokens=512),
    Workload("wav2vec2", 1),
)
SETS = {"main": MAIN, "further": FURTHER}
WORKLOADS = MAIN | FURTHER


def add_selection(parser, more=()):
    parser.add_argument("--set", choices=SETS, default="main")
    parser.add_argument("--only", nargs="+", choices=[*WORKLOADS, *more], metavar="NAME", help="in place of a set")


def selected(arguments):
    return arguments.only or list(SETS[arguments.set])


def _cnn(architecture):
    import torch
    import torchvision

    segments = architecture.startswith("deeplab")
    model = torchvision.models.get_model(architecture, **({"weights_backbone": None} if segments else {}))
    if segments:
        model.register_forward_hook(lambda module, inputs, results: results["out"])
    # With the initial statistics the activations vanish, and errors with them.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.2, 0.6)
            torch.nn.init.uniform_(layer.bias, 0.0, 0.5)
        if hasattr(layer, "layer_scale"):
            torch.nn.init.uniform_(layer.layer_scale, 0.2, 0.6)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model


def _unet():
    """As in diffusion models: group norms, SiLU, nearest upsampling, and concatenated skips."""
    import torch
    from torch import nn

    def stage(inputs, outputs):
        return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))

    class Level(nn.Module):
        def __init__(self, width, *deeper):
            super().__init__()
            self.before = nn.Sequential(stage(width, width), stage(width, width))
            self.after = stage(2 * width, width) if deeper else None
            if deeper:
                down, up = nn.Conv2d(width, deeper[0], 3, 2, 1), nn.Conv2d(deeper[0], width, 3, padding=1)
                self.inner = nn.Sequential(down, Level(*deeper), nn.Upsample(scale_factor=2), up)

        def forward(self, x):
            x = x + self.before(x)
            return x + self.after(torch.cat([x, self.inner(x)], 1)) if self.after else x

    model = nn.Sequential(nn.Conv2d(3, 128, 3, padding=1), Level(128, 256, 384, 512), stage(128, 3))
    for layer in model.modules():
        if isinstance(layer, nn.GroupNorm):
            nn.init.uniform_(layer.weight, 0.5, 1.5)
            nn.init.uniform_(layer.bias, -0.5, 0.5)
    return model


def build(workload):
    """The PyTorch module in f32, and its inputs by name."""
    import torch
    import transformers
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    class HiddenStates(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, *inputs):
            return self.inner(*inputs).last_hidden_state

    torch.manual_seed(0)
    architecture, batch, eager = workload.architecture, workload.batch, {"attn_implementation": "eager"}
    inputs = {"pixels": torch.randn(batch, 3, 224, 224)}
    if architecture in ("minilm", "bert"):
        small = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
        config = transformers.BertConfig(**(small if architecture == "minilm" else {}), **eager)
        model = HiddenStates(transformers.BertModel(config, add_pooling_layer=False))
        mask = torch.ones(batch, workload.tokens, dtype=torch.int64)
        mask[:, -9:] = 0
        inputs = {"input_ids": torch.randint(config.vocab_size, (batch, workload.tokens)), "attention_mask": mask}
    elif architecture == "gpt2":
        config = transformers.GPT2Config(use_cache=False)
        model = HiddenStates(transformers.GPT2Model(config))
        inputs = {"input_ids": torch.randint(config.vocab_size, (batch, workload.tokens))}
    elif architecture == "wav2vec2":
        model = HiddenStates(transformers.Wav2Vec2Model(transformers.Wav2Vec2Config()))
        inputs = {"samples": torch.randn(batch, 80000)}
    elif architecture == "vit":
        model = HiddenStates(transformers.ViTModel(transformers.ViTConfig(**eager), add_pooling_layer=False))
    elif architecture == "whisper_encoder":
        model = HiddenStates(WhisperEncoder(transformers.WhisperConfig(**eager)))
        inputs = {"features": torch.randn(batch, 80, 3000)}
    elif architecture == "unet":
        model = _unet()
    else:
        model = _cnn(architecture)
    with torch.no_grad():  # an exporter drops biases that are all zero, which trained models do not have
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1 and name.startswith("inner"):
                parameter.add_(torch.randn_like(parameter), alpha=0.02)
    return model.eval(), inputs


def in_precision(workload, model, inputs):
    if not workload.half:
        return model, inputs
    return model.half(), {name: x.half() if x.is_floating_point() else x for name, x in inputs.items()}


def export(workload, folder, *, dynamic_length=False):
    import torch

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(2)
    model, inputs = build(workload)
    with torch.no_grad():
        expected = model(*inputs.values()).numpy()
    model, inputs = in_precision(workload, model, inputs)
    path = folder / (workload.name + "-dynamic" * dynamic_length)
    length = torch.export.Dim("length", max=512)
    torch.onnx.export(
        model,
        tuple(inputs.values()),
        path.with_suffix(".onnx"),
        input_names=list(inputs),
        dynamic_shapes=(tuple({1: length} for _ in inputs),) if dynamic_length else None,
        opset_version=20,
        external_data=False,
        verbose=False,
    )
    np.savez(path.with_suffix(".npz"), expected=expected, **{name: x.numpy() for name, x in inputs.items()})


def load(folder, name):
    """A workload's model file, its feeds and its expected result."""
    feeds = dict(np.load(folder / f"{name}.npz"))
    return folder / f"{name}.onnx", feeds, feeds.pop("expected")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    add_selection(parser)
    arguments = parser.parse_args()
    folder, names = arguments.folder, selected(arguments)
    folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        jobs = [pool.submit(export, WORKLOADS[name], folder) for name in names]
        if "minilm-b1" in names:
            jobs.append(pool.submit(export, WORKLOADS["minilm-b1"], folder, dynamic_length=True))
        for job in jobs:
            job.result()


if __name__ == "__main__":
    main()
