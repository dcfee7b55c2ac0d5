"""Operations, regions and functions.

Any op is read in the generic form. Modules and `func.func` are read in their own forms too, and
any other custom form is taken as operands and literals, a colon, and types, on one line.
"""

import re
from typing import Any

from ttweave.errors import CompileError, Location
from ttweave.frontends.mlir_syntax.literals import STRING, unquoted
from ttweave.frontends.mlir_syntax.scanner import NAME, Scanner
from ttweave.frontends.mlir_syntax.tree import Block, Function, Module, Operation, Port, Signature

_ID = r"%[\w.$-]++"
_VALUE = re.compile(rf"{_ID}(?:#[0-9]++)?")
_RESULT = re.compile(rf"{_ID}(?::[0-9]{{1,3}}+)?")
_OP_NAME = re.compile(rf"{NAME}|{STRING}")
_ALIAS = re.compile(r"[#!][\w.$-]++(?=\s*=)")
_LABEL = re.compile(r"\^[\w.$-]+")
_VISIBILITY = re.compile(r"(?:private|public|nested)\b")
_RESOURCE = re.compile(rf'({STRING}|(?<![\w.$-])[\w.$-]++)\s*:\s*("0x[^"]*+")')
_PLAIN_LOCATION = re.compile(rf"(#[\w.]++) = loc\(({STRING}(?:\(#\w++\)|:\d++:\d++)?)\)")
_PLAIN_LINE = re.compile(
    rf'({_ID}) = "([\w.]++)"\(((?:{_ID}(?:, )?)*+)\)( [^\n]{{1,1000}}?)'
    rf"(?: loc\((#\w++|{STRING}\({STRING}\))\))?\r?\n"
)
_CONTAINERS = ("module", "builtin.module", "ttcore.device_module", "tt.device_module")
_NO_TYPES = Signature((), ())


def parse(text: str) -> Module:
    parser = _Parser(text)
    try:
        return parser.file()
    except CompileError as error:
        raise error.at(Location("", f"line {parser.line()}")) from None


class _Parser(Scanner):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.module = Module()
        self.tails: dict[str, tuple[dict[str, Any], Signature]] = {}

    def file(self) -> Module:
        while self.at < len(self.text):
            if plain := _PLAIN_LOCATION.match(self.text, self.at):
                self.module.locations[plain[1]] = plain[2]
                self.move(plain.end())
            elif alias := self.match(_ALIAS):
                self.expect("=")
                if self.sees("loc("):
                    self.module.locations[alias] = self.location()
                else:
                    self.aliases[alias] = self.attribute()
            elif self.sees("{-#"):
                self._resources()
            else:
                self._collect(self.operation())
        return self.module

    def _resources(self) -> None:
        if (end := self.text.find("#-}", self.at)) < 0:
            raise self.error("resources that end with '#-}'")
        for name, blob in _RESOURCE.findall(self.text, self.at, end):
            self.resources[name.strip('"')] = blob
        self.move(end + 3)

    def _collect(self, operation: Operation) -> None:
        if operation.name in _CONTAINERS:
            self.module.attrs |= operation.attrs
            for block in (block for region in operation.regions for block in region):
                for inner in block.operations:
                    self._collect(inner)
        elif operation.name == "func.func" and any(operation.regions):
            function = _function(operation)
            if self.module.functions.setdefault(function.name, function) is not function:
                raise CompileError(f"function @{function.name} is defined twice")

    def operation(self) -> Operation:
        line = self.line()
        # Most lines repeat the attributes and types of an earlier one, which are parsed once.
        plain = _PLAIN_LINE.match(self.text, self.at)
        if plain and (tail := self.tails.get(plain[4])):
            self.move(plain.end())
            operands = plain[3].split(", ") if plain[3] else ()
            return Operation(plain[2], (plain[1],), operands, *tail, line, loc=plain[5] or "")
        results = self._results()
        name = self.need(_OP_NAME, "an operation")
        operation = Operation(name, results, (), {}, _NO_TYPES, line)
        if name[0] == '"':
            operation.name = unquoted(name)
            self._generic(operation)
            if plain and self.end == plain.end(4) and not operation.regions:
                self.tails[plain[4]] = dict(operation.attrs), operation.signature
        elif name in _CONTAINERS:
            self._container(operation)
        elif name == "func.func":
            self._function(operation)
        else:
            self._custom(operation)
        operation.loc = self.location()
        return operation

    def _results(self) -> list[str]:
        if not self.sees("%"):
            return []
        names = []
        for group in self.separated(lambda: self.need(_RESULT, "a result")):
            name, _, count = group.partition(":")
            names += [name, *(f"{name}#{index}" for index in range(1, int(count or 1)))]
        self.expect("=")
        return names

    def _value(self) -> str:
        return self.need(_VALUE, "a value").removesuffix("#0")

    def _generic(self, operation: Operation) -> None:
        operation.operands = self.listed("(", self._value, ")")
        entries: list[tuple[str, Any]] = []
        if self.accept("<"):
            entries += self.dictionary().items()
            self.expect(">")
        if self.sees("("):
            operation.regions = self.listed("(", lambda: self._region([]), ")")
        if self.sees("{"):
            entries += self.dictionary().items()
        operation.attrs = self.merged(entries)
        self.expect(":")
        operation.signature = self.signature()

    def _custom(self, operation: Operation) -> None:
        attrs: dict[str, Any] = {}
        operands, literals, open_brackets = [], [], 0
        while open_brackets or not (self.on_new_line() or self.sees((":", "}", "loc("))):
            if self.sees("%"):
                operands.append(self._value())
            elif self.sees("{"):
                attrs |= self.dictionary()
            elif self.accept("("):
                open_brackets += 1
            elif open_brackets and self.accept(")"):
                open_brackets -= 1
            elif not self.accept(","):
                literals.append(self.attribute(typed=False))
        operation.operands, operation.literals, operation.attrs = operands, literals, attrs
        if not self.accept(":"):
            return
        inputs = self.types() if self.sees("(") else tuple(self.separated(self.type))
        if self.accept("->"):
            results = self.types() if self.sees("(") else tuple(self.separated(self.type))
            operation.signature = Signature(inputs, results)
        else:
            operation.signature = (
                Signature((), inputs) if operation.results else Signature(inputs, ())
            )

    def _region(self, arguments: list[Port]) -> list[Block]:
        self.expect("{")
        self.descend()
        blocks = [] if self.sees(("^", "}")) else [Block(arguments, [])]
        while not self.accept("}"):
            if self.match(_LABEL):
                blocks.append(
                    Block(self.listed("(", self._port, ")") if self.sees("(") else [], [])
                )
                self.expect(":")
            else:
                blocks[-1].operations.append(self.operation())
        self.depth -= 1
        return blocks

    def _port(self, *, has_attrs: bool = True) -> Port:
        if name := self.match(_VALUE):
            self.expect(":")
        port = Port(name, self.type(), self.dictionary() if has_attrs and self.sees("{") else {})
        self.location()
        return port

    def _attributes(self) -> dict[str, Any]:
        return self.dictionary() if self.accept("attributes") else {}

    def _container(self, operation: Operation) -> None:
        if self.sees("@"):
            self.symbol()
        operation.attrs = self._attributes()
        operation.regions = [self._region([])]

    def _function(self, operation: Operation) -> None:
        """Leaves the op as its generic form would."""
        visibility, name = self.match(_VISIBILITY), self.symbol().name
        arguments, results = self.listed("(", self._port, ")"), []
        if self.accept("->"):
            bare = not self.sees("(")
            results = [self._port(has_attrs=False)] if bare else self.listed("(", self._port, ")")
        inputs, outputs = (tuple(port.type for port in ports) for ports in (arguments, results))
        operation.attrs = self._attributes() | {
            "sym_name": name,
            "sym_visibility": visibility,
            "function_type": Signature(inputs, outputs),
            "arg_attrs": tuple(port.attrs for port in arguments),
            "res_attrs": tuple(port.attrs for port in results),
        }
        operation.regions = [self._region(arguments)] if self.sees("{") else []


def _function(operation: Operation) -> Function:
    name, signature = operation.attrs.get("sym_name"), operation.attrs.get("function_type")
    blocks = [block for region in operation.regions for block in region]
    if not isinstance(name, str) or not isinstance(signature, Signature):
        raise CompileError("a function lacks its name or its type")
    if len(blocks) > 1:
        raise CompileError(f"function @{name} has branches; only straight-line code is supported")

    def with_attrs(ports: list[Port], key: str) -> list[Port]:
        attrs: Any = operation.attrs.get(key) or ({},) * len(ports)
        kinds = [type(each) for each in attrs] if isinstance(attrs, tuple) else None
        if kinds != [dict] * len(ports):
            raise CompileError(f"the {key} of function @{name} do not match its type")
        return [port._replace(attrs=each) for port, each in zip(ports, attrs, strict=True)]

    return Function(
        name,
        with_attrs(blocks[0].arguments, "arg_attrs"),
        with_attrs([Port("", type, {}) for type in signature.results], "res_attrs"),
        blocks[0].operations,
        operation.attrs.get("sym_visibility") == "private",
        operation.attrs,
    )
