"""Tiny seeded language models in ONNX Runtime GenAI's layout, made by its builder. They need no network.

Each has two to four layers, a context of `CONTEXT` tokens, a tokenizer of bytes and a ChatML template.
Mark a test that uses one with `@pytest.mark.slow`.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from tests.downloads import cached

CONTEXT = 256
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]  # their ids are their places here
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# The builder's precision and provider.
PRECISIONS = {
    "f32": ("fp32", "cpu"),
    "int4": ("int4", "cpu"),
    "f16": ("fp16", "webgpu"),
    "int4-f16": ("int4", "webgpu"),
}

_COMMON = {
    "vocab_size": 288,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_LFM2 = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
_QWEN35 = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 32,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
# The class in Transformers, and its settings.
ARCHITECTURES = {
    "llama": ("LlamaForCausalLM", {}),
    "qwen3": ("Qwen3ForCausalLM", {"head_dim": 16}),
    "phi3": ("Phi3ForCausalLM", {"original_max_position_embeddings": CONTEXT}),
    "lfm2": ("Lfm2ForCausalLM", _LFM2 | {"block_auto_adjust_ff_dim": False}),
    "qwen3.5": ("Qwen3_5ForConditionalGeneration", _QWEN35),
    "gpt-oss": (
        "GptOssForCausalLM",
        {"head_dim": 16, "num_local_experts": 6, "num_experts_per_tok": 2, "sliding_window": 8},
    ),
    "lfm2-moe": ("Lfm2MoeForCausalLM", _LFM2 | _EXPERTS | {"num_dense_layers": 1}),
    "qwen3.5-moe": ("Qwen3_5MoeForConditionalGeneration", _QWEN35 | _EXPERTS | {"shared_expert_intermediate_size": 32}),
}
_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}


def builder_model(name, precision="f32"):
    """The folder of one of `ARCHITECTURES` in one of `PRECISIONS`. It is shared: change only a copy."""

    def build(path):
        convert(checkpoint(name), path, precision)
        # The builder may give the tokenizer its architecture's class, which GenAI itself does not always know.
        for file in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copy(checkpoint(name) / file, path)

    return cached(f"builder-1-{name}-{precision}", build)


def hub_model(repository, precision, *extras):
    """The folder of a real checkpoint. Mark a test that uses one with `@pytest.mark.download` too."""
    name = "-".join(["builder-1", repository.split("/")[1], precision, *extras])
    return cached(name, lambda path: convert(snapshot_download(repository), path, precision, *extras))


def convert(source, path, precision, *extras):
    """From a folder in Transformers' layout. `extras` are the builder's options, as NAME=VALUE."""
    kind, provider = PRECISIONS[precision]
    options = ["--precision", kind, "--execution_provider", provider, "--cache_dir", path.parent / "scratch"]
    # Without the second, Qwen3.5 is only a stage of a model that also sees.
    options += ["--extra_options", "hf_token=false", "exclude_embeds=false", *extras]
    _run("onnxruntime_genai.models.builder", "--input", source, "--output", path, *options)


def checkpoint(name):
    """The folder in Transformers' layout that the builder starts from."""
    return cached(f"builder-1-{name}", lambda path: _run(__name__, name, path))


def _run(module, *arguments):
    """In a process of its own, so that the tests' has no torch."""
    command = [sys.executable, "-m", module, *arguments]
    done = subprocess.run(command, capture_output=True, cwd=Path(__file__).parents[1], check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")


def _save_tokenizer(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    tokens = [*SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    merges = [("Ġ", letter) for letter in "abcdefghijklmnopqrstuvwxyzABCDEF"][: _COMMON["vocab_size"] - len(tokens)]
    vocabulary = {token: number for number, token in enumerate([*tokens, *map("".join, merges)])}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special = dict(zip(["pad_token", "bos_token", "eos_token"], SPECIAL_TOKENS))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=TEMPLATE, **special).save_pretrained(folder)


def _save_checkpoint(name, folder):
    import torch
    import transformers

    class_name, settings = ARCHITECTURES[name]
    architecture, settings = getattr(transformers, class_name), _COMMON | settings
    if class_name.endswith("ConditionalGeneration"):
        settings = {"text_config": settings, "vision_config": _VISION, "tie_word_embeddings": False}
    torch.manual_seed(0)
    model = architecture(architecture.config_class(**settings))
    # Transformers starts with weights so small, and gains and biases so plain, that most layers would have no say.
    with torch.no_grad():
        for label, parameter in model.named_parameters():
            if parameter.ndim == 1 or label.endswith("bias"):
                parameter += torch.randn_like(parameter) / 5
            else:
                parameter.normal_(std=0.5 if "embed" in label or parameter.shape[-1] < 8 else 0.15)
    weights = model.state_dict()
    if name == "gpt-oss":  # whose experts the builder quantises from the 4-bit floats that it is published in
        for label in [label for label in weights if label.endswith(("gate_up_proj", "down_proj"))]:
            count, depth, columns = weights[label].shape
            weights[f"{label}_blocks"] = torch.randint(256, (count, columns, depth // 32, 16), dtype=torch.uint8)
            weights[f"{label}_scales"] = torch.randint(122, 124, (count, columns, depth // 32), dtype=torch.uint8)
    model.save_pretrained(folder, state_dict=weights)
    _save_tokenizer(folder)


if __name__ == "__main__":
    _save_checkpoint(*sys.argv[1:])
