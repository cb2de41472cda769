"""Trained transformers as `torch.onnx.export` writes them. Each function returns the path of a cached export.

Making one takes minutes, and needs torch, transformers and onnxscript: mark a test `slow` and `download`.
"""

from tests.downloads import cached

VIT = "google/vit-base-patch16-224"
WHISPER = "openai/whisper-tiny"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _export(path, model, forward, inputs, outputs, open_axes):
    """`forward` takes the tensors of `inputs` in order. `open_axes` has each input's axes of any size."""
    import torch

    class Exported(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, tensors):
            return forward(*tensors)

    torch.onnx.export(
        Exported().eval(),
        (list(inputs.values()),),
        path,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_shapes=[[dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in open_axes]],
        opset_version=20,
        dynamo=True,
        external_data=False,
    )


def vit():
    """`pixel_values` [batch, 3, 224, 224] to `logits`."""

    def make(path):
        import torch
        from transformers import ViTForImageClassification

        model = ViTForImageClassification.from_pretrained(VIT)
        inputs = {"pixel_values": torch.zeros(2, 3, 224, 224)}
        _export(path, model, lambda pixels: model(pixels).logits, inputs, ["logits"], [[0]])

    return cached("vit.onnx", make)


def whisper_encoder():
    """`features` [1, 80, 3000] to `encoded` [1, 1500, 384]."""

    def make(path):
        import torch
        from transformers import WhisperModel

        model = WhisperModel.from_pretrained(WHISPER).encoder
        inputs = {"features": torch.zeros(1, 80, 3000)}
        _export(path, model, lambda features: model(features).last_hidden_state, inputs, ["encoded"], [[]])

    return cached("whisper-encoder.onnx", make)


def whisper_decoder():
    """`input_ids` [1, length] and `encoded` to `logits`."""

    def make(path):
        import torch
        from transformers import WhisperForConditionalGeneration

        model = WhisperForConditionalGeneration.from_pretrained(WHISPER)

        def forward(input_ids, encoded):
            return model(encoder_outputs=(encoded,), decoder_input_ids=input_ids, use_cache=False).logits

        inputs = {"input_ids": torch.zeros(1, 4, dtype=torch.int64), "encoded": torch.zeros(1, 1500, 384)}
        _export(path, model, forward, inputs, ["logits"], [[1], []])

    return cached("whisper-decoder.onnx", make)


def smollm2():
    """`input_ids`, `attention_mask`, `position_ids` and 60 `past.*` [batch, 3, length, 64] to `logits`, `present.*`."""

    def make(path):
        import torch
        from transformers import AutoModelForCausalLM, DynamicCache

        model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)

        def forward(input_ids, attention_mask, position_ids, *past):
            cache = DynamicCache(zip(past[::2], past[1::2]))
            logits = model(input_ids, attention_mask, position_ids, cache, use_cache=True).logits
            return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

        entries = [f"{layer}.{kind}" for layer in range(model.config.num_hidden_layers) for kind in ("key", "value")]
        inputs = {
            "input_ids": torch.zeros(2, 4, dtype=torch.int64),
            "attention_mask": torch.ones(2, 9, dtype=torch.int64),
            "position_ids": torch.arange(5, 9).repeat(2, 1),
        } | {f"past.{entry}": torch.zeros(2, 3, 5, 64) for entry in entries}
        outputs = ["logits", *(f"present.{entry}" for entry in entries)]
        _export(path, model, forward, inputs, outputs, [[0, 1]] * 3 + [[0, 2]] * len(entries))

    return cached("smollm2.onnx", make)
