"""The workloads as PyTorch modules with seeded weights."""

import torch
import transformers
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from benchmarks.architectures import diffusion, vision
from benchmarks.architectures.detector import Detector
from benchmarks.architectures.weights import seeded, with_statistics


class Result(torch.nn.Module):
    """One field of what a model of transformers returns."""

    def __init__(self, inner, field="last_hidden_state"):
        super().__init__()
        self.inner, self.field = inner, field

    def forward(self, *inputs):
        return getattr(self.inner(*inputs), self.field)


def build(workload):
    """The module in f32, and its inputs by name."""
    torch.manual_seed(0)
    architecture, batch, eager = workload.architecture, workload.batch, {"attn_implementation": "eager"}
    inputs = {"pixels": torch.randn(batch, 3, 224, 224)}
    if architecture in ("minilm", "bert"):
        small = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
        config = transformers.BertConfig(**(small if architecture == "minilm" else {}), **eager)
        model = Result(transformers.BertModel(config, add_pooling_layer=False))
        mask = torch.ones(batch, workload.tokens, dtype=torch.int64)
        mask[:, -9:] = 0
        inputs = {"input_ids": torch.randint(config.vocab_size, (batch, workload.tokens)), "attention_mask": mask}
    elif architecture == "gpt2":
        config = transformers.GPT2Config(use_cache=False)
        model = Result(transformers.GPT2Model(config))
        inputs = {"input_ids": torch.randint(config.vocab_size, (batch, workload.tokens))}
    elif architecture == "wav2vec2":
        model = Result(transformers.Wav2Vec2Model(transformers.Wav2Vec2Config()))
        inputs = {"samples": torch.randn(batch, 80000)}
    elif architecture == "vit":
        model = Result(transformers.ViTModel(transformers.ViTConfig(**eager), add_pooling_layer=False))
    elif architecture == "whisper_encoder":
        model = Result(WhisperEncoder(transformers.WhisperConfig(**eager)))
        inputs = {"features": torch.randn(batch, 80, 3000)}
    elif architecture == "unet":
        model = vision.small_unet()
    elif architecture == "depth_anything":
        model, inputs = Result(vision.depth_anything(), "predicted_depth"), {"pixels": torch.randn(batch, 3, 518, 518)}
    elif architecture == "detector":
        model, inputs = with_statistics(Detector()), {"pixels": torch.randn(batch, 3, 640, 640)}
    elif architecture == "sd_unet":
        with torch.device("meta"):
            model = diffusion.UNet()
        model, text = seeded(model), torch.randn(batch, 77, 768)
        inputs = {"latents": torch.randn(batch, 4, 64, 64), "timestep": torch.full([batch], 500.0), "text": text}
    elif architecture == "sd_vae_decoder":
        model, inputs = seeded(diffusion.vae_decoder()), {"latents": torch.randn(batch, 4, 64, 64)}
    else:
        model = vision.cnn(architecture)
    with torch.no_grad():  # an exporter drops biases that are all zero, which trained models do not have
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1 and name.startswith("inner"):
                parameter.add_(torch.randn_like(parameter), alpha=0.02)
    return model.eval(), inputs


def in_precision(workload, model, inputs):
    if not workload.half:
        return model, inputs
    return model.half(), {name: x.half() if x.is_floating_point() else x for name, x in inputs.items()}
