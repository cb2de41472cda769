import json
import sys

from sentence_transformers import SentenceTransformer

model = SentenceTransformer(sys.argv[1], backend="onnx")
sentences = ["Any GPU will do.", "A longer sentence, so that the batch needs padding at its end.", "Três línguas"]
print(json.dumps(model.encode(sentences, batch_size=2).tolist()))
