"""Convolutional networks, and a depth transformer."""

import torch
import torchvision
import transformers
from torch import nn

from benchmarks.architectures.weights import seeded, with_statistics


def cnn(architecture):
    segments = architecture.startswith("deeplab")
    model = torchvision.models.get_model(architecture, **({"weights_backbone": None} if segments else {}))
    if segments:
        model.register_forward_hook(lambda module, inputs, results: results["out"])
    return with_statistics(model)


def depth_anything():
    """The small one: a DINOv2 of width 384 under a DPT head."""
    config = transformers.DepthAnythingConfig(attn_implementation="eager")
    model = seeded(transformers.DepthAnythingForDepthEstimation(config))
    model.head.conv3.weight.data.abs_()  # or the last ReLU might leave only zeros
    return model


def small_unet():
    """As in diffusion models: group norms, SiLU, nearest upsampling, and concatenated skips."""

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
