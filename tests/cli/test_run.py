import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.support import assert_close, make_model, node, normal, oracle, single_node


@pytest.mark.parametrize("form", ["{}/x.npy", "x={}/x.npy", "{}/x.npz"])
def test_files_in_and_out(cli, classifier, provider, tmp_path, form):
    x = normal(3, 16)
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "x.npz", x=x)
    files = ["--input", form.format(tmp_path), "--output", tmp_path / "y.npz"]
    text, _ = cli("run", classifier, "--provider", provider, *files)
    assert provider in text
    assert "[3, 12]" in text
    with np.load(tmp_path / "y.npz") as saved:
        assert_close([saved["y"]], oracle(classifier, {"x": x}))


@pytest.mark.parametrize(("flags", "batch"), [([], 1), (["--dim", "batch=5"], 5), (["--shape", "x=0,16"], 0)])
def test_invented_inputs(cli, classifier, flags, batch):
    report, _ = cli("run", classifier, "--provider", "cpu", "--json", *flags)
    assert [output["shape"] for output in report["outputs"]] == [[batch, 12]]


def test_a_given_input_sizes_the_invented_ones(cli, tmp_path):
    model, _ = single_node("Concat", [normal(1, 2), normal(1, 3)], axis=1)
    for declared in model.graph.input:
        declared.type.tensor_type.shape.dim[0].dim_param = "rows"
    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", normal(7, 2))
    report, _ = cli("run", tmp_path / "m.onnx", "--provider", "cpu", "--json", "--input", f"x0={tmp_path}/x.npy")
    assert report["outputs"][0]["shape"] == [7, 5]


def test_an_output_may_have_any_name(cli, tmp_path):
    names = ["file", "allow_pickle"]
    onnx.save(make_model([node("Neg", ["x"], [name]) for name in names], {"x": normal(2)}, names), tmp_path / "m.onnx")
    cli("run", tmp_path / "m.onnx", "--provider", "cpu", "--output", tmp_path / "y.npz")
    with np.load(tmp_path / "y.npz") as saved:
        assert list(saved) == names


def test_a_damaged_archive_is_explained(cli, classifier, tmp_path):
    (path := tmp_path / "x.npz").write_bytes(b"PK\x03\x04 and no more")
    assert "as .npy or .npz" in cli("run", classifier, "--provider", "cpu", "--input", path, status=1)[1]


def test_sequences_strings_and_bfloat16_are_saved(cli, tmp_path):
    feed = {"x": normal(2), "text": np.array(["a"], object)}
    nodes = [
        node("SequenceConstruct", ["x", "x"], ["list"]),
        node("Identity", ["text"], ["same"]),
        node("Cast", ["x"], ["half"], to=onnx.TensorProto.BFLOAT16),
    ]
    onnx.save(make_model(nodes, feed, ["list", "same", "half"]), tmp_path / "m.onnx")
    cli("run", tmp_path / "m.onnx", "--provider", "cpu", "--output", tmp_path / "y.npz")
    with np.load(tmp_path / "y.npz") as saved:
        assert {name: array.dtype.kind for name, array in saved.items()} == {
            "list.0": "f",
            "list.1": "f",
            "same": "U",
            "half": "f",
        }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dim", "bach=2"], "Did you mean 'batch'?"),
        (["--shape", "z=2"], "no input 'z'"),
        (["--shape", "x=2,3"], "The inputs were invented (x [2, 3])"),
        (["--dim", f"batch={10**20}"], "of input 'x' is too large"),
        (["--input", "absent.npy"], "absent.npy"),
        (["--input", __file__], "as .npy or .npz"),
        (["--option", "speed=11"], "no option 'speed'"),
    ],
)
def test_mistakes_are_explained(cli, classifier, flags, message):
    assert message in cli("run", classifier, "--provider", "cpu", *flags, status=1)[1]


@pytest.mark.parametrize(
    ("model", "message"), [("absent.onnx", "no model file"), (__file__, "ONNX model"), ("hf://a/b", "OWNER/REPO/PATH")]
)
def test_bad_models_are_explained(cli, model, message):
    assert message in cli("run", model, status=1)[1]


@pytest.mark.parametrize("last", ["./last.bin", "../last.bin"])
def test_the_hub_is_asked_for_all_external_data_inside_the_folder(cli, tmp_path, monkeypatch, last):
    def external(name, location):
        tensor = onnx.TensorProto(name=name, data_type=1, dims=[2], data_location=onnx.TensorProto.EXTERNAL)
        tensor.external_data.add(key="location", value=location)
        return tensor

    branch = onnx.helper.make_graph([], "branch", [], [onnx.ValueInfoProto(name="b")], [external("b", "branch.bin")])
    nodes = [
        node("If", ["c"], ["chosen"], then_branch=branch, else_branch=branch),
        node("Last", [], ["last"], domain="own"),
        node("Sum", ["w", "chosen", "last"], ["y"]),
    ]
    model = make_model(nodes, {"c": np.array(True)})
    model.graph.initializer.append(external("w", "weights/w.bin"))
    body = [node("Constant", [], ["y"], value=external("y", last))]
    model.functions.append(onnx.helper.make_function("own", "Last", [], ["y"], body, model.opset_import[:1]))
    asked = []

    def download(repository, file, revision):
        asked.append(file)
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_bytes(model.SerializeToString() if file.endswith(".onnx") else bytes(8))
        return tmp_path / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    escapes = last.startswith("..")
    _, errors = cli("run", "hf://a/b/onnx/model.onnx", "--provider", "cpu", status=int(escapes))
    assert escapes == ("outside the model's folder" in errors)
    assert set(asked) == {
        f"onnx/{name}" for name in ["model.onnx", "branch.bin", "weights/w.bin"] + ["last.bin"] * (not escapes)
    }


@pytest.mark.download
def test_a_model_from_the_hub(cli):
    model = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
    report, _ = cli("run", model, "--provider", "cpu", "--dim", "sequence_length=4", "--json")
    assert report["outputs"][0]["shape"] == [1, 4, 384]


def test_importing_anygpu_loads_no_binding_and_nothing_of_the_command_line():
    script = "import sys, anygpu; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"huggingface_hub", "jinja2", "logging", "onnx", "onnxruntime", "rich", "wgpu", "wgpudawn"}.intersection(
        loaded
    )


@pytest.mark.parametrize("buffering", ["", "1"])
@pytest.mark.parametrize("command", [["cache"], ["explain", "MODEL", "--provider", "cpu", "--json"]], ids=str)
def test_a_closed_pipe_ends_a_command_quietly(classifier, command, buffering):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [sys.executable, "-m", "anygpu", *(classifier if each == "MODEL" else each for each in command)]
    environment = os.environ | {"PYTHONUNBUFFERED": buffering}
    done = subprocess.run(arguments, env=environment, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")
