"""Writes plain Python data as a flatbuffer of any schema.

A table or struct is a dict, a vector a sequence (or bytes), an enum its member's name, and a
union a (member, dict) pair. A dict object, a string or bytes that occur twice are written once.

The `flatbuffers` package makes several Python calls for each field. This packs a whole table in
one call, from a layout worked out once for each set of fields, which a compile's budget needs.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from ttweave.binary.schema import Schema
from ttweave.errors import CompileError

_MAX_BYTES = 2**31 - 1
_U32 = struct.Struct("<I")
PREFACE_AT = 12  # after the size, the root's offset and the identifier


class LackingError(CompileError):
    """The schema has no place for something. `within` holds the enclosing tables, inmost first."""

    def __init__(self, fault: str) -> None:
        super().__init__(
            f"the target runtime's schema {fault}; use a runtime nearer to ttweave's own version"
        )
        self.within: list[dict[str, Any]] = []


class _Members(dict[str, Any]):
    """Of an enum or a union."""

    def __init__(self, type: str, members: Mapping[str, Any]) -> None:
        super().__init__(members)
        self.type = type

    def __missing__(self, member: str) -> NoReturn:
        raise LackingError(f"has no {self.type}.{member}, which this model needs")


class _Layout(NamedTuple):
    """A table with one set of fields. Each cell is (field, converter, offset or None): with an
    offset, the converter writes a child, and the cell points to it."""

    packer: struct.Struct
    cells: list[tuple[str, Callable[[Any], Any] | None, int | None]]
    vtable: int
    alignment: int


class _Writer:
    """Builds back to front, so positions count from the end of the buffer."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.chunks: list[bytes] = []
        self.size = 0
        self.layouts: dict[tuple[str, ...], _Layout] = {}
        self.written: dict[object, int] = {}

    def put(self, chunk: bytes, alignment: int = 4, skew: int = 0) -> int:
        """Adds a chunk whose byte number `skew` must be aligned."""
        padding = -(self.size + len(chunk) - skew) % alignment
        self.chunks.append(chunk + bytes(padding) if padding else chunk)
        self.size += len(chunk) + padding
        return self.size

    def string(self, text: str) -> int:
        if (position := self.written.get(text)) is None:
            encoded = text.encode(errors="replace")
            position = self.written[text] = self.put(_U32.pack(len(encoded)) + encoded + b"\0")
        return position

    def vector(self, element: str, items: Sequence[Any]) -> int:
        schema, count = self.schema, len(items)
        if element in schema.tables:
            known = self.written.get
            positions = [known(id(item)) or self.table(element, item) for item in items]
            start = self.size + 4 * count
            offsets = [start - 4 * i - position for i, position in enumerate(positions)]
            return self.put(struct.pack(f"<{count + 1}I", count, *offsets))
        if isinstance(items, bytes):
            if (position := self.written.get(items)) is None:
                position = self.written[items] = self.put(_U32.pack(count) + items, 8, 4)
            return position
        code, convert = self.inline(element)
        packed = struct.pack(
            f"<I{code * count}", count, *(map(convert, items) if convert else items)
        )
        return self.put(packed, 8, 4)

    def inline(self, type: str) -> tuple[str, Callable[[Any], Any] | None]:
        """The `struct` code of a scalar, enum or struct, and what turns a value into its item."""
        schema = self.schema
        if type in schema.structs:
            packer, names = struct.Struct("<" + schema.struct_format(type)), schema.structs[type]
            return f"{packer.size}s", lambda value: packer.pack(*[value[name] for name in names])
        members = _Members(type, schema.enums[type][1]) if type in schema.enums else None
        return str(schema.scalar_format(type)), None if members is None else members.__getitem__

    def table(self, type: str, fields: dict[str, Any]) -> int:
        if (position := self.written.get(id(fields))) is not None:
            return position
        given = self.schema.implied[type] | fields if type in self.schema.implied else fields
        key = (type, *given)
        try:
            packer, cells, vtable, alignment = self.layouts.get(key) or self.lay_out(key)
            items = [write(given[name]) if write else given[name] for name, write, _ in cells]
        except LackingError as error:
            error.within.append(fields)
            raise
        padding = -(self.size + packer.size) % alignment
        position = self.size = self.size + packer.size + padding
        for i, (_, _, offset) in enumerate(cells):
            if offset:
                items[i] = position - offset - items[i]
        self.chunks.append(packer.pack(vtable - position, *items) + bytes(padding))
        self.written[id(fields)] = position
        return position

    def parts(self, type: str) -> list[tuple[int, str, Callable[[Any], Any] | None, bool]]:
        """The cells of one field: slot shift, `struct` code, converter, and if it points."""
        schema = self.schema
        if type in schema.unions:
            members = _Members(type, schema.unions[type])
            return [
                (-1, "B", lambda value: members[value[0]][0], False),
                (0, "I", lambda value: self.table(members[value[0]][1], value[1]), True),
            ]
        if type == "string":
            return [(0, "I", self.string, True)]
        if type in schema.tables:
            return [(0, "I", lambda value: self.table(type, value), True)]
        if type.startswith("["):
            return [(0, "I", lambda value: self.vector(type[1:-1], value), True)]
        return [(0, *self.inline(type), False)]

    def lay_out(self, key: tuple[str, ...]) -> _Layout:
        type = key[0]
        names = [name for name in key[1:] if (type, name) not in self.schema.dropped]
        declared = self.schema.tables.get(type)
        if declared is None or (lacking := set(names) - declared.keys()):
            what = type if declared is None else f"{type}.{min(lacking)}"
            raise LackingError(f"has no {what}, which this model needs")
        if fault := self.schema.unwritable.get(type):
            raise LackingError(fault)
        codes, cells, offsets, alignment = "<i", [], {}, 4
        for name in names:
            for shift, code, convert, points in self.parts(declared[name].type):
                size = struct.calcsize(code)
                width = min(8, size & -size)
                codes += "x" * (-struct.calcsize(codes) % width)
                offset = offsets[declared[name].slot + shift] = struct.calcsize(codes)
                cells.append((name, convert, offset if points else None))
                codes, alignment = codes + code, max(alignment, width)
        packer = struct.Struct(codes)
        slots = [offsets.get(slot, 0) for slot in range(max(offsets, default=-1) + 1)]
        vtable = self.put(
            struct.pack(f"<{len(slots) + 2}H", 2 * len(slots) + 4, packer.size, *slots)
        )
        layout = self.layouts[key] = _Layout(packer, cells, vtable, alignment)
        return layout


def write_buffer(
    schema: Schema, root: str, identifier: bytes, content: dict[str, Any], preface: bytes = b""
) -> bytes:
    """A size-prefixed buffer with a file identifier. Readers of flatbuffers skip the `preface`."""
    writer = _Writer(schema)
    try:
        position = writer.table(root, content)
    except struct.error:
        raise CompileError(
            "a tensor has an axis of 2^31 elements or more, which the binary cannot describe"
        ) from None
    preface += bytes(-(PREFACE_AT + len(preface) + writer.size) % 8)
    size = 8 + len(preface) + writer.size
    if size > _MAX_BYTES:
        raise CompileError("the program is larger than the 2 GiB that a flatbuffer can hold")
    header = struct.pack("<II4s", size, size - position, identifier) + preface
    return b"".join([header, *reversed(writer.chunks)])
