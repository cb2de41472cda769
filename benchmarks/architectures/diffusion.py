"""A U-Net and a VAE decoder with the shapes of Stable Diffusion 1.5's: 860 and 49 million weights."""

import math

import torch
from torch import nn
from torch.nn.functional import gelu, silu


class _Dense(nn.Module):
    """Its weight is stored as ONNX's MatMul takes it, so that an export has nothing to fold."""

    def __init__(self, inputs, outputs, *, bias=True):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(inputs, outputs))
        self.bias = nn.Parameter(torch.empty(outputs)) if bias else None

    def forward(self, x):
        return x @ self.weight if self.bias is None else x @ self.weight + self.bias


def _stage(inputs, outputs):
    return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))


def _doubling(width):
    return nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(width, width, 3, padding=1))


def _as_tokens(x):
    batch, width, rows, columns = x.shape
    return x.permute(0, 2, 3, 1).reshape(batch, rows * columns, width)


def _as_image(tokens, like):
    batch, width, rows, columns = like.shape
    return tokens.reshape(batch, rows, columns, width).permute(0, 3, 1, 2)


class _Residual(nn.Module):
    def __init__(self, inputs, outputs, time_width=0):
        super().__init__()
        self.first, self.second = _stage(inputs, outputs), _stage(outputs, outputs)
        self.time = _Dense(time_width, outputs) if time_width else None
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x, time=None):
        inner = self.first(x)
        if self.time is not None:
            inner = inner + self.time(silu(time)).reshape(len(x), -1, 1, 1)
        return self.skip(x) + self.second(inner)


class _Attention(nn.Module):
    def __init__(self, width, source_width, heads, *, bias=False):
        super().__init__()
        self.heads, self.result = heads, _Dense(width, width)
        self.query, self.key, self.value = (_Dense(n, width, bias=bias) for n in (width, source_width, source_width))

    def forward(self, x, source):
        batch, tokens, width = x.shape
        depth = width // self.heads
        parts = self.query(x), self.key(source), self.value(source)
        query, key, value = (part.reshape(batch, -1, self.heads, depth).transpose(1, 2) for part in parts)
        chances = (query @ key.transpose(2, 3) * depth**-0.5).softmax(-1)
        return self.result((chances @ value).transpose(1, 2).reshape(batch, tokens, width))


class _Transformer(nn.Module):
    def __init__(self, width, text_width):
        super().__init__()
        self.first = nn.Sequential(nn.GroupNorm(32, width), nn.Conv2d(width, width, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.to_itself, self.to_text = _Attention(width, width, 8), _Attention(width, text_width, 8)
        self.widen, self.narrow = _Dense(width, 8 * width), _Dense(4 * width, width)
        self.last = nn.Conv2d(width, width, 1)

    def forward(self, image, text):
        x = _as_tokens(self.first(image))
        normal = self.norms[0](x)
        x = x + self.to_itself(normal, normal)
        x = x + self.to_text(self.norms[1](x), text)
        values, gates = self.widen(self.norms[2](x)).chunk(2, -1)
        x = x + self.narrow(values * gelu(gates))
        return image + self.last(_as_image(x, image))


class _Block(nn.Module):
    def __init__(self, inputs, outputs, time_width, text_width):
        super().__init__()
        self.residual = _Residual(inputs, outputs, time_width)
        self.transformer = _Transformer(outputs, text_width) if text_width else None

    def forward(self, x, time, text):
        x = self.residual(x, time)
        return x if self.transformer is None else self.transformer(x, text)


class UNet(nn.Module):
    def __init__(self, widths=(320, 640, 1280, 1280), text_width=768):
        super().__init__()
        self.width = width = widths[0]
        time_width, deepest = 4 * width, len(widths) - 1
        self.register_buffer("steps", torch.arange(width // 2, device="cpu"))
        self.time = nn.Sequential(_Dense(width, time_width), nn.SiLU(), _Dense(time_width, time_width))
        self.first, self.last = nn.Conv2d(4, width, 3, padding=1), _stage(width, 4)
        self.down, self.up, skips = nn.ModuleList(), nn.ModuleList(), [width]
        for level, own in enumerate(widths):
            for _ in range(2):
                self.down.append(_Block(skips[-1], own, time_width, text_width * (level < deepest)))
                skips.append(own)
            if level < deepest:
                self.down.append(nn.Conv2d(own, own, 3, 2, 1))
                skips.append(own)
        width = widths[-1]
        self.middle = nn.ModuleList(_Block(width, width, time_width, text) for text in (text_width, 0))
        for level, own in reversed(list(enumerate(widths))):
            for _ in range(3):
                self.up.append(_Block(width + skips.pop(), own, time_width, text_width * (level < deepest)))
                width = own
            if level:
                self.up.append(_doubling(own))

    def forward(self, latents, timestep, text):
        rates = (self.steps.float() * (math.log(1e-4) / (self.width // 2))).exp()
        angles = timestep.float().unsqueeze(1) * rates  # too great for f16
        time = self.time(torch.cat([angles.cos(), angles.sin()], 1).to(latents.dtype))
        skips = [self.first(latents)]
        for layer in self.down:
            skips.append(layer(skips[-1], time, text) if isinstance(layer, _Block) else layer(skips[-1]))
        x = skips[-1]
        for layer in self.middle:
            x = layer(x, time, text)
        for layer in self.up:
            x = layer(torch.cat([x, skips.pop()], 1), time, text) if isinstance(layer, _Block) else layer(x)
        return self.last(x)


class _ImageAttention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.attention = nn.GroupNorm(32, width), _Attention(width, width, 1, bias=True)

    def forward(self, image):
        x = _as_tokens(self.norm(image))
        return image + _as_image(self.attention(x, x), image)


def vae_decoder(widths=(512, 512, 256, 128)):
    width = widths[0]
    layers = [nn.Conv2d(4, 4, 1), nn.Conv2d(4, width, 3, padding=1)]
    layers += [_Residual(width, width), _ImageAttention(width), _Residual(width, width)]
    for level, own in enumerate(widths):
        layers += [_doubling(width)] if level else []
        layers += [_Residual(width, own), _Residual(own, own), _Residual(own, own)]
        width = own
    return nn.Sequential(*layers, _stage(width, 3))
