"""Tensors, instructions and programs. Enum-like strings are the flatbuffer's own names."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from ttweave.canonical_ir import types
from ttweave.canonical_ir.mesh import ONE_CHIP, Cuts, Mesh
from ttweave.canonical_ir.types import DType, Shape
from ttweave.device_ir.host_checks import Check, NanChecks, Step
from ttweave.device_ir.sizes import Dimension
from ttweave.errors import UNKNOWN, CompileError, Location

if TYPE_CHECKING:
    from ttweave.device_ir.op import DeviceOp

MAIN = "main"  # the name of a model's entry point, unless it is given another
TILE = 32
MAX_RANK = 6  # above it, TT-NN broadcasts wrongly
L1_SMALL_RESERVE = 1 << 16  # of each core; plans leave it free, as tt-mlir's runtime sets it aside
L1_SMALL_SIZE = 1 << 15  # what we set aside to run a model: formats 1 and 2 left no more
HOST, DRAM, L1 = "SystemMemory", "DRAM", "L1"
ROWS, COLUMNS, BLOCKS = "HeightSharded", "WidthSharded", "BlockSharded"
FLOAT32, BFLOAT16, BFLOAT8 = "Float32", "BFloat16", "BFP_BFloat8"
INT32, UINT32, UINT16 = "Int32", "UInt32", "UInt16"


_CORNERS = ("start_coord_x", "start_coord_y", "end_coord_x", "end_coord_y")

type Cores = tuple[tuple[int, int, int, int], ...]
"""Rectangles of cores, each as (left, top, right, bottom)."""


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
    are filled row by row."""

    scheme: str
    shape: tuple[int, int]
    cores: Cores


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
        edge = TILE if self.tiled else 1
        return -(-rows * edge // height), -(-columns * edge // width)

    @property
    def bytes(self) -> int:
        """The stored size, tile padding included."""
        elements = math.prod(self.grid) * (TILE * TILE if self.tiled else 1)
        return int(elements * STORAGES[self.storage].item_bytes)


def core_range_set(cores: Cores) -> dict[str, Any]:
    """As the flatbuffer has it."""
    return {"core_ranges": tuple(dict(zip(_CORNERS, corners, strict=True)) for corners in cores)}


def rectangles(range_set: dict[str, Any]) -> Cores:
    """The inverse of `core_range_set`."""
    return tuple(map(itemgetter(*_CORNERS), range_set["core_ranges"]))


def memory_config(memory: str, shards: Shards | None = None) -> dict[str, Any]:
    """A place in memory, as the flatbuffer's `MemoryConfig`."""
    if not shards:
        return {"tensor_memory_layout": "Interleaved", "buffer_type": memory}
    spec = {"core_range_set": core_range_set(shards.cores), "shape": shards.shape}
    return {"tensor_memory_layout": shards.scheme, "buffer_type": memory, "shard_spec": spec}


def place_of(config: dict[str, Any]) -> tuple[str, Shards | None]:
    """The inverse of `memory_config`."""
    if not (spec := config.get("shard_spec")):
        return config["buffer_type"], None
    cores = rectangles(spec["core_range_set"])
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

    @property
    def specs(self) -> list[Spec]:
        """Those of its inputs, and then of its results."""
        return [tensor.spec for tensor in (*self.inputs, *self.outputs)]

    @property
    def title(self) -> str:
        """For reports. A kernel of our own for one job, such as `attend`, is named after it."""
        steps = self.attrs["program"].region.operations if "program" in self.attrs else ()
        kind, _, job = steps[-1].op.partition(".") if steps else ("", "", "")
        return f"{self.op.name} {job}" if kind == "kernel" else self.op.name

    @property
    def likeness(self) -> Hashable:
        """Equal for instructions that differ only in which tensors they have, as layers do."""
        return self.op, repr(self.attrs), *self.specs


@dataclass
class Port:
    """An argument or result as the source declares it, and its place among its program's
    inputs or outputs. One that is empty has no `slot`, nor has a weight that only the host reads.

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
class Program:
    """A function on the device. Users call an entry, through its `arguments` and `results`, and
    only instructions call any other program.

    The host must compute the `steps` and make the `checks` before each call, as the device would
    follow an index anywhere. An `entry_point` has an entry for each combination of its `sizes`.
    """

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    instructions: list[Instruction]
    is_entry: bool = False
    arguments: list[Port] = field(default_factory=list)
    results: list[Port] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    entry_point: str = MAIN
    sizes: dict[str, int] = field(default_factory=dict)
    nan_checks: NanChecks = field(default_factory=NanChecks)

    @property
    def label(self) -> str:
        return label_of(self.entry_point, self.sizes)

    @property
    def work(self) -> list[Instruction]:
        """The instructions that compute or move data in each call."""
        return [step for step in self.instructions if step.op.is_work]

    @property
    def regions(self) -> Counter[str]:
        """What each kernel of our own computes, and how many instructions run it."""
        launches = (step.attrs["program"] for step in self.instructions if "program" in step.attrs)
        return Counter({str(r): n for r, n in Counter(each.region for each in launches).items()})

    def spec_of(self, argument: Port) -> Spec | None:
        return None if argument.slot is None else self.inputs[argument.slot].spec


def label_of(entry_point: str, sizes: Mapping[str, int]) -> str:
    listed = ", ".join(f"{name}={size}" for name, size in sizes.items())
    return f"{entry_point} ({listed})" if sizes else entry_point


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Has a refusal say which of several programs it is about."""
    try:
        yield
    except CompileError as error:
        error.reason += f"\n(in {label})" * (label != MAIN)
        raise


def chosen_name(names: Collection[str], name: str | None) -> str:
    """The entry point of this name, which may be left out if there is only one."""
    if name is None and len(names) > 1:
        raise CompileError(
            f"the model has the entry points {', '.join(names)}; name one with --program, or as "
            f"in model[{next(iter(names))!r}]"
        )
    if name is not None and name not in names:
        raise CompileError(
            f"the model has no entry point named {name!r}; it has {', '.join(names)}"
        )
    return next(iter(names)) if name is None else name


@dataclass
class Module:
    """Named programs over one pool of weights and state, whose members go by their ports' names.

    Each chip of the `mesh` runs the programs, and a tensor's `Spec` is that of one chip's own.
    `notes` say what stayed unfused or in DRAM and why: the text, how often, and the first place.
    The programs rest on the values that the weights in `compiled_in` had, and leave `small_l1`
    bytes of each core to TT-NN.
    """

    system: dict[str, Any]
    programs: dict[str, Program] = field(default_factory=dict)
    mesh: Mesh = ONE_CHIP
    weights_id: str | None = None
    notes: list[tuple[str, int, str]] = field(default_factory=list)
    compiled_in: list[str] = field(default_factory=list)
    small_l1: int = L1_SMALL_RESERVE
    traced: bool = False
    """Whether its binary has tt-mlir's runtime replay the entries from traces."""
    dimensions: dict[str, list[Dimension]] = field(default_factory=dict)
    """Those of each entry point that was compiled for several sizes, or for padding."""

    def add(self, program: Program) -> None:
        self.programs[program.name] = program

    def add_notes(self, notes: Iterable[tuple[str, Location]]) -> None:
        places: dict[str, list[Location]] = {}
        for text, location in notes:
            places.setdefault(text, []).append(location)
        self.notes += [(text, len(found), str(found[0])) for text, found in places.items()]

    @property
    def entries(self) -> list[Program]:
        return [program for program in self.programs.values() if program.is_entry]

    @property
    def entry(self) -> Program:
        """The first entry. Until modules are linked, it is the only one."""
        return self.entries[0]

    @property
    def entry_points(self) -> dict[str, list[Program]]:
        found: dict[str, list[Program]] = {}
        for program in self.entries:
            found.setdefault(program.entry_point, []).append(program)
        return found

    @property
    def pool(self) -> list[Port]:
        """A port for each stored weight and each state."""
        ports = (port for program in self.entries for port in program.arguments)
        return list({p.name: p for p in ports if p.stored or p.kind == "state"}.values())

    @property
    def chip(self) -> tuple[str, int, int]:
        """The architecture, and the columns and rows of cores, that it was planned for."""
        chip = self.system["chip_descs"][0]
        return chip["arch"], chip["grid_size"]["x"], chip["grid_size"]["y"]

    def cached_calls(self, program: Program) -> list[tuple[Instruction, Program]]:
        """The instructions that call another program once, each with that program."""
        calls = (step for step in program.instructions if "callee_name" in step.attrs)
        return [(call, self.programs[call.attrs["callee_name"]]) for call in calls]
