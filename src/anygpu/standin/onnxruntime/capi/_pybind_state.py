from anygpu_standin import share

from .onnxruntime_pybind11_state import *  # noqa: F403

share(__name__)
