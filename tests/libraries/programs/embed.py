import json
import sys

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

NAME = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["A short text.", "A longer one, which is padded differently in its batch.", "GPU", "Any will do."]

if __name__ == "__main__":
    TextEmbedding.add_custom_model(NAME, PoolingType.MEAN, True, ModelSource(hf=NAME), dim=384)
    model = TextEmbedding(NAME, specific_model_path=sys.argv[1])
    here, in_workers = model.embed(TEXTS), model.embed(TEXTS, batch_size=2, parallel=2)
    print(json.dumps([vector.tolist() for vector in (*here, *in_workers)]))
