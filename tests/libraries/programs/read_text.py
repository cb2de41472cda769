import json
import sys

from rapidocr import RapidOCR

result = RapidOCR(params={"Det.limit_side_len": 160})(sys.argv[1])
print(json.dumps({"texts": result.txts, "scores": result.scores, "boxes": result.boxes.tolist()}))
