"""Tensors, instructions and programs. Enum-like strings are the flatbuffer's own names."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ttweave.canonical_ir import types
from ttweave.canonical_ir.mesh import ONE_CHIP, Cuts, Mesh
from ttweave.canonical_ir.types import DType, Shape
from ttweave.device_ir.host_checks import Check, Step
from ttweave.errors import UNKNOWN, Location

if TYPE_CHECKING:
    from ttweave.device_ir.ops import DeviceOp

TILE = 32
L1_SMALL_SIZE = 1 << 15  # of each core, set aside when the device is opened
HOST, DRAM, L1 = "SystemMemory", "DRAM", "L1"
ROWS, COLUMNS, BLOCKS = "HeightSharded", "WidthSharded", "BlockSharded"
FLOAT32, BFLOAT16, BFLOAT8 = "Float32", "BFloat16", "BFP_BFloat8"
INT32, UINT32, UINT16 = "Int32", "UInt32", "UInt16"


_CORNERS = ("left", "top", "right", "bottom")


class Storage(NamedTuple):
    """An element type of the device: how the host holds it, its two other names, its size."""

    dtype: DType
    mlir: str
    ttnn: str
    item_bytes: float


STORAGES = {
    FLOAT32: Storage(types.F32, "f32", "float32", 4),
    BFLOAT16: Storage(types.BF16, "bf16", "bfloat16", 2),
    BFLOAT8: Storage(types.BF16, "bfp_bf8", "bfloat8_b", 17 / 16),
    INT32: Storage(types.I32, "si32", "int32", 4),
    UINT32: Storage(types.U32, "u32", "uint32", 4),
    UINT16: Storage(types.U16, "u16", "uint16", 2),
}


def tiles(size: int) -> int:
    return -(-size // TILE)


class Shards(NamedTuple):
    """A tensor in L1, taken as a matrix and cut into pieces of `shape`, one for each core. `cores`
    are rectangles, as (left, top, right, bottom), and are filled row by row."""

    scheme: str
    shape: tuple[int, int]
    cores: tuple[tuple[int, int, int, int], ...]


class Spec(NamedTuple):
    """How a tensor is held. Without `shards`, device memory is interleaved."""

    shape: Shape
    storage: str
    tiled: bool = True
    memory: str = DRAM
    shards: Shards | None = None

    @property
    def grid(self) -> tuple[int, int]:
        """Rows and columns of tiles, or of elements if it is row-major."""
        *outer, rows, columns = (1, 1, *self.shape)
        if self.tiled:
            rows, columns = tiles(rows), tiles(columns)
        return math.prod(outer) * rows, columns

    @property
    def cores(self) -> tuple[int, int]:
        """Among how many cores the rows are split, and the columns."""
        if not self.shards:
            return 1, 1
        (rows, columns), (height, width) = self.grid, self.shards.shape
        return -(-rows * TILE // height), -(-columns * TILE // width)

    @property
    def bytes(self) -> int:
        """The stored size, tile padding included."""
        elements = math.prod(self.grid) * (TILE * TILE if self.tiled else 1)
        return int(elements * STORAGES[self.storage].item_bytes)


def memory_config(memory: str, shards: Shards | None = None) -> dict[str, Any]:
    """A place in memory, as the flatbuffer's `MemoryConfig`."""
    if not shards:
        return {"tensor_memory_layout": "Interleaved", "buffer_type": memory}
    ranges = tuple(dict(zip(_CORNERS, corners, strict=True)) for corners in shards.cores)
    spec = {"core_range_set": {"core_ranges": ranges}, "shape": shards.shape}
    return {"tensor_memory_layout": shards.scheme, "buffer_type": memory, "shard_spec": spec}


def place_of(config: dict[str, Any]) -> tuple[str, Shards | None]:
    """The inverse of `memory_config`."""
    if not (spec := config.get("shard_spec")):
        return config["buffer_type"], None
    ranges = spec["core_range_set"]["core_ranges"]
    cores = tuple(tuple(corners[name] for name in _CORNERS) for corners in ranges)
    return config["buffer_type"], Shards(config["tensor_memory_layout"], spec["shape"], cores)


class Tensor:
    """An SSA value. `static` ones are the same in every call."""

    __slots__ = ("spec", "static")

    def __init__(self, spec: Spec, static: bool = False) -> None:
        self.spec = spec
        self.static = static


@dataclass(slots=True, eq=False)
class Instruction:
    """One TT-NN call. Optional inputs come last; `attrs` are keyed by flatbuffer field."""

    op: DeviceOp
    inputs: list[Tensor]
    outputs: list[Tensor]
    attrs: dict[str, Any] = field(default_factory=dict)
    location: Location = UNKNOWN


@dataclass
class Program:
    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    instructions: list[Instruction]


@dataclass
class Port:
    """An argument or result as the source declares it, and its place among the main program's
    inputs or outputs. One that is empty or unused has no `slot`.

    An argument's `kind` is input, parameter or state, and it is `stored` if its value is in the
    weights file. A result's is output, state, print or assert; for the last two, `name` is the
    message. A result in `bits` holds the bit patterns of its elements, as integers.
    On a mesh, `shape` is the whole array's, and `cuts` say which part each chip has.
    """

    name: str
    kind: str
    shape: Shape
    dtype: DType
    slot: int | None = None
    stored: bool = False
    bits: bool = False
    location: Location = UNKNOWN
    cuts: Cuts = ()


@dataclass
class Module:
    """A compiled model. `main` starts by calling `cached`, if there is one, with `load_cached`.

    `notes` say what stayed unfused or in DRAM and why: the text, how often, and the first place.
    Each chip of the `mesh` runs the programs; a tensor's `Spec` is that of one chip's own.
    The host must compute the `steps` and make the `checks` before each call, as the device would
    follow an index anywhere.
    """

    main: Program
    cached: Program | None
    arguments: list[Port]
    results: list[Port]
    system: dict[str, Any]
    weights_id: str | None = None
    notes: list[tuple[str, int, str]] = field(default_factory=list)
    mesh: Mesh = ONE_CHIP
    steps: list[Step] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    compiled_in: list[str] = field(default_factory=list)

    @property
    def programs(self) -> list[Program]:
        return [self.main, self.cached] if self.cached else [self.main]
