"""Run by another environment's Python: it replaces a file of models and feeds by their outputs or errors."""

import pickle
import sys
from pathlib import Path

import numpy as np

import anygpu


class Pickler(pickle.Pickler):
    def reducer_override(self, value):
        """A pickled dtype of ml_dtypes' would overwrite the fields of another version's."""
        if isinstance(value, np.ndarray) and value.dtype.type.__module__ == "ml_dtypes":
            return np.ndarray.view, (value.view(f"u{value.itemsize}"), value.dtype.type)
        return NotImplemented


def save(value, path):
    with path.open("wb") as file:
        Pickler(file).dump(value)


def outcome(model, feeds):
    try:
        return anygpu.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds)
    except anygpu.AnyGpuError as error:
        return str(error)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    save({name: outcome(*case) for name, case in pickle.loads(path.read_bytes()).items()}, path)
