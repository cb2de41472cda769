"""Seeded weights under which activations neither vanish nor grow, so that errors mean something."""

import torch
from torch import nn

_PERIOD = 1_000_003  # a prime, so that no two rows of a matrix are alike


def with_statistics(model):
    """Batch norms get those of a random batch."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.weight, 0.2, 0.6)
            nn.init.uniform_(layer.bias, 0.0, 0.5)
        if hasattr(layer, "layer_scale"):
            nn.init.uniform_(layer.layer_scale, 0.2, 0.6)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model


@torch.no_grad()
def seeded(model):
    """Each product keeps its input's variance. Drawing a billion numbers takes too long, so a million repeat."""
    longest = max(parameter.numel() for parameter in model.parameters())
    noise = torch.randn(_PERIOD).repeat(longest // _PERIOD + 2)
    for layer in model.modules():
        for name, old in layer.named_parameters(recurse=False):
            values = noise.narrow(0, int(torch.randint(_PERIOD, ())), old.numel()).view(old.shape)
            if name == "weight" and old.ndim > 1:
                inputs = old[0].numel() if isinstance(layer, nn.Conv2d | nn.Linear) else old.shape[0]
                values = values * inputs**-0.5
            else:
                values = 0.1 * values + (name in ("weight", "lambda1"))
            setattr(layer, name, nn.Parameter(values))
    return model
