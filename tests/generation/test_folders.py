"""Finding a model's files, choosing among variants, naming what is amiss, and starting from the cache."""

import json
import shutil
import subprocess
import sys

import pytest

import anygpu
from anygpu.generation import Generator
from tests.generation.folders import VOCABULARY, edit_json, open_generator, oracle_tokens, write_folder
from tests.support import CPU, WEBGPU, WEBGPU_OPTIONS


def delete(path):
    path.unlink()


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def setting(*keys, to):
    def change(document):
        for key in keys[:-1]:
            document = document[key]
        document[keys[-1]] = to

    return lambda path: edit_json(path, change)


def enlarge(path):
    words = {f"word{number}": number for number in range(259, 2 * VOCABULARY)}
    edit_json(path, lambda document: document["model"]["vocab"].update(words))


def exchange(path):
    shutil.copy(write_folder(path.parents[1] / "other", "embedded") / "embedding.onnx", path)


def greeting(folder, **arguments):
    return open_generator(folder, CPU, **arguments).generate("Hi", max_tokens=3).tokens


FILES = {
    "grouped": ["genai_config.json", "model.onnx", "model.onnx.data", "tokenizer.json", "tokenizer_config.json"],
    "concat": ["config.json", "onnx/model.onnx", "onnx/model.onnx.data"],
    "embedded": ["embedding.onnx"],
    "encoder-decoder": ["onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"],
}


@pytest.mark.parametrize(
    ("kind", "file", "spoil"),
    [
        *((kind, file, spoil) for kind, files in FILES.items() for file in files for spoil in (delete, halve)),
        ("grouped", "tokenizer.json", enlarge),
        ("grouped", "tokenizer.json", lambda path: path.write_text("{}")),
        ("grouped", "model.onnx", exchange),
        ("encoder-decoder", "onnx/encoder_model.onnx", exchange),
        ("grouped", "genai_config.json", lambda path: path.write_text("[]")),
        ("grouped", "genai_config.json", setting("model", "vocab_size", to=1000)),
        ("grouped", "genai_config.json", setting("model", "vocab_size", to="264")),
        ("grouped", "genai_config.json", setting("model", "eos_token_id", to=["</s>"])),
        ("concat", "config.json", setting("num_hidden_layers", to=1)),
        ("grouped", "genai_config.json", setting("model", "decoder", to={})),
        ("grouped", "genai_config.json", setting("model", "decoder", "head_size", to=8)),
        ("grouped", "genai_config.json", setting("model", "decoder", "num_key_value_heads", to=1)),
        ("grouped", "genai_config.json", setting("model", "decoder", "num_hidden_layers", to=5)),
        ("grouped", "genai_config.json", setting("search", "repetition_penalty", to=-1)),
        ("concat", "config.json", setting("vocab_size", to=100)),
        ("concat", "config.json", setting("head_dim", to=8)),
        ("embedded", "genai_config.json", setting("model", "embedding", to=None)),
    ],
)
def test_an_error_names_the_file(tmp_path, kind, file, spoil):
    spoil(write_folder(tmp_path / "model", kind) / file)
    with pytest.raises(anygpu.AnyGpuError) as caught:
        greeting(tmp_path / "model")
    assert file.removeprefix("onnx/") in str(caught.value)


def test_what_may_be_meant_gets_a_warning(tmp_path):
    folder = write_folder(tmp_path, "grouped")
    setting("model", "eos_token_id", to=5000)(folder / "genai_config.json")
    setting("model", "vocab", to={"H": 0})(folder / "tokenizer.json")
    with pytest.warns(UserWarning, match=r"genai_config\.json names as eos|tokenizer\.json has 1 tokens") as caught:
        open_generator(folder, CPU)
    assert len(caught) == 2


def test_the_context_ends_where_a_second_rotary_table_starts(tmp_path):
    options = {"provider_options": [{"webgpu": {"multiRotaryCacheConcatOffset": "32"}}]}
    setting("model", "decoder", "session_options", to=options)(write_folder(tmp_path, "grouped") / "genai_config.json")
    assert open_generator(tmp_path, CPU).context == 32


def test_what_is_no_folder(folder_of):
    with pytest.raises(anygpu.NoSuchFile, match="name the folder"):
        Generator(folder_of("grouped") / "model.onnx", providers=[CPU])
    with pytest.raises(anygpu.InvalidArgument, match="OWNER/REPO"):
        Generator("hf://owner", providers=[CPU])
    with pytest.raises(anygpu.InvalidArgument, match=r"more than the 96 that .*genai_config\.json allows"):
        Generator(folder_of("grouped"), context=97, providers=[CPU])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, folder_of, encoding):
    folder = write_folder(tmp_path, "grouped")
    setting("model", "context_length", to=96.0)(folder / "genai_config.json")
    template = json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"]
    (folder / "chat_template.jinja").write_text(template)
    for path in [*folder.glob("*.json"), folder / "chat_template.jinja"]:
        path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    assert greeting(folder) == greeting(folder_of("grouped"))


def with_precisions(folder):
    write_folder(folder, "concat")
    for precision in ("q4", "q4f16", "int8"):
        shutil.copy(folder / "onnx/model.onnx", folder / f"onnx/model_{precision}.onnx")
    return folder


def with_subfolders(folder):
    for name in ("cpu_and_mobile/cpu-int4", "cuda/cuda-fp16", "gpu/gpu-int4"):
        write_folder(folder / name, "grouped")
    (folder / "config.json").write_text("{}")
    return folder


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (with_precisions, {CPU: "fp32", WEBGPU: "q4f16", None: "int8"}),
        (with_subfolders, {CPU: "cpu_and_mobile/cpu-int4", WEBGPU: "gpu/gpu-int4", None: "cuda/cuda-fp16"}),
    ],
)
def test_the_variant_suits_the_device(tmp_path, provider, write, expected):
    assert open_generator(write(tmp_path), provider).variant == expected[provider]
    assert open_generator(tmp_path, provider, variant=expected[None]).variant == expected[None]
    with pytest.raises(anygpu.NoSuchFile, match=f"no variant 'q2'; it has .*{expected[WEBGPU]}"):
        open_generator(tmp_path, provider, variant="q2")


@pytest.mark.parametrize(
    ("write", "subfolder", "weights"),
    [
        (with_precisions, "", ["onnx/model.onnx", "onnx/model.onnx.data"]),
        (with_precisions, "/onnx/", ["onnx/model.onnx", "onnx/model.onnx.data"]),
        (with_subfolders, "/gpu", ["gpu/gpu-int4/model.onnx", "gpu/gpu-int4/model.onnx.data"]),
    ],
)
def test_only_the_chosen_variant_is_fetched(tmp_path, monkeypatch, write, subfolder, weights):
    hub, fetched = write(tmp_path / "hub"), tmp_path / "fetched"

    def names(folder):
        return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())

    def download(repository, file, revision):
        assert (repository, revision) == ("owner/repo", "v2")
        (fetched / file).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(hub / file, fetched / file)

    def refuse(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda *_, **__: names(hub))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    tokens = greeting(f"hf://owner/repo@v2{subfolder}")
    assert [name for name in names(fetched) if ".onnx" in name] == weights
    monkeypatch.setattr("huggingface_hub.list_repo_files", refuse)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: fetched)
    assert greeting(f"hf://owner/repo@v2{subfolder}") == tokens
    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(anygpu.NoSuchFile, match="owner/repo: no network"):
        greeting("hf://owner/repo")


def test_a_second_start_imports_neither_onnx_nor_the_compiler(folder_of, cache):
    options = [f"--option={name}={value}" for name, value in WEBGPU_OPTIONS.items()]
    command = [
        "generate",
        folder_of("grouped"),
        "--prompt=Hi",
        "--max-tokens=6",
        "--json",
        "--provider=webgpu",
        *options,
    ]
    code = "import sys, anygpu.cli; anygpu.cli.main(); print(*sys.modules, file=sys.stderr)"
    cold, warm = (subprocess.run([sys.executable, "-c", code, *command], capture_output=True, check=True) for _ in "12")
    compiler = {b"onnx", b"anygpu.engine.tracer", b"anygpu.providers.webgpu.compile", b"anygpu.generation.tracing"}
    assert compiler <= set(cold.stderr.split())
    assert not {*compiler, b"torch", b"transformers", b"huggingface_hub"} & set(warm.stderr.split())
    reply = json.loads(warm.stdout)
    assert reply["tokens"] == oracle_tokens(folder_of("grouped"), reply["prompt_tokens"], 6)
