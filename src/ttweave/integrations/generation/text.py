"""Between text and tokens, with the `tokenizers` package alone, which starts in a moment."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from ttweave.errors import CompileError

type Messages = Sequence[Mapping[str, str]]


@dataclass(frozen=True)
class Vocabulary:
    """`tokenizer` is the text of a tokenizer.json, and `special` what a chat template may name."""

    tokenizer: str
    chat_template: str | None
    special: Mapping[str, Any]

    @classmethod
    def of(cls, tokenizer: Any) -> Vocabulary:
        """From one of transformers' tokenizers."""
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise CompileError(f"a {type(tokenizer).__name__} has no form as a tokenizer.json")
        template = tokenizer.chat_template
        template = template.get("default") if isinstance(template, dict) else template
        return cls(tokenizer.backend_tokenizer.to_str(), template, tokenizer.special_tokens_map)

    @cached_property
    def _backend(self) -> Any:
        from tokenizers import Tokenizer

        try:
            backend = Tokenizer.from_str(self.tokenizer)
        except Exception as error:  # the package raises nothing more specific
            raise CompileError(f"the tokenizer is damaged: {error}") from None
        backend.no_padding()
        backend.no_truncation()
        return backend

    def encode(self, prompt: str | Messages) -> list[int]:
        try:
            json.dumps(prompt, ensure_ascii=False, default=dict).encode()
        except UnicodeEncodeError:
            raise CompileError("the prompt is not valid Unicode text") from None
        if isinstance(prompt, str):
            return list(self._backend.encode(prompt).ids)
        return self._encode_chat(prompt)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._backend.decode(tokens))

    def pieces(self, before: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """The text that each token adds. It is empty for a special token, and for a token that
        ends within a character."""
        from tokenizers.decoders import DecodeStream

        stream = DecodeStream(list(before), skip_special_tokens=True)
        for token in tokens:
            yield stream.step(self._backend, token) or ""

    def _encode_chat(self, messages: Messages) -> list[int]:
        """Only the template may write special tokens. Where a message spells one, a mark within
        it keeps it from being found, so that it is encoded as the text that it is."""
        added = self._backend.get_added_tokens_decoder()
        ids = {
            each.content: id_ for id_, each in added.items() if each.special and each.content[1:]
        }
        special = re.compile(f"({'|'.join(map(re.escape, sorted(ids, key=len)[::-1])) or '(?!)'})")
        plain = self._rendered(messages)
        if not any(special.search(str(each.get("content"))) for each in messages):
            return list(self._backend.encode(plain, add_special_tokens=False).ids)
        mark = next(c for c in map(chr, range(0xF0000, 0x10FFFE)) if c not in plain)
        marked = [
            {**each, "content": special.sub(lambda m: mark.join(m[0]), each["content"])}
            for each in messages
        ]
        tokens: list[int] = []
        self._backend.encode_special_tokens = True
        try:
            for index, part in enumerate(special.split(self._rendered(marked))):
                text = self._backend.encode(part.replace(mark, ""), add_special_tokens=False)
                tokens += [ids[part]] if index % 2 else text.ids
        finally:
            self._backend.encode_special_tokens = False
        return tokens

    def _rendered(self, messages: Messages) -> str:
        """A template comes with the model, so it runs in Jinja's sandbox, as in transformers."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        if not self.chat_template:
            raise CompileError("the model has no chat template; give it a plain prompt")
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False, **how})
        jinja.globals.update(raise_exception=_raise, strftime_now=datetime.now().strftime)
        # These two tags only mark the assistant's text for training.
        source = re.sub(
            r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})", r"\1with", self.chat_template
        )
        try:
            return jinja.from_string(source).render(
                messages=messages,
                add_generation_prompt=True,
                tools=None,
                documents=None,
                **self.special,
            )
        except Exception as error:  # a template may raise anything
            raise CompileError(f"the model's chat template fails: {error}") from None


def _raise(message: str) -> NoReturn:
    raise ValueError(message)
