"""Reads a flatbuffer schema: `.fbs` sources, or the `.bfbs` that flatc makes of them.

Types go by their qualified names. A field whose type the codec has no use for is left out.
"""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ttweave.binary.reader import read_buffer
from ttweave.binary.schema import Field, Schema, parse_schema
from ttweave.errors import CompileError
from ttweave.files import read_text

_SCALARS = {
    "bool": "bool", "byte": "i8", "ubyte": "u8", "short": "i16", "ushort": "u16", "int": "i32",
    "uint": "u32", "long": "i64", "ulong": "u64", "float": "f32", "double": "f64",
    "float32": "f32", "float64": "f64", "string": "string",
    **{f"{u}int{bits}": f"{u or 'i'}{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
}  # fmt: skip
_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.S)
_STATEMENT = re.compile(
    r"\b(?:namespace\s+([\w.]+)\s*;|(enum|union|struct|table)\s+(\w+)([^{};]*+)\{([^{}]*+)\})"
)
_FIELD = re.compile(r"(\w+):(\[?)([\w.]+)(:\w+)?\]?(?:=([^(]+))?(?:\((.*)\))?")
_MALFORMED = (LookupError, ValueError, TypeError, RecursionError, struct.error)


class Declarations(NamedTuple):
    """`required` has the fields, by table, without which a reader rejects a buffer."""

    schema: Schema
    required: dict[str, list[str]]


def _add_structs(schema: Schema, nested: dict[str, dict[str, str]]) -> None:
    def flattened(type: str, prefix: str) -> Iterator[tuple[str, str]]:
        for name, member in nested[type].items():
            if member in nested:
                yield from flattened(member, f"{prefix}{name}.")
            else:
                yield prefix + name, member

    schema.structs.update({type: dict(flattened(type, "")) for type in nested})


def read_sources(root: Path, include: Path) -> Declarations:
    """The file `root`, and those that it includes from the folder `include`."""
    paths, declared = [root], {}
    for path in paths:
        text = _COMMENT.sub(lambda found: found[1] or " ", read_text(path))
        for name in re.findall(r'\binclude\s*"([^"]+)"', text):
            beside = path.parent / name
            if (other := (beside if beside.is_file() else include / name).resolve()) not in paths:
                paths.append(other)
        namespace = ""
        for opened, kind, name, head, body in _STATEMENT.findall(text):
            if opened:
                namespace = f"{opened}."
            else:
                declared[namespace + name] = kind, "".join(head.split()), "".join(body.split())
    try:
        return _from_statements(declared)
    except _MALFORMED as error:
        raise CompileError(f"cannot read the schema {root}: {error!r}") from None


def _from_statements(declared: dict[str, tuple[str, str, str]]) -> Declarations:
    def resolved(name: str, user: str) -> str:
        scopes = user.split(".")
        candidates = [".".join([*scopes[:depth], name]) for depth in range(len(scopes))][::-1]
        return _SCALARS.get(name) or next((c for c in candidates if c in declared), name)

    schema, nested = Schema(""), {}
    required: dict[str, list[str]] = {}
    for type, (kind, head, body) in declared.items():
        if kind in ("enum", "union"):
            members, following = {}, int(kind == "union")
            for member in filter(None, re.sub(r"\([^()]*\)", "", body).split(",")):
                name, _, given = member.partition("=")
                members[name] = int(given, 0) if given else following
                following = members[name] + 1
            if kind == "union":
                schema.unions[type] = {
                    m.partition(":")[0].replace(".", "_"): (tag, resolved(m.split(":")[-1], type))
                    for m, tag in members.items()
                }
            else:
                members = {m: 1 << n % 64 if "bit_flags" in head else n for m, n in members.items()}
                schema.enums[type] = _SCALARS[head[1:].partition("(")[0]], members
    for type, (kind, _, body) in declared.items():
        if kind not in ("struct", "table"):
            continue
        fields, slot = {}, -1
        for text in filter(None, body.split(";")):
            if not (found := _FIELD.fullmatch(text)):
                raise ValueError(f"{type} has the field {text[:80]}")
            name, opened, element, length, default, marks = found.groups("")
            element = resolved(element, type)
            numbered = re.search(r"\bid:(\d+)", marks)
            slot = int(numbered[1]) if numbered else slot + 1 + (element in schema.unions)
            if "deprecated" not in marks.split(","):
                held = f"[{element}{length}]" if opened else element
                fields[name] = Field(held, slot, _default(schema, held, default))
                if opened and element in schema.unions:  # the members' tags are a list of their own
                    fields[f"{name}_type"] = Field("[u8]", slot - 1, None)
            if "required" in marks.split(","):
                required.setdefault(type, []).append(name)
        if kind == "struct":
            nested[type] = {name: field.type for name, field in fields.items()}
        else:
            schema.tables[type] = fields
    _add_structs(schema, nested)
    return Declarations(schema, required)


def _default(schema: Schema, type: str, text: str) -> float | None:
    if text == "null" or not schema.scalar_format(type):
        return None
    named = {"": 0, "false": 0, "true": 1} | (schema.enums[type][1] if type in schema.enums else {})
    if (word := text.rpartition(".")[2] if type in schema.enums else text) in named:
        text = str(named[word])
    return float(text) if type in ("f32", "f64") else int(text, 0)


_REFLECTION = parse_schema(
    "",
    """
enum Base i8: none tag bool i8 u8 i16 u16 i32 u32 i64 u64 f32 f64 string vector object union
  array vector64
table Type: base:Base element:Base index:i32=-1
table Member: name:string value:i64 _ union_type:Type
table Enum: name:string values:[Member] is_union:bool underlying_type:Type
table Field: name:string type:Type id:u16 _ default_integer:i64 default_real:f64 deprecated:bool
  required:bool _ _ _ optional:bool
table Object: name:string fields:[Field] is_struct:bool
table Schema: objects:[Object] enums:[Enum]
""",
)


def read_compiled(content: bytes, origin: object) -> Declarations:
    """A `.bfbs`, with or without a size prefix."""
    if content[4:8] == b"BFBS":
        content = struct.pack("<I", len(content)) + content
    root = read_buffer(_REFLECTION, "Schema", b"BFBS", content, origin)
    try:
        return _from_reflection(root["objects"], root["enums"])
    except _MALFORMED as error:
        raise CompileError(f"{origin} is damaged: {error!r}") from None


def _from_reflection(objects: list[Any], enums: list[Any]) -> Declarations:
    def named(base: str, index: int) -> str:
        return base if index < 0 else str((objects if base == "object" else enums)[index]["name"])

    def type_of(type: dict[str, Any]) -> str:
        if type["base"] == "vector":
            return f"[{named(type['element'], type['index'])}]"
        return "" if type["base"] in ("array", "vector64") else named(type["base"], type["index"])

    schema, nested = Schema(""), {}
    required: dict[str, list[str]] = {}
    for enum in enums:
        if enum["is_union"]:
            schema.unions[enum["name"]] = {
                m["name"]: (m["value"], type_of(m["union_type"]))
                for m in enum["values"]
                if m["value"]
            }
        else:
            members = {member["name"]: member["value"] for member in enum["values"]}
            schema.enums[enum["name"]] = enum["underlying_type"]["base"], members
    for each in objects:
        fields = {}
        for field in sorted(each["fields"], key=lambda field: field["id"]):
            if not field["deprecated"] and field["type"]["base"] != "tag":
                type = type_of(field["type"])
                default = field["default_real" if type in ("f32", "f64") else "default_integer"]
                has_default = schema.scalar_format(type) and not field["optional"]
                fields[field["name"]] = Field(type, field["id"], default if has_default else None)
            if field["required"]:
                required.setdefault(each["name"], []).append(field["name"])
        if each["is_struct"]:
            nested[each["name"]] = {name: field.type for name, field in fields.items()}
        else:
            schema.tables[each["name"]] = fields
    _add_structs(schema, nested)
    return Declarations(schema, required)
