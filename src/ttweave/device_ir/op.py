"""The record that defines a device op. Every stage of the back end asks it, and names no op.

What a record says is true of TT-NN as probed on the simulator. Where TT-NN takes an input but
returns a wrong result for it, the record rules that input out, or its evaluation has the flaw too.
"""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ttweave.canonical_ir import Value
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import DType
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.needs import Scratch
from ttweave.device_ir.program import (
    BFLOAT16,
    DRAM,
    FLOAT32,
    HOST,
    INT32,
    STORAGES,
    Instruction,
    Tensor,
)
from ttweave.device_ir.timing import Timing, streamed

if TYPE_CHECKING:
    from ttweave.device_ir.call import Call

DEVICE_OPS: dict[str, DeviceOp] = {}
EXACT: dict[tuple[Op, DType], DeviceOp] = {}
"""The TT-NN op that is right for a canonical op, by the type of its result."""


class Format(NamedTuple):
    """The op's table in the flatbuffer. Fields are named as in tt-mlir's schema, between spaces.

    A tensor field that is named `inputs` or `outputs` takes them all. `implied` fields repeat what
    the result's own description says. `fixed` ones are the same in every instruction. `params`
    names a member of the table's union of that name, and the attributes that it holds.
    """

    table: str
    inputs: str
    implied: str = ""
    outputs: str = "out"
    fixed: Mapping[str, Any] = {}
    params: tuple[str, str] | None = None


class Demand(NamedTuple):
    """What one input must be. None allows either. `in_dram` says why it may not be in L1."""

    storages: Sequence[str] = tuple(STORAGES)
    tiled: bool | None = True
    on_host: bool | None = False
    in_dram: str = ""


FLOATS, NUMBERS = Demand((FLOAT32, BFLOAT16)), Demand((FLOAT32, BFLOAT16, INT32))
INTEGERS, HALVES = Demand((INT32,)), Demand((BFLOAT16,))
ANY_LAYOUT, ANYWHERE = Demand(tiled=None), Demand(tiled=None, on_host=None)


class Trait(enum.Flag):
    NONE = 0
    FREES = enum.auto()
    """It frees its input, and does no work."""
    CALLS_ONCE = enum.auto()
    """It calls the program that `callee_name` names, and later calls reuse the results."""
    IN_PLACE = enum.auto()
    """It writes into its first input, and has no result."""
    READS_ON_HOST = enum.auto()
    """The host reads its last input, from the first chip. A trace cannot repeat that."""
    ACROSS_CHIPS = enum.auto()
    """It is evaluated on the arrays of all the chips along `cluster_axis` at once."""
    COMMUNICATES = enum.auto()
    """Data passes between chips."""
    OWN_SHAPE = enum.auto()
    """TT-NN chooses the shape of its result."""
    SLICES_DRAM = enum.auto()
    """It cuts a first input in DRAM into slices that fill L1, unless it can write shards."""
    REGROUPS_ROWS = enum.auto()
    """After such slicing, its result has the declared rows, but on other axes."""
    FILLS_EMPTY = enum.auto()
    """Its results are made empty first, and it is given them after its inputs."""


class Sharding(NamedTuple):
    """Which tensors of an instruction the planner may shard. With `alike`, all that are sharded
    must give the same rows to each core."""

    reads: Callable[[Instruction, Tensor], bool]
    writes: Callable[[Instruction], bool]
    alike: bool = True


WHEN_SELECTED = Sharding(lambda _step, _x: False, lambda _step: False)
"""For an op that works on shards where a selection rule asks for them, and never by the plan."""


def _never(*_: object) -> None:
    return None


_NO_KERNEL = Op("kernel.none", _never, _never)
_ONE_PASS = streamed(700)  # of the vector unit, with a function of middling length


@dataclass(eq=False, repr=False)
class DeviceOp:
    """One TT-NN op. Calling it adds a node of its `kernel` to a graph."""

    name: str
    _: KW_ONLY
    format: Format
    demands: Sequence[Demand]
    """One for each input. The last one also serves any further inputs."""
    call: Callable[[Call], str]
    """Its call of the `ttnn` package, as Python text."""
    evaluate: Callable[..., Any]
    """Given the instruction and its arrays, computes what TT-NN does, flaws included."""
    scratch: Callable[[Instruction, Chip], Scratch | None]
    """The L1 that it needs beside its tensors, or None if it needs all of it."""
    cycles: Timing = _ONE_PASS
    """Its device programs, each with the cycles that it takes of each resource."""
    stalls: Callable[[Instruction, Chip], float] = lambda _step, _chip: 0
    """Cycles that it would wait on a card, which are not counted. Only the planner adds them."""
    multiply_adds: Callable[[Instruction], int] = lambda _: 0
    """Those of its matrix products that are not on padding or on zeros."""
    needed: Callable[[Instruction], Sequence[float]] = lambda _: ()
    """The share of each input that it cannot avoid reading. By default, that is all of it."""
    attrs: Mapping[str, str | Callable[[Any], str]] = field(default_factory=dict)
    """The other fields of its table, each with its MLIR spelling or the name of a common one.
    Where MLIR's name for the field differs, that comes first, as in `"numericStable:bool"`."""
    printed: Callable[[Instruction], Mapping[str, str] | None] = _never
    """MLIR attributes that are no field of the table."""
    kernel: Op = _NO_KERNEL
    """The op of the graph that it computes as it stands, if there is one."""
    exact: Sequence[tuple[Op, DType]] = ()
    """Canonical ops, with their types, for which it serves in place of a kernel of our own."""
    condition: Callable[[Instruction], object] = _never
    """The reason why an instruction is illegal although its inputs meet the demands, if it is."""
    traits: Trait = Trait.NONE
    sharding: Sharding | None = None
    is_view: Callable[[Instruction], object] = _never
    """Whether TT-NN may return the input's own buffer, wherever the result was asked for."""
    configure: Callable[[Instruction, Chip], Mapping[str, Any]] = lambda _step, _chip: {}
    """The attributes that make it run as its tensors were placed."""
    follow: Callable[[Instruction], Mapping[str, Any] | None] = _never
    """The attributes that it takes from the configured instruction which uses its result."""
    activation: Callable[[Instruction], str | None] = _never
    """The name of the activation function that runs inside it."""

    def __post_init__(self) -> None:
        self.is_work = not self.traits & (Trait.FREES | Trait.CALLS_ONCE)
        DEVICE_OPS[self.name] = self
        EXACT.update(dict.fromkeys(self.exact, self))

    def __repr__(self) -> str:
        return f"ttnn.{self.name}"

    def __call__(self, *operands: Value, **attrs: Any) -> Value:
        return self.kernel(*operands, **attrs)

    def demand(self, index: int) -> Demand:
        return self.demands[min(index, len(self.demands) - 1)]


def kernel_like(
    like: Op, evaluate: Callable[..., Any] | None = None, name: str | None = None
) -> Op:
    """An op of the graph with the types of a canonical one, but with what TT-NN really computes.
    Lowering uses it only where the difference cannot show."""
    return Op(
        f"kernel.{name or like.name}",
        like.infer,
        evaluate or like.evaluate,
        like.attrs,
        elementwise=like.elementwise,
        moves=like.moves,
    )


def on_last_axis(attr: str) -> Callable[[Instruction], object]:
    return lambda i: i.attrs[attr] != len(i.inputs[0].spec.shape) - 1 and "needs the last axis"


def violation(instruction: Instruction) -> str | None:
    """Why TT-NN would reject the instruction or compute it wrongly, if it would."""
    op = instruction.op
    for index, tensor in enumerate(instruction.inputs):
        storages, tiled, on_host, in_dram = op.demand(index)
        spec = tensor.spec
        if spec.storage not in storages:
            return f"input {index} of {op} must be {' or '.join(storages)}, not {spec.storage}"
        if tiled is not None and spec.tiled != tiled:
            return f"input {index} of {op} must be {'in tiles' if tiled else 'row-major'}"
        if on_host is not None and (spec.memory == HOST) != on_host:
            return f"input {index} of {op} must be on the {'host' if on_host else 'device'}"
        if in_dram and spec.memory != DRAM:
            return f"input {index} of {op} must be in DRAM"
    reason = _sharding_fault(instruction) or op.condition(instruction)
    return f"{op} {reason}" if reason else None


def _sharding_fault(instruction: Instruction) -> object:
    op = instruction.op
    shards = [t.spec.shards for t in (*instruction.inputs, *instruction.outputs) if t.spec.shards]
    if not shards or not op.is_work:
        return None
    if not op.sharding:
        return "is not known to work on shards"
    rows = {(each.scheme, each.shape[0]) for each in shards}
    return op.sharding.alike and len(rows) > 1 and "needs its tensors sharded alike"
