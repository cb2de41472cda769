"""Prompts, chat templates, a reply's text, and JSON schemas."""

import json
from itertools import product

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import anygpu
from anygpu.generation import text
from anygpu.generation.files import Files
from anygpu.generation.options import Choices
from anygpu.generation.replies import Writer
from tests.generation.folders import END, edit_json, open_generator, oracle_tokens, write_folder
from tests.support import CPU

CHAT = "<|im_start|>user\nHi é<|im_end|>\n<|im_start|>assistant\n"
SCHEMA = {
    "type": "object",
    "properties": {"colour": {"enum": ["red", "grün"]}, "count": {"type": "integer", "minimum": 0, "maximum": 99}},
    "required": ["colour", "count"],
    "additionalProperties": False,
}


@pytest.fixture
def generator(generators):
    return generators("grouped", CPU)


@pytest.fixture
def tokenizer(folder_of):
    return Tokenizer.from_file(str(folder_of("grouped") / "tokenizer.json"))


def prompt_of(folder, prompt="Hi é", **options):
    tokens = open_generator(folder, CPU).generate(prompt, max_tokens=0, **options).prompt_tokens
    return Tokenizer.from_file(str(folder / "tokenizer.json")).decode(tokens, skip_special_tokens=False)


def written(folder, tokens, prompt=(), **choices):
    """The pieces, and the reply."""
    choices = Choices(**{"max_tokens": len(tokens), **choices})
    writer = Writer(list(prompt), text.Tokenizer(Files(folder)), choices, [END], 1000, continues=bool(prompt))
    return [writer.add(token) for token in tokens if writer.reply.finish_reason is None], writer.reply


def test_the_forms_of_a_prompt(folder_of, tokenizer):
    folder = folder_of("grouped")
    assert prompt_of(folder) == prompt_of(folder, [{"role": "user", "content": "Hi é"}]) == CHAT
    assert prompt_of(folder, raw=True) == prompt_of(folder, np.array(tokenizer.encode("Hi é").ids)) == "Hi é"


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ([], "is empty"),
        ([264], "outside the model's 0 to 263"),
        ([-1], "outside"),
        ([1.5], "a prompt must be text"),
        (["a", "b"], "a prompt must be text"),
        ({"role": "user", "content": "Hi"}, "a prompt must be text"),
        (b"Hi", "a prompt must be text"),
        (None, "a prompt must be text"),
        ("\udcff", "not Unicode text"),
    ],
    ids=ascii,
)
def test_bad_prompts(generator, prompt, message):
    with pytest.raises(anygpu.InvalidArgument, match=message):
        generator.generate(prompt)


def test_a_stream_is_the_reply_in_pieces(generator, tokenizer):
    stream = generator.stream("Hi", max_tokens=40, ignore_eos=True)
    pieces, reply = list(stream), generator.generate("Hi", max_tokens=40, ignore_eos=True)
    assert "".join(pieces) == stream.reply.text == reply.text == tokenizer.decode(reply.tokens)
    assert len(pieces) > 10
    assert reply.first_token_seconds > 0 < reply.rest_seconds


def test_a_reply_ends_at_any_of_the_end_tokens(tmp_path, tokenizer):
    folder = write_folder(tmp_path, "grouped")
    tokens = oracle_tokens(folder, [5, 6], 8)
    edit_json(folder / "genai_config.json", lambda config: config["model"].update(eos_token_id=[0, tokens[5]]))
    reply, count = open_generator(folder, CPU).generate([5, 6]), tokens.index(tokens[5])
    assert (reply.tokens, reply.finish_reason) == (tokens[: count + 1], "end")
    assert reply.text == tokenizer.decode(tokens[:count])


def test_pieces_are_whole_characters(folder_of, tokenizer):
    words = "naïve 日本語のテキスト 🙂🙃 and a \N{REPLACEMENT CHARACTER} too " * 3
    pieces, reply = written(folder_of("grouped"), tokenizer.encode(words).ids)
    assert reply.text == words
    assert "".join(filter(None, pieces[:10])) == "naïve 日"


@pytest.mark.parametrize(
    ("stop", "expected", "reason"),
    [
        (["three"], "one two thr ", "stop"),
        (["four", "o t"], "one tw", "stop"),
        (["o"], "", "stop"),
        (["fourth"], "one two thr three four", "max_tokens"),
        (["r three", "three"], "one two th", "stop"),
    ],
)
def test_stop_strings_never_show(folder_of, tokenizer, stop, expected, reason):
    pieces, reply = written(folder_of("grouped"), tokenizer.encode("one two thr three four").ids, stop=stop)
    assert ("".join(pieces), reply.text, reply.finish_reason) == (expected, expected, reason)


def test_a_tokenizer_that_drops_a_leading_space_and_falls_back_to_bytes(tmp_path):
    words = ["<unk>", "<s>", "</s>", "▁one", "▁two", "▁", *(f"<0x{byte:02X}>" for byte in range(256))]
    own = Tokenizer(models.BPE({word: place for place, word in enumerate(words)}, [], byte_fallback=True))
    own.pre_tokenizer = pre_tokenizers.Metaspace()
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    own.decoder = decoders.Sequence(steps)
    own.save(str(tmp_path / "tokenizer.json"))
    smile = [6 + byte for byte in "🙂é日".encode()]
    for before, repeats in product(range(20), (1, 4)):
        tokens = [4] * before + smile * repeats + [5] * 6 + [3]
        assert written(tmp_path, tokens)[1].text == own.decode(tokens)
        assert "one" + written(tmp_path, tokens, prompt=[3])[1].text == own.decode([3, *tokens])
        assert own.decode(smile) + written(tmp_path, tokens, prompt=smile)[1].text == own.decode(smile + tokens)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ messages | tojson }}{{ eos_token }}", '[{"role": "user", "content": "Hi é"}]<|im_end|>'),
        (
            "{% for m in messages %}\n  {% generation %}{{ m.content }}{% endgeneration %}{% break %}{% endfor %}",
            "Hi é",
        ),
        ("{{ strftime_now('%Y') | length }}{{ thinks }}", "4no"),
        ([{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}], "b"),
    ],
)
def test_what_templates_use(tmp_path, template, expected):
    folder = write_folder(tmp_path, "grouped")
    edit_json(folder / "tokenizer_config.json", lambda config: config.update(chat_template=template))
    assert prompt_of(folder, template_arguments={"thinks": "no"}) == expected


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", "refuses these messages: roles must alternate"),
        ("\n{% if %}", "line 2"),
        ("", "gives no text"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
    ],
)
def test_a_template_that_fails_is_named(tmp_path, template, message):
    (write_folder(tmp_path, "grouped") / "chat_template.jinja").write_text(template)
    with pytest.raises(anygpu.InvalidArgument, match=rf"chat_template\.jinja.*{message}"):
        prompt_of(tmp_path)


def test_a_model_without_a_template_continues_text(tmp_path):
    edit_json(write_folder(tmp_path, "grouped") / "tokenizer_config.json", lambda config: config.pop("chat_template"))
    with pytest.warns(UserWarning, match=r"chat_template\.jinja.*continued as raw text"):
        assert prompt_of(tmp_path) == "Hi é"
    with pytest.raises(anygpu.NoSuchFile, match=r"chat_template\.jinja"):
        prompt_of(tmp_path, [{"role": "user", "content": "Hi"}])


def test_a_tokenizer_neither_cuts_nor_pads_a_prompt(tmp_path, tokenizer):
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=50)
    tokenizer.save(str(write_folder(tmp_path, "grouped") / "tokenizer.json"))
    assert prompt_of(tmp_path) == CHAT


def test_replies_fit_a_json_schema(generator_of):
    generator = generator_of("grouped")
    replies = [generator.generate("Hi", json_schema=SCHEMA)]
    replies += generator.generate_batch(["A", "Be", "Sea"], json_schema=SCHEMA, temperature=1.5, seed=0)
    values = [json.loads(reply.text) for reply in replies]
    assert all(reply.finish_reason == "end" for reply in replies)
    assert all(list(x) == ["colour", "count"] and x["colour"] in ("red", "grün") and x["count"] < 100 for x in values)
    assert len({value["count"] for value in values}) > 1


@pytest.mark.parametrize("schema", [{"type": "thing"}, {"$ref": "#/nowhere"}, {"const": {1, 2}}], ids=str)
def test_a_bad_schema(generator, schema):
    with pytest.raises(anygpu.InvalidArgument, match="json_schema"):
        generator.stream("Hi", json_schema=schema)
