"""Reads a flatbuffer of any schema into the plain data that `writer` takes."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from ttweave.binary.schema import Schema
from ttweave.errors import CompileError

_U32, _I32, _U16 = (struct.Struct(code).unpack_from for code in ("<I", "<i", "<H"))
type _Read = Callable[[int], Any]


class _Reader:
    """Shared children are decoded once, and all work is charged to a budget in proportion to the
    buffer, so that a damaged one cannot make it loop or swell."""

    def __init__(self, schema: Schema, buffer: bytes) -> None:
        self.schema = schema
        self.buffer = buffer
        self.budget = 8 * len(buffer)
        self.decoded: dict[tuple[str, int], Any] = {}
        self.layouts: dict[
            tuple[str, int], tuple[dict[str, Any], list[tuple[str, int, _Read]]]
        ] = {}

    def child(self, type: str, cell: int) -> Any:
        """What the offset in `cell` points to."""
        key = (type, cell + _U32(self.buffer, cell)[0])
        if (found := self.decoded.get(key)) is None:
            read = self.table if type in self.schema.tables else self.vector
            found = self.decoded[key] = read(*key)
        return found

    def vector(self, type: str, position: int) -> Any:
        count, start = _U32(self.buffer, position)[0], position + 4
        self.budget -= count
        if self.budget < 0 or start + count > len(self.buffer):
            raise ValueError("a vector runs past the end")
        if type in ("string", "[u8]"):
            raw = self.buffer[start : start + count]
            return raw.decode() if type == "string" else raw
        width, read = self.reader(type[1:-1])
        return tuple(map(read, range(start, start + count * width, width)))

    def reader(self, type: str) -> tuple[int, _Read]:
        """The width of a cell of this type, and how to read one."""
        schema, buffer = self.schema, self.buffer
        if type in schema.structs:
            packer, names = struct.Struct("<" + schema.struct_format(type)), schema.structs[type]
            return packer.size, lambda at: dict(
                zip(names, packer.unpack_from(buffer, at), strict=True)
            )
        if not (code := schema.scalar_format(type)):
            return 4, partial(self.child, type)
        packer, name = struct.Struct("<" + code), self.namer(type)
        return packer.size, lambda at: name(packer.unpack_from(buffer, at)[0])

    def namer(self, type: str) -> Callable[[Any], Any]:
        if type not in self.schema.enums:
            return bool if type == "bool" else lambda number: number
        return {number: name for name, number in self.schema.enums[type][1].items()}.__getitem__

    def union(self, members: dict[int, tuple[str, str]], to_tag: int, cell: int) -> Any:
        name, type = members[self.buffer[cell + to_tag]]
        return name, self.child(type, cell)

    def table(self, type: str, position: int) -> dict[str, Any]:
        key = (type, position - _I32(self.buffer, position)[0])
        defaults, cells = self.layouts.get(key) or self.lay_out(*key)
        return defaults | {name: read(position + offset) for name, offset, read in cells}

    def lay_out(
        self, type: str, vtable: int
    ) -> tuple[dict[str, Any], list[tuple[str, int, _Read]]]:
        if vtable < 0:
            raise ValueError("a table starts before the buffer")
        length = _U16(self.buffer, vtable)[0]

        def offset_of(slot: int) -> int:
            return int(_U16(self.buffer, vtable + 4 + 2 * slot)[0]) if 4 + 2 * slot < length else 0

        defaults = {}
        cells: list[tuple[str, int, _Read]] = []
        for name, (kind, slot, default) in self.schema.tables[type].items():
            if not (offset := offset_of(slot)):
                if default is not None:
                    defaults[name] = self.namer(kind)(default)
            elif (members := self.schema.unions.get(kind)) is not None:
                by_tag = {tag: (member, table) for member, (tag, table) in members.items()}
                read = partial(self.union, by_tag, offset_of(slot - 1) - offset)
                cells.append((name, offset, read))
            else:
                cells.append((name, offset, self.reader(kind)[1]))
        layout = self.layouts[type, vtable] = defaults, cells
        return layout


def read_buffer(
    schema: Schema, root: str, identifier: bytes, buffer: bytes, origin: object
) -> dict[str, Any]:
    """Decodes a size-prefixed buffer. `origin` names it in errors."""
    if buffer[8:12] != identifier:
        raise CompileError(f"{origin} is not a {identifier.decode()} flatbuffer")
    if (expected := _U32(buffer, 0)[0] + 4) > len(buffer):
        raise CompileError(f"{origin} is truncated: it has {len(buffer)} of {expected} bytes")
    try:
        content: dict[str, Any] = _Reader(schema, buffer).child(root, 4)
    except KeyError as error:
        raise CompileError(
            f"{origin} uses an op or a value ({error}) that we do not know"
        ) from None
    except (struct.error, ValueError, IndexError) as error:
        raise CompileError(f"{origin} is damaged: {error}") from None
    return content
