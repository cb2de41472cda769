"""The Ray Data example, on a local Ray. It needs the extra `test-slow`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import assert_close, normal, oracle, single_node

EXAMPLE = Path(__file__).parents[2] / "examples/ray_batch.py"
# In each of Ray's Python processes. A look-up or a connection beyond this machine is refused before it is made.
WATCH = """
import json, os, socket, sys

def note(kind, detail):
    with open(os.path.join({folder!r}, str(os.getpid())), "a") as file:
        print(json.dumps([kind, os.path.basename(sys.argv[0]), detail]), file=file)

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        address = arguments[1] if event in ("socket.connect", "socket.sendto") else arguments
        host = address[0] if isinstance(address, tuple) else None
        if host not in (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", socket.gethostname()):
            note("refused", repr(address))
            raise ConnectionRefusedError(address)
    elif event == "open" and str(arguments[0]).endswith("ray_bootstrap_config.yaml") and arguments[1] == "r":
        statistics = os.getenv("RAY_USAGE_STATS_ENABLED")
        note("configuration", dict(exists=os.path.exists(arguments[0]), statistics=statistics))
    elif event == "open" and str(arguments[0]).endswith("model.onnx"):
        note("model", os.path.expanduser("~"))

sys.addaudithook(watch)
"""


@pytest.mark.slow
def test_batch_inference_stays_on_this_machine(tmp_path):
    import pyarrow
    import pyarrow.parquet

    model, feed = single_node("MatMul", [normal(100, 16), normal(16, 4)], constant=[1], dynamic={"x0": [0]})
    onnx.save(model, tmp_path / "model.onnx")
    rows = {"row": np.arange(100), "x0": pyarrow.FixedShapeTensorArray.from_numpy_ndarray(feed["x0"])}
    pyarrow.parquet.write_table(pyarrow.table(rows), tmp_path / "inputs.parquet")

    for name in ("watch", "events", "home"):
        (tmp_path / name).mkdir()
    (tmp_path / "watch/sitecustomize.py").write_text(WATCH.format(folder=str(tmp_path / "events")))
    environment = {name: value for name, value in os.environ.items() if not re.search("^RAY_|_PROXY$", name.upper())}
    environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path / "watch"), environment["PYTHONPATH"]])
    environment |= dict.fromkeys(["HOME", "USERPROFILE"], str(tmp_path / "home"))
    environment["RAY_DATA_PARQUET_FOOTER_NUM_ACTORS"] = "1"  # not eight more processes
    command = [sys.executable, EXAMPLE, "model.onnx", "inputs.parquet", "outputs"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr

    events = [json.loads(line) for file in (tmp_path / "events").iterdir() for line in file.read_text().splitlines()]
    assert not [event for event in events if event[0] == "refused"]
    # The process that would ask was watched, and came as far as the file that keeps it from asking.
    assert ["configuration", "dashboard.py", {"exists": True, "statistics": "0"}] in events
    assert {detail for kind, _, detail in events if kind == "model"} == {str(tmp_path / "home")}

    import ray.data  # noqa: F401  (it registers the type of Ray's tensor columns)

    table = pyarrow.parquet.read_table(tmp_path / "outputs").sort_by("row")
    assert_close([np.array(table["y0"].to_pylist(), np.float32)], oracle(model, feed))
