"""Under `anygpu exec` Python runs this as it starts, since a library may look for onnxruntime without importing it."""

import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import anygpu_standin

anygpu_standin.install()

# The environment's own module of this name, which this one hides.
_spec = PathFinder.find_spec(__name__, [entry for entry in sys.path if not Path(entry, "anygpu_standin.py").exists()])
if _spec is not None and _spec.loader is not None:
    sys.modules[__name__] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[__name__])
