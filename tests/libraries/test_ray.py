"""The Ray Data example, on a local Ray. It needs the extra `test-slow`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import assert_close, normal, oracle, single_node

EXAMPLE = Path(__file__).parents[2] / "examples/ray_batch.py"


@pytest.mark.slow
def test_batch_inference(tmp_path):
    import pyarrow
    import pyarrow.parquet

    model, feed = single_node("MatMul", [normal(100, 16), normal(16, 4)], constant=[1], dynamic={"x0": [0]})
    onnx.save(model, tmp_path / "model.onnx")
    rows = {"row": np.arange(100), "x0": pyarrow.FixedShapeTensorArray.from_numpy_ndarray(feed["x0"])}
    pyarrow.parquet.write_table(pyarrow.table(rows), tmp_path / "inputs.parquet")

    # Ray stays on loopback. Without this file in its home it asks cloud metadata services where it is.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 0")
    local = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    environment = os.environ | local | dict.fromkeys(["HOME", "USERPROFILE"], str(tmp_path))
    command = [sys.executable, EXAMPLE, "model.onnx", "inputs.parquet", "outputs"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr

    import ray.data  # noqa: F401  (it registers the type of Ray's tensor columns)

    table = pyarrow.parquet.read_table(tmp_path / "outputs").sort_by("row")
    assert_close([np.array(table["y0"].to_pylist(), np.float32)], oracle(model, feed))
