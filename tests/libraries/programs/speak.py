import json
import sys

from piper import PiperVoice, SynthesisConfig

voice = PiperVoice.load(sys.argv[1], use_cuda=sys.argv[2] == "cuda")
repeatable = SynthesisConfig(noise_scale=0, noise_w_scale=0)
print(json.dumps([chunk.audio_float_array.tolist() for chunk in voice.synthesize("Hello. Any GPU.", repeatable)]))
