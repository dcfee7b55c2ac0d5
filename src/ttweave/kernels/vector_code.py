"""Writes a region's operations as statements on one vector.

SFPI's compiler cannot spill its eight registers. So only the last result stays in one, where the
next operation finds it, and each other value that is still needed is kept in the scratch tile.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ttweave.device_ir.chip import tile_bytes
from ttweave.device_ir.launch import Buffer
from ttweave.device_ir.program import BFLOAT16, UINT16, UINT32, Spec
from ttweave.device_ir.region import NUMBER, Region
from ttweave.kernels.text import filled, source, with_functions
from ttweave.kernels.vector_ops import BOOLEAN, INTEGER, vector_op

MOST_TILES = 7  # of the registers' eight, beside the scratch tile
_SLOTS = range(6, 32)  # the functions keep their own values in those before
_MOST_INSTRUCTIONS = 3000  # 12 kB, of the 69 that the five kernels of a core share
_MOST_NUMBERS = 128
_IN_THE_TEXT = {0, 1, 0x3F800000}  # any other number may be a size


class TooLargeError(Exception):
    """The region does not fit one kernel."""


class Sink(NamedTuple):
    """A statement that takes a value, as {}."""

    value: int
    code: str


def lane_buffer(spec: Spec, pages: int) -> Buffer:
    """Tiles pass as plain bits, which the unpacker and the packer leave as they are."""
    is_short = spec.storage in (BFLOAT16, UINT16)
    return Buffer(UINT16 if is_short else UINT32, tile_bytes(spec.storage), pages, not is_short)


class VectorCode:
    """`expressions` has the C++ for each value that is at hand without being computed.
    `numbers` are the bits of the kernel's last arguments. `size` counts the instructions of
    the statements so far, and `cycles` what they take for one vector."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.steps = dict(enumerate(region.operations, len(region.inputs)))
        self.types = [*region.inputs, *(step.dtype for step in region.operations)]
        self.free = list(reversed(_SLOTS))
        self.expressions: dict[int, str] = {}
        self.numbers: list[int] = []
        self.size = self.cycles = 0
        for index, step in self.steps.items():
            if step.op == NUMBER:
                bits = text = step.attrs[0][1]
                if bits not in _IN_THE_TEXT:
                    text = f"numbers[{len(self.numbers)}]"
                    self.numbers.append(bits)
                self.expressions[index] = self.typed(index, f"vInt({text})")

    def is_float(self, value: int) -> bool:
        return self.types[value] not in (INTEGER, BOOLEAN)

    def typed(self, value: int, bits: str) -> str:
        return f"real({bits})" if self.is_float(value) else bits

    def bits(self, value: int, code: str = "{}") -> str:
        return f"bits({code})" if self.is_float(value) else code

    def loaded(self, value: int, spec: Spec, bits: str) -> str:
        """An input, from the bits of its tensor."""
        if spec.storage == BFLOAT16:
            return f"from_bfloat16({bits})"
        return f"({bits} & 0xFFFF)" if spec.storage == UINT16 else self.typed(value, bits)

    def stored(self, value: int, spec: Spec, tile: int, vector: str) -> Sink:
        if spec.storage != BFLOAT16:
            return Sink(value, f"store({tile}, {vector}, {self.bits(value)});")
        return Sink(value, f"store_bfloat16({tile}, {vector}, {{}});")

    def slot(self) -> int:
        if not self.free:
            raise TooLargeError
        return self.free.pop()

    def needed(self, wanted: Iterable[int]) -> list[int]:
        """The values to compute for these, in order."""
        found, pending = set(), list(wanted)
        while pending:
            if (value := pending.pop()) not in found and value not in self.expressions:
                found.add(value)
                pending += self.steps[value].operands
        return sorted(found)

    def statements(self, sinks: Sequence[Sink]) -> list[str]:
        """The sinks come last, so they may overwrite an input."""
        order, held = self.needed(sink.value for sink in sinks), dict(self.expressions)
        sinks = sorted(sinks, key=lambda sink: -sink.value)
        reads = [self.steps[value].operands for value in order] + [(s.value,) for s in sinks]
        last_read = {value: place for place, values in enumerate(reads) for value in values}
        lines, slots = list[str](), dict[int, int]()
        for place, values in enumerate(reads):
            recent = order[place - 1] if 0 < place <= len(order) else None
            given = [f"v{value}" if value == recent else held[value] for value in values]
            self.free += [slots.pop(n) for n in set(values) if n in slots and last_read[n] == place]
            if place >= len(order):
                lines.append(sinks[place - len(order)].code.format(*given))
                continue
            value = order[place]
            op = vector_op(self.steps[value], self.types[values[-1]])
            kind = "vFloat" if self.is_float(value) else "vInt"
            lines.append(f"{kind} v{value} = {op.code.format(*given)};")
            self.size += op.size + len(values) + 1
            self.cycles += op.cycles + len(values) - 1
            if last_read[value] > place + 1:
                slots[value] = self.slot()
                lines.append(f"keep({slots[value]}, {self.bits(value, f'v{value}')});")
                held[value] = self.typed(value, f"kept({slots[value]})")
        if self.size > _MOST_INSTRUCTIONS or len(self.numbers) > _MOST_NUMBERS:
            raise TooLargeError
        return lines


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"    {line}" for line in lines), "}"]


def vector_loop(count: str, lines: Iterable[str]) -> list[str]:
    return ["#pragma GCC unroll 0", *block(f"for (int v = 0; v < {count}; ++v)", lines)]


def compute_source(
    template: str,
    functions: list[str],
    scratch: int,
    buffers: Sequence[Buffer] | None,
    parts: Mapping[str, object],
) -> str:
    """`functions` are lines for the vector unit, and `parts` go into the template. Without its
    `buffers`, the kernel sets the unpacker up anew for each one that it reads."""
    if scratch > MOST_TILES:
        raise TooLargeError
    head = filled(
        "compute.h",
        arguments=source("arguments.h").strip(),
        mixes_widths=not buffers or len({buffer.storage for buffer in buffers}) > 1,
        scratch=scratch,
        functions=with_functions("\n".join(functions)),
    )
    return f"{head}\n{filled(template, **parts)}"
