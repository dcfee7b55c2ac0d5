"""Binaries for another version of tt-mlir's runtime.

Our schema says what we need, by name; the runtime's says where each of those things goes. Such a
binary carries the result, in bytes that nothing points to, so that ttweave opens it anywhere.
"""

import hashlib
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from ttweave.binary.reader import read_buffer
from ttweave.binary.schema import SCALARS, Field, Schema, parse_schema, print_schema
from ttweave.binary.ttnn_schema import COMMIT, SCHEMA
from ttweave.binary.writer import PREFACE_AT, LackingError, write_buffer
from ttweave.device_ir.op import DEVICE_OPS, DeviceOp
from ttweave.errors import CompileError, Location
from ttweave.files import decode_text, read_bytes, reporting

_ROOT = "TTNNBinary"
_FOLDER = Path("ttmlir/Target/TTNN")
_GENERATED = "binary_bfbs_generated.h"
_MARK = b"ttweave.schema "
_EMPTY = "[Unused]"
_MAX_BYTES = 1 << 24
_MAX_SLOT = 1000


class _Projection:
    """Walks both schemas by field name. The result has our names and structure, and their numbers;
    what they lack, or hold as another kind of thing, is left out."""

    def __init__(self, theirs: Schema, hash: str) -> None:
        self.theirs, self.schema = theirs, Schema(hash, tables={"Unused": {}})
        self.paired: dict[str, str] = {}

    def type(self, ours: str, other: str) -> str | None:
        """The type in the result, if `other` can hold what `ours` does."""
        if ours == _EMPTY:
            return ours if other.startswith("[") else None
        if ours.startswith("["):
            inner = other.startswith("[") and self.type(ours[1:-1], other[1:-1])
            return f"[{inner}]" if inner and (inner == "u8") == (ours == "[u8]") else None
        if ours in SCALARS:
            scalar = self.theirs.enums[other][0] if other in self.theirs.enums else other
            return scalar if scalar in SCALARS and (scalar[0] == "f") == (ours[0] == "f") else None
        if ours == "string":
            return ours if other == ours else None
        if ours not in self.paired and self.declare(ours, other):
            self.paired[ours] = other
        return ours if self.paired.get(ours) == other else None

    def declare(self, ours: str, other: str) -> bool:
        theirs, schema = self.theirs, self.schema
        if ours in SCHEMA.enums and other in theirs.enums:
            scalar, numbers = theirs.enums[other]
            if scalar not in SCALARS:
                return False
            schema.enums[ours] = (
                scalar,
                {m: numbers[m] for m in SCHEMA.enums[ours][1] if m in numbers},
            )
        elif ours in SCHEMA.unions and other in theirs.unions:
            members = theirs.unions[other]
            schema.unions[ours] = {
                member: (members[member][0], table)
                for member, (_, table) in SCHEMA.unions[ours].items()
                if member in members and self.type(table, members[member][1])
            }
        elif ours in SCHEMA.structs and other in theirs.structs:
            mine, given = SCHEMA.structs[ours], theirs.structs[other]
            moved = any(a != b and b in mine for a, b in zip(mine, given, strict=False))
            if moved or [*mine.values()] != [*given.values()]:
                return False
            schema.structs[ours] = mine
        elif ours in SCHEMA.tables and other in theirs.tables:
            schema.tables[ours] = {
                name: Field(type, *found[1:])
                for name, field in SCHEMA.tables[ours].items()
                if (found := theirs.tables[other].get(name)) and 0 <= found.slot < _MAX_SLOT
                if (type := self.type(field.type, found.type))
            }
        else:
            return False
        return True


def _projected(theirs: Schema, hash: str, origin: object) -> _Projection:
    roots = [name for name in theirs.tables if name.rpartition(".")[2] == _ROOT]
    projection = _Projection(theirs, hash)
    if not roots or not projection.type(_ROOT, roots[0]):
        raise CompileError(f"{origin} is not the schema of a .ttnn file: it has no {_ROOT}")
    projection.schema.tables["SystemDescRoot"] = SCHEMA.tables["SystemDescRoot"]
    for name in (_ROOT, "SystemDesc"):
        needed = {"schema_hash", "programs"} if name == _ROOT else {"chip_descs"}
        if lacking := needed - projection.schema.tables.get(name, {}).keys():
            raise CompileError(f"{origin} has no {name}.{min(lacking)}; that runtime is too old")
    return projection


def _default(schema: Schema, field: Field) -> Any:
    if field.type not in schema.enums:
        return field.default
    return next((m for m, n in schema.enums[field.type][1].items() if n == field.default), None)


def _for_writing(projection: _Projection, required: dict[str, list[str]]) -> Schema:
    """An empty list, or a fact about the chip, is left out if the runtime has no field for it."""
    schema = projection.schema
    for table, fields in schema.tables.items():
        if unknown := set(required.get(projection.paired.get(table, ""), ())) - fields.keys():
            schema.unwritable[table] = f"requires {table}.{min(unknown)}, which we do not know"
        for name, ours in SCHEMA.tables[table].items():
            if name in fields:
                meant = _default(SCHEMA, ours)
                if meant is not None and meant != _default(schema, fields[name]):
                    schema.implied.setdefault(table, {})[name] = meant
            elif ours.type == _EMPTY or table == "ChipDesc":
                schema.dropped.add((table, name))
    return schema


def lacking_ops(schema: Schema) -> frozenset[DeviceOp]:
    """The device ops that have no table in this schema."""
    tables = schema.unions.get("OpType", {})
    return frozenset(op for op in DEVICE_OPS.values() if op.format.table not in tables)


def open_schema(path: Path, hash: str | None) -> Schema:
    """From a tt-mlir checkout, a `.bfbs`, or the generated header, which holds its own hash."""
    from ttweave.binary import fbs

    with reporting("read", path):
        is_folder = path.is_dir()
        built = sorted(path.glob(f"*/include/{_FOLDER}/{_GENERATED}")) if is_folder else []
    if built and not hash:
        if len({read_bytes(header) for header in built}) > 1:
            raise CompileError(f"{path} has builds that differ; name one: {built[0]}, {built[1]}")
        return open_schema(built[0], None)
    if is_folder:
        root = path / "include" / _FOLDER / "binary.fbs"
        if not root.is_file():
            raise CompileError(f"{path} is not a tt-mlir checkout: it has no {root}")
        declared = fbs.read_sources(root, path / "include")
    elif b"BFBS" in (content := read_bytes(path, _MAX_BYTES))[4:12]:
        declared = fbs.read_compiled(content, path)
    elif array := re.search(rb"bfbsData\[\d*\]\s*=\s*\{([^{}]*)\}", content):
        own = hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
        if hash not in (None, own):
            raise CompileError(f"{path} has the hash {own}, not {hash}")
        numbers = re.findall(rb"0x([0-9A-Fa-f]{2})", array[1])
        declared, hash = fbs.read_compiled(bytes.fromhex(b"".join(numbers).decode()), path), own
    else:
        raise CompileError(f"{path} is not a tt-mlir checkout, a .bfbs or a {_GENERATED}")
    if not hash:
        raise CompileError(
            f"the runtime compares a hash that only its build knows, and {path} is not a built "
            "checkout; give --schema-hash, which `ttrt read --section version` prints for any "
            "binary that the runtime accepts"
        )
    schema = _for_writing(_projected(declared.schema, hash, path), declared.required)
    if hash == SCHEMA.hash:
        if (schema.unions, schema.tables) != (SCHEMA.unions, SCHEMA.tables):
            raise CompileError(f"{hash} is the hash of tt-mlir {COMMIT[:12]}, but not of {path}")
        return SCHEMA
    return schema


def write_binary(schema: Schema, content: dict[str, Any]) -> bytes:
    """`content` is the root table, without the fields that name the schema."""
    is_ours = schema is SCHEMA
    names = {"schema_hash": schema.hash, "ttmlir_git_hash": COMMIT if is_ours else ""}
    preface = b"" if is_ours else _MARK + f"{schema.hash}\n{print_schema(schema)}\0".encode()
    try:
        return write_buffer(schema, _ROOT, b"TTNN", content | names, preface)
    except LackingError as error:
        for fields in error.within:
            if "loc_info" in fields:
                error.at(Location(fields["debug_info"], fields["loc_info"]))
        raise


def read_binary(buffer: bytes, origin: object) -> dict[str, Any]:
    """The root table. `origin` names the buffer in errors."""
    schema = SCHEMA
    if buffer.startswith(_MARK, PREFACE_AT):
        start = PREFACE_AT + len(_MARK)
        text = decode_text(buffer[start : start + _MAX_BYTES].partition(b"\0")[0], origin)
        try:
            schema = _described(text)
        except ValueError, LookupError, CompileError:
            raise CompileError(f"{origin} is damaged: its schema cannot be read") from None
    header = Schema("", tables={_ROOT: {"schema_hash": schema.tables[_ROOT]["schema_hash"]}})
    found = read_buffer(header, _ROOT, b"TTNN", buffer, origin).get("schema_hash")
    if found != schema.hash:
        raise CompileError(
            f"{origin} was written for the schema {found}, but this ttweave reads {SCHEMA.hash}, "
            "and what it wrote itself with --schema"
        )
    return read_buffer(schema, _ROOT, b"TTNN", buffer, origin)


@lru_cache(8)
def _described(text: str) -> Schema:
    """Projected again, so that a file cannot make up a structure, such as a recursive one."""
    hash, _, declarations = text.partition("\n")
    return _projected(parse_schema(hash, declarations), hash, "it").schema
