"""How much L1 an op takes in each core while it runs, beside its inputs and its results.

Each figure is an upper bound on what TT-NN's graph capture shows on the mock device, which
`benchmarks/l1_model.py` checks. An op without a figure gets all of L1 to itself, and so
has all its tensors in DRAM.
"""

from collections.abc import Callable
from typing import NamedTuple

from ttweave.device_ir import ops
from ttweave.device_ir.ops import DeviceOp
from ttweave.device_ir.program import STORAGES, TILE, Instruction, Spec, tiles
from ttweave.lowering.planning import windows
from ttweave.lowering.planning.chip import Chip, ceil_div, tile_bytes
from ttweave.lowering.planning.matmul import blocks_of, has_weight

KB = 1024


class Scratch(NamedTuple):
    """Circular buffers fill L1 from the bottom; temporaries are allocated from the top."""

    circular: int
    temporary: int = 0


type Model = Callable[[Instruction, Chip], Scratch | None]


def _tile_row(*specs: Spec) -> int:
    """The bytes of the widest row of tiles."""
    return max(tiles(spec.shape[-1]) * tile_bytes(spec.storage) for spec in specs)


def _specs(i: Instruction) -> list[Spec]:
    return [tensor.spec for tensor in (*i.inputs, *i.outputs)]


def _streaming(i: Instruction, chip: Chip) -> Scratch:
    return Scratch(64 * KB)


def _elementwise(i: Instruction, chip: Chip) -> Scratch:
    """`where` may expand its operands, and the others may keep a converted copy."""
    return Scratch(64 * KB, (3 if i.op is ops.WHERE else 1) * chip.share(i.outputs[0].spec))


def _by_rows(rows: int, copies: int = 0) -> Model:
    """Holds so many rows of tiles, and makes so many copies of all its tensors."""

    def model(i: Instruction, chip: Chip) -> Scratch:
        specs = _specs(i)
        held = sum(max(chip.share(s._replace(tiled=t)) for t in (True, False)) for s in specs)
        return Scratch(rows * _tile_row(*specs) + 64 * KB, copies * held)

    return model


def _through_rows(inner: Model) -> Model:
    """For ops that work on rows. L1 aligns a row to 16 bytes and DRAM to 64, and these mix the two
    up, so only rows that suit both may be in L1."""

    def model(i: Instruction, chip: Chip) -> Scratch | None:
        ragged = any(spec.shape[-1] * STORAGES[spec.storage].item_bytes % 64 for spec in _specs(i))
        return None if ragged else inner(i, chip)

    return model


def _pad(i: Instruction, chip: Chip) -> Scratch | None:
    in_place = i.inputs[0].spec.grid == i.outputs[0].spec.grid
    return (_streaming if in_place else _through_rows(_by_rows(4, 1)))(i, chip)


def _reshape(i: Instruction, chip: Chip) -> Scratch | None:
    before, after = _specs(i)
    in_place = before.shape[-1] == after.shape[-1]
    return (_streaming if before.tiled or in_place else _through_rows(_by_rows(1)))(i, chip)


def _reduction(i: Instruction, chip: Chip) -> Scratch:
    return Scratch(96 * KB, 2 * chip.share(i.inputs[0].spec))


def _slice(i: Instruction, chip: Chip) -> Scratch | None:
    aligned = not any(b % TILE for b in i.attrs["begins"][-2:]) and max(i.attrs["step"]) == 1
    return (_streaming if aligned else _through_rows(_by_rows(4, 2)))(i, chip)


def _embedding(i: Instruction, chip: Chip) -> Scratch:
    result = i.outputs[0].spec
    return Scratch(
        2 * _tile_row(result) + 64 * KB, 2 * chip.share(result._replace(tiled=False)) + 4 * KB
    )


def _product(i: Instruction, chip: Chip) -> Scratch | None:
    result = chip.share(i.outputs[0].spec)
    if not has_weight(i):  # TT-NN sizes these blocks itself, to what is free
        return Scratch(640 * KB, result)
    blocks, unfused = blocks_of(i, chip), i.attrs.get("activation") == "gelu_tanh"
    return blocks and Scratch(blocks.buffers + 16 * KB, result * unfused)


def _attention(i: Instruction, chip: Chip) -> Scratch:
    return Scratch(12 * _tile_row(i.inputs[0].spec) + 64 * KB)


def _norm(rows: int) -> Model:
    """A row that would not fit whole is taken in pieces."""
    return lambda i, chip: Scratch(
        min(rows * _tile_row(i.inputs[0].spec) + 64 * KB, chip.l1 * 7 // 8)
    )


def _window(i: Instruction, chip: Chip) -> Scratch | None:
    if not (i.inputs[0].spec.shards or i.outputs[0].spec.shards):
        return _window_left_to_ttnn(i, chip)
    spread = windows.spread_of(i, chip)
    return spread and Scratch(spread.circular + 16 * KB, spread.temporary)


def _window_left_to_ttnn(i: Instruction, chip: Chip) -> Scratch:
    """TT-NN shards the image by rows, or in blocks if that takes less, on a grid of its choice."""
    attrs, image, result = i.attrs, i.inputs[0].spec, i.outputs[0].spec
    (kernel_rows, kernel_columns), dilation = attrs["kernel_size"], attrs["dilation"]
    item, tile = int(STORAGES[image.storage].item_bytes), tile_bytes(image.storage)
    width = attrs["input_width"] + 2 * max(attrs["padding"])
    height = attrs["input_height"] + 2 * max(attrs["padding"])
    reach = (kernel_rows - 1) * dilation[0] + attrs["stride"][0]

    def sharded(down: int, across: int) -> Scratch:
        row_tiles = tiles(result.shape[2])
        own_rows = ceil_div(row_tiles, max(1, min(row_tiles, down * 4 // 5)))
        fraction = own_rows / row_tiles
        channels = image.shape[3]
        narrow = across == 1 and channels <= TILE // 2 and not image.tiled
        channels = TILE // 2 if narrow else TILE * ceil_div(tiles(channels), across)
        filters = ceil_div(tiles(result.shape[3]), across)
        shard = int(image.shape[2] * fraction + TILE) * channels * item
        halo = (
            int(attrs["batch_size"] * height * width * fraction + reach * width) * channels * item
        )
        depth = tiles(channels * kernel_columns * (kernel_rows if across > 1 else 1))
        results = own_rows * filters
        circular = depth * (3 + filters) * tile + (results if across > 1 else filters) * 4096
        circular = 4 * tiles(channels) * tile if i.op is ops.MAX_POOL2D else circular
        return Scratch(circular + 48 * KB, shard + 2 * halo + results * tile)

    by_rows, in_blocks = (
        sharded(chip.cores, 1),
        sharded(chip.rows, min(chip.columns, tiles(image.shape[3])) * 3 // 4 or 1),
    )
    return by_rows if sum(by_rows) < sum(in_blocks) else in_blocks


MODELS: dict[DeviceOp, Model] = {
    **dict.fromkeys(
        [*ops.UNARY, ops.TYPECAST, ops.BITCAST, ops.CLAMP, ops.SPLIT_HEADS], _streaming
    ),
    **dict.fromkeys([*ops.BINARY, ops.WHERE], _elementwise),
    **dict.fromkeys([ops.SUM, ops.MEAN, ops.MAX, ops.MIN, ops.PERMUTE], _reduction),
    **dict.fromkeys([ops.CONCAT, ops.REPEAT], _through_rows(_by_rows(4, 2))),
    ops.PAD: _pad,
    ops.TO_LAYOUT: _by_rows(4),
    ops.CONCAT_HEADS: _by_rows(2),
    ops.UPDATE_CACHE: _by_rows(80),
    ops.ROTARY: _by_rows(12),
    ops.RESHAPE: _reshape,
    ops.SLICE: _slice,
    ops.EMBEDDING: _through_rows(_embedding),
    ops.MATMUL: _product,
    ops.LINEAR: _product,
    ops.ATTENTION: _attention,
    ops.SOFTMAX: _norm(8),
    ops.LAYER_NORM: _norm(10),
    ops.RMS_NORM: _norm(8),
    ops.ADD_RMS_NORM: _norm(8),
    ops.CONV2D: _window,
    ops.MAX_POOL2D: _window,
}
