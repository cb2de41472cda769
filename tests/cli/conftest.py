import json
import re
from dataclasses import replace

import onnx
import pytest

from anygpu.cli import main
from anygpu.providers.webgpu.runtime.device import Device
from tests.support import WEBGPU, WEBGPU_OPTIONS, make_model, node, normal


@pytest.fixture
def cli(capsys):
    """Calls the command in this process, and gives its standard output (parsed, with `--json`) and standard error."""

    def call(*arguments, status=0):
        arguments = [str(argument) for argument in arguments]
        if "webgpu" in arguments or WEBGPU in arguments:
            arguments += [f"--option={name}={value}" for name, value in WEBGPU_OPTIONS.items()]
        code = main(arguments)
        out, error = capsys.readouterr()
        assert code == status, out + error
        assert "\x1b" not in out + error
        return json.loads(out) if "--json" in arguments else out, error

    return call


@pytest.fixture
def classifier(tmp_path):
    """The path of a small model with the input x [batch, 16]."""
    nodes = [
        node("MatMul", ["x", "w1"], ["a"], name="hidden"),
        node("Add", ["a", "bias"], ["b"], name="shift"),
        node("Tanh", ["b"], ["c"], name="squash"),
        node("MatMul", ["c", "w2"], ["d"], name="scores"),
        node("Softmax", ["d"], ["y"], name="normalize", axis=-1),
    ]
    constants = {"w1": normal(16, 32) / 4, "bias": normal(32), "w2": normal(32, 12) / 4}
    model = make_model(nodes, {"x": normal(1, 16)}, constants=constants)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, tmp_path / "classifier.onnx")
    return tmp_path / "classifier.onnx"


@pytest.fixture
def plant(monkeypatch):
    """Makes tanh wrong in each shader that `chosen` accepts."""

    def with_fault(chosen):
        def faulty(shader):
            if "tanh(" not in shader.source or not chosen(shader):
                return shader
            return replace(shader, source=re.sub(r"(?<!fn )\b(\w*tanh\()", r"0.9 * \1", shader.source))

        pipeline = Device.pipeline
        monkeypatch.setattr(Device, "pipeline", lambda device, shader: pipeline(device, faulty(shader)))

    return with_fault
