"""`anygpu generate` and `anygpu chat`, and the manual's examples."""

import io
import json
import shlex
import sys

import numpy as np
import pytest
import soundfile

from anygpu.cli import main
from anygpu.generation.replies import Writer
from tests.cli.test_manual import blocks
from tests.generation.folders import oracle_tokens, write_folder
from tests.support import CPU


@pytest.fixture
def generate(cli, folder_of):
    return lambda *given, **more: cli("generate", folder_of("grouped"), "--provider=cpu", *given, **more)


@pytest.fixture
def chat(cli, folder_of, monkeypatch):
    def call(typed, *given):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode("utf-8-sig")), "cp1252"))
        return cli("chat", folder_of("grouped"), "--provider=cpu", "--ignore-eos", *given)

    return call


@pytest.fixture
def answer(generators):
    def call(*texts, max_tokens=5):
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        return generators("grouped", CPU).generate(messages, max_tokens=max_tokens, ignore_eos=True).text

    return call


def test_generate_prints_text_or_json(generate, folder_of):
    reply, _ = generate("--prompt", "So", "--raw", "--max-tokens=7", "--temperature=0", "--json")
    assert len(reply["prompt_tokens"]) == 2
    assert reply["tokens"] == oracle_tokens(folder_of("grouped"), reply["prompt_tokens"], 7)
    assert reply["first_token_seconds"] > 0 < reply["rest_seconds"]
    assert generate("--prompt", "So", "--raw", "--max-tokens=7") == (reply["text"] + "\n", "")


def test_flags_are_the_apis_options(generate, generators, tmp_path):
    options = {"temperature": 2, "top_k": 30, "top_p": 0.95, "min_p": 0.01, "repetition_penalty": 1.3, "seed": 4}
    (tmp_path / "schema.json").write_text(json.dumps(schema := {"type": "string", "maxLength": 6}), encoding="utf-16")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags += ["--system=Be", "--json-schema", tmp_path / "schema.json", "--prompt=A", "--prompt=B"]
    prompts = [[{"role": "system", "content": "Be"}, {"role": "user", "content": text}] for text in "AB"]
    expected = generators("grouped", CPU).generate_batch(prompts, json_schema=schema, **options)
    assert [reply["tokens"] for reply in generate(*flags, "--json")[0]] == [reply.tokens for reply in expected]
    assert generate(*flags)[0] == f"{expected[0].text}\n\n{expected[1].text}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_from_a_file_or_a_pipe(generate, tmp_path, monkeypatch, encoding):
    (tmp_path / "prompt.txt").write_bytes(data := "Où\r\nçà\r\n".encode(encoding))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    sources = [("--prompt", "Où\nçà"), ("--prompt-file", tmp_path / "prompt.txt"), ("--prompt-file", "-")]
    typed, *others = (generate(*source, "--max-tokens=0", "--json")[0]["prompt_tokens"] for source in sources)
    assert others == [typed, typed]


def test_generate_says_why_it_cannot_go_on(generate, tmp_path):
    assert "context of 30 tokens is full" in generate("--prompt=Hi", "--context=30", "--ignore-eos")[1]
    assert "the context holds 10" in generate("--prompt=Hi", "--context=10", status=1)[1]
    (tmp_path / "old.txt").write_bytes("Où".encode("cp1252"))
    assert "old.txt is not Unicode" in generate("--prompt-file", tmp_path / "old.txt", status=1)[1]


def test_chat_remembers_until_it_is_reset(chat, answer):
    first = answer("Hi")
    shown, _ = chat("Hi\n\nSo?\n/reset\nHi\n/exit\nHi\n", "--max-tokens=5")
    assert shown == f"{first}\n{answer('Hi', first, 'So?')}\n{first}\n"


def test_chat_goes_on_after_a_full_context(chat, answer):
    shown, notes = chat("Hi\nSo?\n/reset\nHi\n", "--context=26")
    assert shown == f"{answer('Hi')}\n" * 2
    assert notes.count("context of 26 tokens is full") == 2
    assert "That message was not sent" in notes


def test_chat_goes_on_after_ctrl_c(chat, answer, monkeypatch):
    begun, add, interrupts = answer("Hi", max_tokens=3), Writer.add, [KeyboardInterrupt]

    def interrupted(writer, token):
        if len(writer.reply.tokens) == 3 and interrupts:
            raise interrupts.pop()
        return add(writer, token)

    monkeypatch.setattr(Writer, "add", interrupted)
    shown, _ = chat("Hi\nSo?\n", "--max-tokens=5")
    begun = begun.rstrip("\N{REPLACEMENT CHARACTER}")
    assert shown == f"{begun}\n{answer('Hi', begun, 'So?')}\n"


@pytest.mark.filterwarnings("ignore")
def test_the_manuals_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hi\n"))
    write_folder(tmp_path / "MODEL", "grouped", context=128)
    write_folder(tmp_path / "WHISPER", "whisper", context=8)
    soundfile.write("speech.wav", np.sin(np.arange(8000)), 8000)
    for line in blocks("generation", "sh")[0].splitlines():
        assert main([*shlex.split(line)[1:], "--provider=cpu"]) == 0
    names = {}
    for example in blocks("generation", "python"):
        exec(example, names)
    assert names["reply"].tokens
    assert names["passage"].end == 1
