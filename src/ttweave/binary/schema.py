"""A flatbuffer schema as data, and the short notation that we describe one in.

One declaration a line, continued by indenting:

    enum Name scalar: A B C=5          members count up from 0, or from the last given value
    union Name: A=3 alias:B            members count up from 1, likewise
    struct Name: field:scalar ...
    table Name: field:Type field:[Type] field:scalar=default field:scalar? _ ...

`?` marks a scalar without a default, and `_` a slot that we neither read nor write.
"""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

SCALARS = {
    "bool": "?", "u8": "B", "i8": "b", "u16": "H", "i16": "h", "u32": "I", "i32": "i",
    "u64": "Q", "i64": "q", "f32": "f", "f64": "d",
}  # fmt: skip


class Field(NamedTuple):
    """`slot` is its place in the vtable; a union also takes the slot before, for its tag."""

    type: str
    slot: int
    default: Any


@dataclass
class Schema:
    """Enums are (scalar, value by name), unions (tag, table) by member, structs scalar by field.
    For a table, `implied` has values that are written where a field is not given, and `unwritable`
    says why it cannot be written at all. A (table, field) in `dropped` may be given, but is not
    written."""

    hash: str
    enums: dict[str, tuple[str, dict[str, int]]] = field(default_factory=dict)
    unions: dict[str, dict[str, tuple[int, str]]] = field(default_factory=dict)
    structs: dict[str, dict[str, str]] = field(default_factory=dict)
    tables: dict[str, dict[str, Field]] = field(default_factory=dict)
    implied: dict[str, dict[str, Any]] = field(default_factory=dict)
    dropped: set[tuple[str, str]] = field(default_factory=set)
    unwritable: dict[str, str] = field(default_factory=dict)

    def scalar_format(self, type: str) -> str | None:
        """The `struct` code of a scalar or an enum."""
        return SCALARS.get(self.enums[type][0] if type in self.enums else type)

    def struct_format(self, type: str) -> str:
        return "".join(SCALARS[scalar] for scalar in self.structs[type].values())


def _numbered(members: list[str], first: int) -> dict[str, int]:
    numbers, following = {}, first
    for member in members:
        name, _, given = member.partition("=")
        numbers[name] = int(given or following)
        following = numbers[name] + 1
    return numbers


def parse_schema(hash: str, text: str) -> Schema:
    """Declarations may come in any order, except that enums and unions precede their tables."""
    schema = Schema(hash)
    for kind, name, scalar, body in re.findall(r"^(\w+) (\w+) ?(\w*):(.*(?:\n .*)*)", text, re.M):
        members = body.split()
        if kind == "enum":
            schema.enums[name] = scalar, _numbered(members, 0)
        elif kind == "union":
            schema.unions[name] = {
                member.partition(":")[0]: (tag, member.rpartition(":")[2])
                for member, tag in _numbered(members, 1).items()
            }
        elif kind == "struct":
            schema.structs[name] = dict(member.split(":") for member in members)
        else:
            schema.tables[name] = _fields(schema, members)
    return schema


def _fields(schema: Schema, members: list[str]) -> dict[str, Field]:
    fields, slot = {}, 0
    for member in members:
        if member != "_":
            name, _, declared = member.partition(":")
            declared, _, given = declared.partition("=")
            type = declared.rstrip("?")
            slot += type in schema.unions
            has_default = schema.scalar_format(type) and type == declared
            number = float if type in ("f32", "f64") else int
            fields[name] = Field(type, slot, number(given or 0) if has_default else None)
        slot += 1
    return fields


def _counted(numbers: dict[str, int], first: int) -> str:
    """The inverse of `_numbered`."""
    text, following = "", first
    for name, number in numbers.items():
        text += f" {name}" if number == following else f" {name}={number}"
        following = number + 1
    return text


def print_schema(schema: Schema) -> str:
    """What `parse_schema` reads. Saved binaries hold this text."""
    lines = [
        f"enum {name} {scalar}:{_counted(members, 0)}"
        for name, (scalar, members) in schema.enums.items()
    ]
    for name, union in schema.unions.items():
        tags = {m if m == table else f"{m}:{table}": tag for m, (tag, table) in union.items()}
        lines.append(f"union {name}:{_counted(tags, 1)}")
    for name, scalars in schema.structs.items():
        lines.append(f"struct {name}:" + "".join(f" {f}:{type}" for f, type in scalars.items()))
    for name, fields in schema.tables.items():
        line, following = f"table {name}:", 0
        for key, (type, slot, default) in sorted(fields.items(), key=lambda item: item[1].slot):
            gap = slot - following - (type in schema.unions)
            mark = "?" if default is None else f"={default}" if default else ""
            line += f"{' _' * gap} {key}:{type}{mark if schema.scalar_format(type) else ''}"
            following = slot + 1
        lines.append(line)
    return "\n".join(lines)
