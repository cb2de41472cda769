"""A folder's tokenizer and chat template."""

from __future__ import annotations

import importlib
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from types import ModuleType
from typing import Any, NoReturn

from anygpu.errors import AnyGpuError, Fail, InvalidArgument, NoSuchFile, require
from anygpu.generation.files import Files, read_text

TOKENIZER, _CONFIG, _TEMPLATE = "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"


def library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Fail(f"{error}: install anygpu with the extra 'text', as in pip install 'anygpu[text]'") from None


class Tokenizer:
    def __init__(self, files: Files) -> None:
        self.shown = files.shown(TOKENIZER)
        self.source = read_text(files.path(TOKENIZER).read_bytes(), self.shown)
        kind = library("tokenizers").Tokenizer
        try:
            own = kind.from_str(self.source)
            if hasattr(own, "compile"):  # from its release 1.0
                own.truncation = own.padding = None
                own = own.compile()
            else:
                own.no_truncation()
                own.no_padding()
        except Exception as error:  # it raises no class of its own
            raise InvalidArgument(f"{self.shown} is not a tokenizer: {error}") from None
        self._own = own
        self.size: int = own.get_vocab_size(with_added_tokens=False)

    @property
    def full_size(self) -> int:
        """With the added tokens, some of which the model may lack."""
        return self._own.get_vocab_size(with_added_tokens=True)  # type: ignore[no-any-return]

    def encode(self, text: str, *, framed: bool) -> list[int]:
        """With `framed`, between the special tokens that the tokenizer puts around a text."""
        try:
            text.encode()
        except UnicodeError as error:
            raise InvalidArgument(f"the prompt is not Unicode text: {error}") from None
        return list(self._own.encode(text, add_special_tokens=framed).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return self._own.decode(tokens, skip_special_tokens=True)  # type: ignore[no-any-return]

    def spelling_of(self, token: int) -> str:
        return self._own.decode([token], skip_special_tokens=False)  # type: ignore[no-any-return]

    def id_of(self, token: str) -> int | None:
        return self._own.token_to_id(token)  # type: ignore[no-any-return]


class Template:
    """Turns messages into a prompt, as Transformers does. The template runs in Jinja's sandbox."""

    def __init__(self, files: Files) -> None:
        config = files.json("special_tokens_map.json", needed=False) | files.json(_CONFIG, needed=False)
        named = {name: value.get("content") if isinstance(value, dict) else value for name, value in config.items()}
        self.special_tokens = {name: x for name, x in named.items() if name.endswith("_token") and isinstance(x, str)}
        self.lack = f"{files} has no chat template, in {_TEMPLATE} or {_CONFIG}"
        # Without that file, nothing tells a model that has no template from one that has lost it.
        self.is_expected = files.has(_TEMPLATE) or not files.has(_CONFIG)
        if files.has(_TEMPLATE):
            self._shown = files.shown(_TEMPLATE)
            self._source: Any = read_text(files.path(_TEMPLATE).read_bytes(), self._shown)
        else:
            name = "chat_template.json" if files.has("chat_template.json") else _CONFIG
            self._shown, self._source = files.shown(name), files.json(name, needed=False).get("chat_template")
            self.is_expected |= self._source is not None

    def render(self, messages: Sequence[Mapping[str, Any]], arguments: Mapping[str, Any]) -> str:
        if self._source is None:
            raise NoSuchFile(f"{self.lack}: give it a raw prompt")
        try:
            given = {"add_generation_prompt": True, **self.special_tokens, **arguments, "messages": messages}
            prompt: str = self._compiled.render(given)
        except AnyGpuError:
            raise
        except Exception as error:  # a template may raise whatever its expressions do
            line = f", line {error.lineno}" if hasattr(error, "lineno") else ""
            raise InvalidArgument(f"the chat template in {self._shown}{line} fails: {error}") from None
        require(prompt, f"the chat template in {self._shown} gives no text")
        return prompt

    @cached_property
    def _compiled(self) -> Any:
        from jinja2.ext import Extension, loopcontrols
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        class Marks(Extension):
            """`{% generation %}` marks the replies for training."""

            tags = {"generation"}  # noqa: RUF012

            def parse(self, parser: Any) -> Any:
                next(parser.stream)
                return parser.parse_statements(("name:endgeneration",), drop_needle=True)

        def refuse(message: str) -> NoReturn:
            raise InvalidArgument(f"the chat template in {self._shown} refuses these messages: {message}")

        source = self._source
        if isinstance(source, list):
            source = {each["name"]: each["template"] for each in source}["default"]
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, Marks]
        )
        # Jinja's own filter escapes for HTML, which the model was not trained on.
        environment.filters["tojson"] = lambda value, **given: json.dumps(value, **{"ensure_ascii": False, **given})
        environment.globals |= {"raise_exception": refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        return environment.from_string(source)
