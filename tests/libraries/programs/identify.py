import json
import sys

from magika import Magika

print(json.dumps([[str(result.dl.label), result.score] for result in Magika().identify_paths(sys.argv[1:])]))
