import json
import sys

import onnxruntime_genai as genai

model = genai.Model(sys.argv[1])
generator = genai.Generator(model, genai.GeneratorParams(model))
generator.append_tokens([5, 6, 7])
for _ in range(4):
    generator.generate_next_token()
print(json.dumps(generator.get_sequence(0).tolist()))
