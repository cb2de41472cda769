"""Transcribe English speech with Whisper-tiny, 30 seconds at a time. The first run exports the model from PyTorch.

pip install anygpu onnxscript soundfile soxr torch transformers
python examples/transcribe.py speech.wav
"""

import argparse

import numpy as np
import soundfile
import soxr
import torch
from huggingface_hub import cached_assets_path
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import anygpu

REPOSITORY = "openai/whisper-tiny"
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
RATE, SECONDS, MOST_TOKENS = 16000, 30, 224


class Decoder(torch.nn.Module):
    def __init__(self, whisper):
        super().__init__()
        self.whisper = whisper

    def forward(self, tokens, encoded):
        hidden = self.whisper.model.decoder(tokens, encoder_hidden_states=encoded, use_cache=False).last_hidden_state
        return self.whisper.proj_out(hidden[:, -1])


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("audio", help="a WAV, FLAC, Ogg or MP3 file")
parser.add_argument("--provider", action="append", help="by default the GPU, if there is one")
arguments = parser.parse_args()
samples, rate = soundfile.read(arguments.audio, dtype="float32", always_2d=True)
samples = soxr.resample(samples.mean(axis=1), rate, RATE)

paths = [cached_assets_path("anygpu", "whisper-tiny") / f"{part}.onnx" for part in ("encoder", "decoder")]
if not paths[1].exists():
    whisper = WhisperForConditionalGeneration.from_pretrained(REPOSITORY)
    features = (torch.zeros(1, 80, 3000),)
    torch.onnx.export(whisper.model.encoder, features, paths[0], output_names=["encoded"], verbose=False)
    inputs, lengths = (torch.zeros(1, 4, dtype=torch.int64), torch.zeros(1, 1500, 384)), [{1: "length"}, None]
    torch.onnx.export(Decoder(whisper).eval(), inputs, paths[1], dynamic_shapes=lengths, verbose=False)
encoder, decoder = (anygpu.InferenceSession(path, providers=arguments.provider) for path in paths)
processor = WhisperProcessor.from_pretrained(REPOSITORY)

for start in range(0, len(samples), RATE * SECONDS):
    features = processor(samples[start : start + RATE * SECONDS], sampling_rate=RATE, return_tensors="np")
    binding = encoder.io_binding()
    binding.bind_cpu_input("input_features", features.input_features)
    binding.bind_output("encoded", "webgpu")  # stays on the GPU for every step of the decoder
    encoder.run_with_iobinding(binding)
    tokens = processor.tokenizer.convert_tokens_to_ids(PROMPT)
    while len(tokens) < MOST_TOKENS and tokens[-1] != processor.tokenizer.eos_token_id:
        (logits,) = decoder.run(None, {"tokens": np.array([tokens], np.int64), "encoded": binding.get_outputs()[0]})
        tokens.append(int(logits.argmax()))
    print(processor.decode(tokens, skip_special_tokens=True).strip())
