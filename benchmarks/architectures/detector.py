"""A detector with the shape of YOLOv8s: a backbone, a feature pyramid, and a head that decodes its boxes."""

import torch
from torch import nn

_BINS = 16  # of each side's distance from the middle of a cell
_STRIDES = (8, 16, 32)


def _unit(inputs, outputs, size=1, stride=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class _Stage(nn.Module):
    """Half of the channels pass through a chain of blocks, and every link's result is kept."""

    def __init__(self, inputs, outputs, blocks=1, *, residual=False):
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.first, self.last = _unit(inputs, outputs), _unit((2 + blocks) * half, outputs)
        self.chain = nn.ModuleList(nn.Sequential(_unit(half, half, 3), _unit(half, half, 3)) for _ in range(blocks))

    def forward(self, *inputs):
        kept = list(self.first(torch.cat(inputs, 1) if len(inputs) > 1 else inputs[0]).chunk(2, 1))
        for block in self.chain:
            kept.append(kept[-1] + block(kept[-1]) if self.residual else block(kept[-1]))
        return self.last(torch.cat(kept, 1))


class _Pooling(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.pool, self.last = _unit(width, width // 2), nn.MaxPool2d(5, 1, 2), _unit(2 * width, width)

    def forward(self, x):
        kept = [self.first(x)]
        for _ in range(3):
            kept.append(self.pool(kept[-1]))
        return self.last(torch.cat(kept, 1))


def _halving(inputs, blocks):
    return nn.Sequential(_unit(inputs, 2 * inputs, 3, 2), _Stage(2 * inputs, 2 * inputs, blocks, residual=True))


def _branch(inputs, width, outputs):
    return nn.Sequential(_unit(inputs, width, 3), _unit(width, width, 3), nn.Conv2d(width, outputs, 1))


def _cells(size):
    """The middle of each cell of each level, and its stride."""
    middles, strides = [], []
    for stride in _STRIDES:
        steps = torch.arange(size // stride) + 0.5
        middles.append(torch.stack(torch.meshgrid(steps, steps, indexing="xy")).flatten(1))
        strides.append(torch.full([len(steps) ** 2], float(stride)))
    return torch.cat(middles, 1), torch.cat(strides)


class Detector(nn.Module):
    """Gives [batch, 4 + classes, cells]: a box's middle and size in pixels, and each class's score."""

    def __init__(self, size=640, classes=80):
        super().__init__()
        self.to_fine = nn.Sequential(_unit(3, 32, 3, 2), _halving(32, 1), _halving(64, 2))
        self.to_medium = _halving(128, 2)
        self.to_coarse = nn.Sequential(_halving(256, 1), _Pooling(512))
        self.up = nn.Upsample(scale_factor=2)
        self.up_medium, self.up_fine = _Stage(768, 256), _Stage(384, 128)
        self.from_fine, self.down_medium = _unit(128, 128, 3, 2), _Stage(384, 256)
        self.from_medium, self.down_coarse = _unit(256, 256, 3, 2), _Stage(768, 512)
        self.sides = nn.ModuleList(_branch(width, 64, 4 * _BINS) for width in (128, 256, 512))
        self.scores = nn.ModuleList(_branch(width, 128, classes) for width in (128, 256, 512))
        self.register_buffer("bins", torch.arange(float(_BINS)).view(1, _BINS, 1, 1))
        for name, values in zip(("middles", "strides"), _cells(size)):
            self.register_buffer(name, values)

    def forward(self, pixels):
        fine = self.to_fine(pixels)
        medium = self.to_medium(fine)
        coarse = self.to_coarse(medium)
        medium = self.up_medium(self.up(coarse), medium)
        fine = self.up_fine(self.up(medium), fine)
        medium = self.down_medium(self.from_fine(fine), medium)
        coarse = self.down_coarse(self.from_medium(medium), coarse)
        levels = zip((fine, medium, coarse), self.sides, self.scores)
        raw = torch.cat([torch.cat([sides(x), scores(x)], 1).flatten(2) for x, sides, scores in levels], 2)
        return raw if self.training else self._decoded(raw)

    def _decoded(self, raw):
        sides, scores = raw.split([4 * _BINS, raw.shape[1] - 4 * _BINS], 1)
        chances = sides.unflatten(1, (4, _BINS)).transpose(1, 2).softmax(1)
        before, after = nn.functional.conv2d(chances, self.bins).flatten(1, 2).chunk(2, 1)
        low, high = self.middles - before, self.middles + after
        return torch.cat([torch.cat([(low + high) / 2, high - low], 1) * self.strides, scores.sigmoid()], 1)
