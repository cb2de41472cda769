"""The part of onnxruntime.transformers that running a model needs. The rest is the installed onnxruntime's."""

import sys

from anygpu_standin import installed_folder

if folder := installed_folder(__name__):
    sys.path.append(str(folder))  # its modules import each other by their bare names
