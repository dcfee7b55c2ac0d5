"""A cursor over MLIR text, which reads punctuation, types and attributes."""

import re
from collections.abc import Callable
from typing import Any

from ttweave.errors import CompileError, Location
from ttweave.frontends.limits import MAX_NESTING
from ttweave.frontends.mlir_syntax.literals import (
    NUMBER,
    STRING,
    Elements,
    element_type,
    number_of,
    unquoted,
)
from ttweave.frontends.mlir_syntax.tree import Opaque, Signature, Symbol

NAME = r"[A-Za-z_][\w.$]*+"
SYMBOL = re.compile(rf"@(?:{STRING}|[\w.$-]+)(?:::@[\w.$-]+)*")
_SPACE = re.compile(r"(?:\s++|//[^\n]*+)*+")
_KEY = re.compile(rf"{NAME}|{STRING}")
_WORD = re.compile(r"[!#]?[A-Za-z_][\w.$]*+")
_STRING = re.compile(STRING)
_NUMBER = re.compile(NUMBER)
_BRACKET = re.compile(rf'{STRING}|->|>=|[<>()"]')
_KEYWORDS = {"true": True, "false": False, "unit": True}


class Scanner:
    """After each step, `at` is the start of the next token and `end` the end of the last one."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = self.end = self.depth = 0
        self.aliases: dict[str, Any] = {}
        self.resources: dict[str, str] = {}
        self._line, self._counted = 1, 0
        self.move(0)

    def move(self, end: int) -> None:
        self.end = end
        self.at = space.end() if (space := _SPACE.match(self.text, end)) else end

    def line(self) -> int:
        self._line += self.text.count("\n", self._counted, self.at)
        self._counted = self.at
        return self._line

    def on_new_line(self) -> bool:
        return self.at == len(self.text) or self.text.find("\n", self.end, self.at) >= 0

    def error(self, expected: str) -> CompileError:
        rest = self.text[self.at : self.at + 30].partition("\n")[0].rstrip()
        found = repr(rest) if rest else "the end of the file"
        place = Location("", f"line {self.line()}")
        return CompileError(f"not valid MLIR text: expected {expected}, found {found}", place)

    def sees(self, token: str | tuple[str, ...]) -> bool:
        return self.text.startswith(token, self.at)

    def accept(self, token: str) -> bool:
        if seen := self.text.startswith(token, self.at):
            self.move(self.at + len(token))
        return seen

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.error(repr(token))

    def match(self, pattern: re.Pattern[str]) -> str:
        """The token that matches, or an empty string."""
        if found := pattern.match(self.text, self.at):
            self.move(found.end())
        return found[0] if found else ""

    def need(self, pattern: re.Pattern[str], what: str) -> str:
        if token := self.match(pattern):
            return token
        raise self.error(what)

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise CompileError(f"the text nests deeper than the limit of {MAX_NESTING} levels")

    def listed[Item](self, opening: str, item: Callable[[], Item], closing: str) -> list[Item]:
        self.expect(opening)
        self.descend()
        items = [] if self.sees(closing) else self.separated(item)
        self.expect(closing)
        self.depth -= 1
        return items

    def separated[Item](self, item: Callable[[], Item]) -> list[Item]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def bracketed(self) -> str:
        """Skips from a `<` or `(` to its partner, and gives the text between them."""
        start, depth = self.at, 0
        for found in _BRACKET.finditer(self.text, start):
            mark = found[0]
            if mark in "<(":
                depth += 1
            elif mark in ">)":
                depth -= 1
            if not depth:
                self.move(found.end())
                return self.text[start + 1 : found.start()]
            if mark == '"':
                break
        raise self.error("a bracket that closes")

    def opaque(self, what: str) -> Opaque:
        name = self.need(_WORD, what)
        return Opaque(name, self.bracketed() if self.sees("<") else "")

    def type(self) -> str:
        text = str(self.opaque("a type"))
        return str(self.aliases.get(text, text)) if text[0] == "!" else text

    def types(self) -> tuple[str, ...]:
        """One type, or a list in brackets."""
        return tuple(self.listed("(", self.type, ")")) if self.sees("(") else (self.type(),)

    def signature(self) -> Signature:
        inputs = self.listed("(", self.type, ")")
        self.expect("->")
        return Signature(tuple(inputs), self.types())

    def dictionary(self) -> dict[str, Any]:
        return self.merged(self.listed("{", self._entry, "}"))

    def merged(self, entries: list[tuple[str, Any]]) -> dict[str, Any]:
        attrs: dict[str, Any] = {}
        for key, value in entries:
            if key in attrs:
                raise CompileError(f"attribute {key} is given twice")
            attrs[key] = value
        return attrs

    def _entry(self) -> tuple[str, Any]:
        key = self.need(_KEY, "an attribute's name")
        value = self.attribute() if self.accept("=") else True
        return unquoted(key) if key[0] == '"' else key, value

    def symbol(self) -> Symbol:
        name = self.need(SYMBOL, "a symbol")[1:]
        return Symbol(unquoted(name) if name[0] == '"' else name)

    def attribute(self, *, typed: bool = True) -> Any:
        """Unless `typed`, a colon after a number belongs to what follows."""
        if number := self.match(_NUMBER):
            return number_of(
                number, element_type(self.type()) if typed and self.accept(":") else None
            )
        if string := self.match(_STRING):
            return unquoted(string)
        if self.sees("["):
            return tuple(self.listed("[", self.attribute, "]"))
        if self.sees("{"):
            return self.dictionary()
        if self.sees("("):
            return self.signature()
        if self.sees("@"):
            return self.symbol()
        if self.sees("loc("):
            return Opaque("loc", self.location())
        return self._named(self.opaque("an attribute"))

    def _named(self, found: Opaque) -> Any:
        if found.name == "array":
            kind, _, body = found.body.partition(":")
            words = [word.strip() for word in body.split(",")] if body else []
            if not all(word in ("true", "false") or _NUMBER.fullmatch(word) for word in words):
                raise CompileError(f"array<{found.body[:60]}> is not a list of numbers")
            return tuple(number_of(word, element_type(kind.strip())) for word in words)
        if found.name in ("dense", "dense_resource"):
            self.expect(":")
            resources = None if found.name == "dense" else self.resources
            return Elements(found.body, self.type(), resources)
        if found.body:
            return found
        return _KEYWORDS.get(found.name, self.aliases.get(found.name, found))

    def location(self) -> str:
        """The text inside a `loc(...)`, if one follows."""
        if not self.sees("loc("):
            return ""
        self.at += 3
        return self.bracketed()
