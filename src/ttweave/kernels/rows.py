"""The kernels of a region with reductions along the last axis, such as a softmax or a norm.

A value is wide if it has that axis, and narrow if it is one number for each row. A unit of work is
four rows, so that even a short batch is spread over many cores.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ttweave.canonical_ir import ops
from ttweave.device_ir.chip import Chip, ceil_div, tile_bytes
from ttweave.device_ir.launch import COMPUTE, READER, WRITER, Kernel, Launch
from ttweave.device_ir.needs import KB
from ttweave.device_ir.program import INT32, MAX_RANK, TILE, Spec, tiles
from ttweave.device_ir.region import Operation, Region
from ttweave.device_ir.timing import STARTUP, Cycles
from ttweave.kernels.operands import walk
from ttweave.kernels.text import mover, share
from ttweave.kernels.vector_code import (
    Sink,
    TooLargeError,
    VectorCode,
    block,
    compute_source,
    lane_buffer,
    vector_loop,
)
from ttweave.kernels.vector_ops import FLOAT, REDUCTIONS, vector_op

_ROWS, _FACE, _STRIP = 4, 16, 256  # a unit's rows, and the columns of a face and of a strip
_RESIDENT_BYTES = 256 * KB
_MOST_PASSES = 30  # each is a bit of a mover's argument
_SIGNATURE = "VECTOR void {}(const int32_t* numbers, int columns)"
_VECTORS = "(columns < 256 ? (columns + 15) / 16 * 2 : 32)"


class Form(NamedTuple):
    """Of an input: whether it is wide, and whether its first row stands for all."""

    is_wide: bool
    has_one_row: bool


class Compute(NamedTuple):
    """`passes` has the wide inputs that each pass over the strips reads. `cycles` are those of
    all passes, for one vector."""

    source: str
    numbers: tuple[int, ...]
    tiles: int
    passes: list[list[int]]
    cycles: int


class _Writer:
    """Collects the `functions` for the vector unit, and gives the lines that call them."""

    def __init__(self, region: Region, specs: list[Spec], forms: tuple[Form, ...]) -> None:
        self.code, self.specs, self.forms = VectorCode(region), specs, forms
        self.functions: list[str] = []
        self.passes: list[list[int]] = []
        self.cycles = 0
        self.wide = {index for index, form in enumerate(forms) if form.is_wide}
        self.tiles = {index: tile for tile, index in enumerate(sorted(self.wide))}
        self.generation = dict.fromkeys(range(len(forms)), 0)
        """How many passes come before each value is known."""
        self.reductions: list[int] = []
        for index, step in self.code.steps.items():
            self.generation[index] = max(map(self.generation.__getitem__, step.operands), default=0)
            if (step.op, step.dtype) in REDUCTIONS:
                self.generation[index] += 1
                self.reductions.append(index)
            elif not self.wide.isdisjoint(step.operands):
                self.wide.add(index)
        for index, tile in self.tiles.items():
            self.code.expressions[index] = self.code.loaded(index, specs[index], f"load({tile}, v)")

    def call(self, lines: list[str], columns: str = "width") -> list[str]:
        name = f"part{len(self.functions)}"
        self.functions.append("\n".join(block(_SIGNATURE.format(name), lines)) + "\n")
        return [f"VECTORS(weave::{name}(numbers, {columns}));"] if lines else []

    def hold(self, value: int, slot: int) -> None:
        self.code.expressions[value] = self.code.typed(value, f"kept({slot})")

    def narrow_inputs(self) -> list[str]:
        lines = []
        for index, form in enumerate(self.forms):
            if not form.is_wide:
                slot, code = self.code.slot(), self.code
                spread = f"first_column({'first_row' * form.has_one_row}(load(0, 0)))"
                loaded = code.bits(index, code.loaded(index, self.specs[index], spread))
                lines += [f"take({index}, 0);", *self.call([f"keep({slot}, {loaded});"])]
                self.hold(index, slot)
        return lines

    def narrow_values(self, generation: int) -> list[str]:
        """Computes those that are now known, once for each row. Keeps those that are read later."""
        code = self.code
        known = {n for n, age in self.generation.items() if age == generation} - self.wide
        read = {n for user, step in code.steps.items() if user not in known for n in step.operands}
        kept = sorted(known & {*read, *code.region.results} - code.expressions.keys())
        slots = {value: code.slot() for value in kept}
        lines = code.statements([Sink(n, f"keep({slots[n]}, {code.bits(n)});") for n in kept])
        for value, slot in slots.items():
            self.hold(value, slot)
        return lines

    def over_strip(self, sinks: list[Sink], before: list[str], after: list[str]) -> list[str]:
        """The lines that take in one strip of the inputs, and compute on it."""
        code, wanted = self.code, [sink.value for sink in sinks]
        read = {*wanted, *(n for value in code.needed(wanted) for n in code.steps[value].operands)}
        self.passes.append(inputs := sorted(read & self.tiles.keys()))
        spreads = [
            f"store({self.tiles[n]}, v, first_row(load({self.tiles[n]}, v)));"
            for n in inputs
            if self.forms[n].has_one_row
        ]
        earlier = code.cycles
        lines = [*before, *vector_loop(_VECTORS, [*spreads, *code.statements(sinks)]), *after]
        self.cycles += code.cycles - earlier + 10 * len(sinks) + 4 * len(inputs) + 8 * len(spreads)
        takes = [f"take_strip({n}, strip, {self.tiles[n]});" for n in inputs]
        return [*takes, *self.call(lines, "width - 256 * strip")]

    def reduce(self, generation: int) -> list[str]:
        """A float sum adds up each strip by itself, so its error does not grow with the row."""
        code, start, sinks, before, after, finish = self.code, [], [], [], [], []
        totals, spare = dict[int, int](), list[int]()
        for value in (n for n in self.reductions if self.generation[n] == generation):
            step = code.steps[value]
            combine, neutral = REDUCTIONS[step.op, step.dtype]
            both = vector_op(Operation(combine.name, step.dtype), step.dtype).code
            total = part = totals[value] = code.slot()
            start.append(f"keep({total}, vInt({neutral:#x}u));")
            if combine is ops.ADD and step.dtype == FLOAT:
                part, lost = code.slot(), code.slot()
                spare += [part, lost]
                start.append(f"keep({lost}, 0);")
                before.append(f"keep({part}, 0);")
                after.append(f"add_compensated({total}, {lost}, real(kept({part})));")
            inside = code.typed(value, f"within({code.bits(value)}, v, columns, {neutral:#x}u)")
            sum = code.bits(value, both.format(inside, code.typed(value, f"kept({part})")))
            sinks.append(Sink(step.operands[0], f"keep({part}, {sum});"))
            own = code.typed(value, f"kept({total})")
            for lanes in (1, 2, 4):
                other = code.typed(value, f"rotated(kept({total}), {lanes})")
                finish.append(f"keep({total}, {code.bits(value, both.format(own, other))});")
            if step.op == ops.MEAN.name:
                finish.append(f"keep({total}, bits(divide({own}, to_float(vInt(columns)))));")
            finish.append(f"keep({total}, first_column(kept({total})));")
        strips = self.over_strip(sinks, before, after)
        code.free += spare
        for value, slot in totals.items():
            self.hold(value, slot)
        return [
            *self.call(start),
            *block("for (int strip = 0; strip < strips; ++strip)", strips),
            *self.call([*finish, *self.narrow_values(generation)]),
        ]


@lru_cache(1024)
def compute_kernel(region: Region, storages: tuple[str, ...], forms: tuple[Form, ...]) -> Compute:
    specs = [Spec((), storage) for storage in storages]
    writer, count = _Writer(region, specs, forms), len(forms)
    code, generations = writer.code, max(writer.generation.values())
    if generations >= _MOST_PASSES:
        raise TooLargeError
    lines = [*writer.narrow_inputs(), *writer.call(writer.narrow_values(0))]
    for generation in range(1, generations + 1):
        lines += writer.reduce(generation)
    results = list(enumerate(region.results, count))
    narrow, wide = ([r for r in results if (r[1] in writer.wide) == side] for side in (False, True))
    scratch, carried = max(len(writer.tiles), len(narrow), len(wide), 1), len(specs)

    def stores(some: list[tuple[int, int]], vector: str) -> list[Sink]:
        return [code.stored(value, specs[n], tile, vector) for tile, (n, value) in enumerate(some)]

    def gives(some: list[tuple[int, int]]) -> list[str]:
        return [f"give({tile}, {n});" for tile, (n, _) in enumerate(some)]

    lines += writer.call(code.statements(stores(narrow, "0")))
    last = writer.over_strip(stores(wide, "v"), [], []) if wide else []
    parts = {
        "first_result": count,
        "reductions": lines,
        "narrow_gives": gives(narrow) + [f"give({scratch}, {carried});"] * bool(wide),
        "has_wide_results": bool(wide),
        "last_pass": [f"unpack({carried}, 0, {scratch});", *last] if wide else [],
        "wide_gives": gives(wide),
        "pops": [f"if (resident) cb_pop_front({n}, strips);" for n in writer.tiles]
        + [f"cb_pop_front({carried}, 1);"] * bool(wide),
    }
    buffers = [lane_buffer(spec, 2) for spec in (*specs, Spec((), INT32))]
    text = compute_source("strip_compute.cpp", writer.functions, scratch, buffers, parts)
    return Compute(text, tuple(code.numbers), scratch + 1, writer.passes, writer.cycles)


@lru_cache(4096)
def rows_launch(region: Region, specs: tuple[Spec, ...], chip: Chip) -> Launch:
    """The tensors are in tiles, and have one rank. A result has all rows, and is wide or narrow."""
    *outer, height, width = map(max, *(spec.shape for spec in specs), strict=True)
    count, strips, quads = len(region.inputs), ceil_div(width, _STRIP), ceil_div(height, _ROWS)
    forms = [Form(spec.shape[-1] > 1, spec.shape[-2] < height) for spec in specs]
    compute = compute_kernel(region, tuple(s.storage for s in specs), tuple(forms[:count]))
    wide = [n for n in range(count) if forms[n].is_wide]
    row_bytes = strips * sum(tile_bytes(specs[n].storage) for n in wide)
    resident = len(compute.passes) > 1 and row_bytes <= _RESIDENT_BYTES
    passes = [wide] if resident else compute.passes
    inner = [tiles(spec.shape[-2]) * tiles(spec.shape[-1]) for spec in specs]
    sizes, strides = walk(tuple(outer), [s.shape[:-2] for s in specs], inner, MAX_RANK - 1)
    cores, dealt = share(math.prod(outer) * quads, chip)

    def moving(role: str, operands: range, passes: list[list[int]]) -> Kernel:
        arguments = [*dealt, ceil_div(width, _FACE), quads, 1 + len(passes)]
        arguments += [len(sizes), len(operands), *sizes]
        for n in operands:
            rounds = sum(2 << number for number, read in enumerate(passes) if n in read)
            arguments += [n, tile_bytes(specs[n].storage), rounds if forms[n].is_wide else 1]
            arguments += [int(not forms[n].has_one_row), *strides[n]]
        return Kernel(role, mover("strip_mover.cpp", reads=role == READER), tuple(arguments))

    results = range(count, len(specs))
    kernels = (
        moving(READER, range(count), passes),
        moving(WRITER, results, [list(results)]),
        Kernel(COMPUTE, compute.source, (*dealt, width, int(resident), *compute.numbers)),
    )
    pages = [2 * strips if resident and n in wide else 2 for n in range(len(specs))]
    buffers = (*map(lane_buffer, specs, pages, strict=True), lane_buffer(Spec((), INT32), 1))
    reads = [sum(n in read for read in passes) for n in range(count)]
    reads += [forms[n].is_wide for n in results]
    working = 150 * len(compute.passes) + width / 8 * compute.cycles
    cycles, shares = strip_estimate(specs, reads, count, dealt[-1], working, chip)
    return Launch(
        region, cores, kernels, buffers, 0, compute.tiles > 4, cycles=cycles, passes=shares
    )


def strip_estimate(
    specs: Sequence[Spec], moves: Sequence[int], inputs: int, units: int, working: float, chip: Chip
) -> tuple[Cycles, tuple[float, ...]]:
    """The cycles and passes of a launch of `strip_mover.cpp`, which moves each tensor's rows so
    many times. The vector unit takes `working` cycles for each unit."""
    own, faces = ceil_div(units, chip.cores), ceil_div(max(s.shape[-1] for s in specs), _FACE)
    pieces = (tile_bytes(spec.storage) * _ROWS * _FACE / TILE**2 for spec in specs)
    moved = [max(1, n * faces) * piece for n, piece in zip(moves, pieces, strict=True)]
    cycles = Cycles(
        movers=STARTUP + own * (300 + 42 * faces * max(sum(moves[:inputs]), sum(moves[inputs:]))),
        threads=STARTUP + own * working,
        noc=own * sum(moved) / chip.link_rate,
    )
    return cycles, tuple(units * size / s.bytes for size, s in zip(moved, specs, strict=True))
