"""How kernels find the heads of a tensor, and how their regions say so."""

from typing import NamedTuple

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import Shape
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.program import TILE, tiles
from ttweave.device_ir.region import Operation, Region


class View(NamedTuple):
    """As `views.h` describes it, but for the tensor's number."""

    tiles_across: int
    batch_rows: int
    head_rows: int
    token_rows: int
    first_column: int = 0
    head_columns: int = 0
    token_columns: int = 0
    in_whole_tiles: int = 1

    def grouped(self, group: int) -> View:
        """For a single token: each so many heads become the tokens of one."""
        return self._replace(
            head_rows=self.head_rows * group,
            head_columns=self.head_columns * group,
            token_rows=self.head_rows,
            token_columns=self.head_columns,
            in_whole_tiles=0,
        )


class Heads(NamedTuple):
    """Numbers of batch x heads x tokens x size. They are a tensor of their own, or with a `width`,
    part of a projection that has so many columns."""

    shape: Shape
    first: int = 0
    width: int = 0

    @property
    def held_shape(self) -> Shape:
        """Single tokens are the rows of one matrix."""
        batch, _, tokens, _ = self.shape
        if not self.width:
            return self.shape
        return (batch, tokens, self.width) if tokens > 1 else (batch, self.width)

    @property
    def view(self) -> View:
        """An axis of size 1 is broadcast."""
        batch, heads, tokens, size = self.shape
        rows = tiles(tokens) * TILE
        if not self.width:
            return View(
                tiles(size), heads * rows * (batch > 1), rows * (heads > 1), int(tokens > 1)
            )
        is_whole = int(tokens > 1 or batch == 1)
        return View(
            tiles(self.width), rows if tokens > 1 else 1, 0, 1, self.first, size, 0, is_whole
        )


class Steps:
    """Builds a region of one type, step by step. Each method returns its value's number."""

    def __init__(self, *inputs: str) -> None:
        self.inputs, self.operations = inputs, list[Operation]()

    def add(self, op: Op, *operands: int, **attrs: object) -> int:
        self.operations.append(Operation(op.name, self.inputs[0], operands, tuple(attrs.items())))
        return len(self.inputs) + len(self.operations) - 1

    def heads(self, tensor: int, x: Heads) -> int:
        batch, count, tokens, size = x.shape
        if not x.width:
            return self.add(ops.RESHAPE, tensor, shape=x.shape)
        projection = self.add(ops.RESHAPE, tensor, shape=(batch, tokens, x.width))
        return self.add(ttnn.HEADS, projection, first=x.first, count=count, size=size)

    def region(self, *results: int) -> Region:
        return Region(self.inputs, tuple(self.operations), results)
