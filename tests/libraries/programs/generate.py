import json
import sys

from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForSeq2SeqLM
from transformers import AutoConfig, AutoTokenizer

folder, binds = sys.argv[1], sys.argv[2] == "bound"
kind = ORTModelForSeq2SeqLM if AutoConfig.from_pretrained(folder).is_encoder_decoder else ORTModelForCausalLM
model = kind.from_pretrained(folder, use_io_binding=binds)
tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
prompts = ["translate English to German: The house is wonderful.", "The capital of France is"]
inputs = tokenizer(prompts, padding=True, return_tensors="pt")
print(json.dumps([model.generate(**inputs, max_new_tokens=8, num_beams=beams).tolist() for beams in (1, 2)]))
