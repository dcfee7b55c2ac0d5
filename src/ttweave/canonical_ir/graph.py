"""The typed SSA graph. A node is the value that it computes; order follows from data flow."""

import enum
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.mesh import ONE_CHIP, Cuts, Mesh
from ttweave.canonical_ir.op import Dense, Op
from ttweave.canonical_ir.types import Array, DType, Shape, TensorType, dtype_of, tensor_type
from ttweave.errors import UNKNOWN, CompileError, Location

FOLD_LIMIT = 1 << 16
"""Work on constants with more elements than this is left to run once, at load."""

_LONGEST_INLINED_LIST = 1024


def largest_inlined(dtype: DType) -> int:
    """The most elements that a weight of this type may have, to become a constant."""
    return 1 if dtype.is_float else _LONGEST_INLINED_LIST


class Role(enum.Enum):
    INPUT = "input"
    PARAMETER = "parameter"
    STATE = "state"


@dataclass(eq=False)
class Argument:
    """What is known of a graph argument. Without `data` it is an argument of `run`.

    A weight that `may_change` is likely to be another model's state, so nothing rests on its value.
    """

    name: str
    role: Role
    data: Array | None = None
    may_change: bool = False

    @property
    def is_fixed(self) -> bool:
        """Whether the compiler may use its value."""
        return self.role is Role.PARAMETER and self.data is not None and not self.may_change


class Origin(NamedTuple):
    """An array that the source holds between calls. Two models have the same one if its `identity`
    is equal. That of an array from a file is None."""

    identity: Hashable
    data: Array


class Value:
    """One op application and its result.

    `users` holds each node that reads this one. `static` says that the value depends only on
    constants and parameters, so that it is the same in every call. The arithmetic operators
    are those of `builder`: they broadcast, and take Python numbers on either side.
    """

    __slots__ = (
        "__weakref__", "attrs", "graph", "key", "location", "op", "operands", "queued", "static",
        "type", "users",
    )  # fmt: skip
    __array_ufunc__ = None  # so that `np.float32(2) * value` reaches `__rmul__`

    def __init__(
        self, graph: Graph, op: Op, operands: Sequence[Value], attrs: dict[str, Any], type: Any
    ) -> None:
        self.graph = graph
        self.op = op
        self.operands = list(operands)
        self.attrs = attrs
        self.type: TensorType = type
        self.location: Location = graph.location
        self.users: dict[Value, None] = {}
        self.key: tuple[object, ...] | None = None
        self.queued = False
        static = op.pure
        for operand in operands:
            operand.users[self] = None
            static = static and operand.static
        self.static: bool = static

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def size(self) -> int:
        return self.type.size

    def __repr__(self) -> str:
        return f"<{self.op} : {self.type}>"

    def __add__(self, other: Operand) -> Value:
        return elementwise(ops.ADD, self, other)

    def __radd__(self, other: float) -> Value:
        return elementwise(ops.ADD, self, other)

    def __sub__(self, other: Operand) -> Value:
        return elementwise(ops.SUBTRACT, self, other)

    def __rsub__(self, other: float) -> Value:
        return elementwise(ops.SUBTRACT, other, self)

    def __mul__(self, other: Operand) -> Value:
        return elementwise(ops.MULTIPLY, self, other)

    def __rmul__(self, other: float) -> Value:
        return elementwise(ops.MULTIPLY, self, other)

    def __truediv__(self, other: Operand) -> Value:
        return elementwise(ops.DIV, self, other)

    def __rtruediv__(self, other: float) -> Value:
        return elementwise(ops.DIV, other, self)

    def __neg__(self) -> Value:
        return ops.NEG(self)

    def __lt__(self, other: Operand) -> Value:
        return elementwise(ops.LT, self, other)

    def __le__(self, other: Operand) -> Value:
        return elementwise(ops.LE, self, other)

    def __gt__(self, other: Operand) -> Value:
        return elementwise(ops.LT, other, self)

    def __ge__(self, other: Operand) -> Value:
        return elementwise(ops.LE, other, self)

    def __and__(self, other: Operand) -> Value:
        return elementwise(ops.LOGICAL_AND if self.dtype.is_bool else ops.BITWISE_AND, self, other)

    def __or__(self, other: Operand) -> Value:
        return elementwise(ops.LOGICAL_OR if self.dtype.is_bool else ops.BITWISE_OR, self, other)

    def __xor__(self, other: Operand) -> Value:
        return elementwise(ops.LOGICAL_XOR if self.dtype.is_bool else ops.BITWISE_XOR, self, other)

    def __invert__(self) -> Value:
        return (ops.LOGICAL_NOT if self.dtype.is_bool else ops.BITWISE_NOT)(self)

    def __lshift__(self, other: Operand) -> Value:
        return elementwise(ops.SHIFT_LEFT, self, other)

    def __rshift__(self, other: Operand) -> Value:
        logical = self.dtype.is_unsigned
        return elementwise(ops.SHIFT_RIGHT if logical else ops.SHIFT_RIGHT_SIGNED, self, other)

    def __bool__(self) -> bool:
        """Always true, like any object: `if value` asks whether there is one."""
        return True


Operand = Value | float


class Graph:
    """One function. Pure nodes are merged as they are built, and folded if they are constant.

    `roots` keeps what the function is run for: its outputs and effects, in order. New nodes take
    `location`; set it before converting each source op. While a frontend converts one side of a
    branch on the data, `condition` is a boolean of rank 0 that says whether that side counts.

    Each chip of the `mesh` runs the whole function. All get the same arguments, and the first one's
    results count. Only in lowering do some of them stand for one chip's part; `cuts` has those.
    """

    def __init__(self, name: str = "main") -> None:
        self.name = name
        self.arguments: list[Value] = []
        self.roots: list[Value] = []
        self.location: Location = UNKNOWN
        self.condition: Value | None = None
        self.table: dict[tuple[object, ...], Value] = {}
        self.fresh: list[Value] = []
        self.mesh: Mesh = ONE_CHIP
        self.highest_precision = False
        """Whether the source asks for all of float32's digits in some matmul or convolution."""
        self.cuts: dict[Value, Cuts] = {}
        self.notes: list[tuple[str, Location]] = []  # for `inspect`
        self.compiled_in: set[str] = set()
        """The weights on whose values the graph rests, by name. They cannot be shared as state."""
        self.origins: dict[str, Origin] = {}
        """By name, the weights and state that another entry point might write."""
        self.size_uses: list[tuple[Location, Hashable]] | None = None
        """Each place where the source computes with numbers that may follow from its sizes, and
        those numbers. It is None unless the frontend has looked for them."""
        self._names: set[str] = set()
        # Layers repeat their types and their work on constants, so each is worked out once.
        self._types: dict[tuple[object, ...], Any] = {}
        self._folded: dict[tuple[object, ...], Value] = {}

    def argument(
        self, name: str, type: TensorType, role: Role = Role.INPUT, data: Array | None = None
    ) -> Value:
        """Adds an argument. A name that is taken gets a suffix."""
        unique, attempt = name, 0
        while unique in self._names:
            attempt += 1
            unique = f"{name}_{attempt}"
        self._names.add(unique)
        value = Value(self, ops.ARGUMENT, (), {"argument": Argument(unique, role, data)}, type)
        value.static = role is Role.PARAMETER
        self.arguments.append(value)
        return value

    def weight(self, name: str, data: Array) -> Value:
        """A named array of the model, which is neither read nor copied. Single numbers and
        short integer lists describe the graph more than they weigh, and become constants."""
        dtype = dtype_of(data.dtype)
        if data.size <= largest_inlined(dtype):
            return self.constant(data.copy())
        return self.argument(name, tensor_type(data.shape, dtype), Role.PARAMETER, data)

    def buffer(self, name: str, data: Array) -> Value:
        """A weight that another model may write, through `share_state`."""
        value = self.argument(
            name, tensor_type(data.shape, dtype_of(data.dtype)), Role.PARAMETER, data
        )
        value.attrs["argument"].may_change = True
        return value

    def constant(self, data: Any, dtype: DType | None = None) -> Value:
        """A constant. Axes along which it repeats are stored once, behind a broadcast."""
        if dtype is None:
            array = np.asarray(data)
        else:
            with np.errstate(over="ignore"):
                array = np.asarray(data, dtype.numpy)
        compact = _without_repeats(array) if array.size > 1 else array
        value = self.apply(ops.CONSTANT, (), {"value": Dense(compact)})
        if compact.shape == array.shape:
            return value
        return ops.BROADCAST(value, shape=array.shape)

    def output(self, value: Value, name: str | None = None) -> None:
        """Appends a result."""
        ops.OUTPUT(value, name=name)

    def update(self, state: Value, value: Value) -> None:
        """Makes `value` what the next call finds in the argument `state`."""
        if value.type is not state.type:
            raise CompileError(f"state of type {state.type} cannot become {value.type}")
        argument = state.attrs["argument"]
        argument.role, state.static = Role.STATE, False
        ops.UPDATE(value, state=argument)

    @property
    def outputs(self) -> list[Value]:
        return [root for root in self.roots if root.op is ops.OUTPUT]

    def apply(self, op: Op, operands: Sequence[Value], attrs: dict[str, Any]) -> Value:
        """The value of `op` on these operands: an existing node, a constant, or a new node."""
        settings, table = op.attr_values(attrs), self.table
        if (found := table.get(key := (op, settings, *operands))) is not None:
            return found
        types = [operand.type for operand in operands]
        if (result := self._types.get(signature := (op, settings, *types))) is None:
            result = op.infer(*types, **attrs)
            if operands:
                self._types[signature] = result
        if op.pure and operands:
            folded = self._folded.get(key)
            if folded is None or table.get(folded.key or ()) is not folded:  # it may have gone
                folded = self.fold(op, operands, attrs, result)
            if folded is not None:
                if folded.op is ops.CONSTANT:
                    self._folded[key] = folded
                if self.size_uses is not None and _counts_elements(op):
                    self.size_uses.append((self.location, tuple([x.shape for x in operands])))
                return folded
        value = Value(self, op, operands, attrs, result)
        if op.pure:
            value.key = key
            table[key] = value
        else:
            self.roots.append(value)
        self.fresh.append(value)
        return value

    def fold(
        self, op: Op, operands: Sequence[Value], attrs: dict[str, Any], result: Any
    ) -> Value | None:
        """The constant that a pure op comes to, if it is small or empty."""
        if result.__class__ is tuple:
            return None
        if not result.size:
            return self.constant(np.empty(result.shape, result.dtype.numpy))
        first = operands[0]
        if op is ops.BROADCAST and first.op is ops.CONSTANT:
            return None
        if op is not ops.RESULT and first.op not in _MAY_BE_KNOWN and first.type.size:
            return None
        if op is ops.RESULT:
            parent = operands[0]
            arrays = _constant_arrays(parent.op, parent.operands)
            if arrays is None:
                return None
            results = parent.op.compute(arrays, parent.attrs, parent.type)
            return self.constant(results[attrs["index"]])
        arrays = _constant_arrays(op, operands)
        if arrays is None or op.collective:
            return None
        if op.elementwise:
            if np.broadcast(*arrays).size > FOLD_LIMIT:
                return None
        elif result.size > FOLD_LIMIT and op is not ops.BROADCAST:
            return None
        return self.constant(np.broadcast_to(op.compute(arrays, attrs, result), result.shape))

    def nodes(self) -> list[Value]:
        """Every live node, operands first. The order depends on the data flow alone."""
        return post_order(self.roots)

    def copy(self, convert: Callable[[Value, list[Value]], Value] | None = None) -> Graph:
        """A new graph with the same arguments. `convert(node, new operands)` may stand in for
        the plain copy of each node that has operands."""
        other = Graph(self.name)
        other.mesh, other.notes, other.compiled_in = self.mesh, list(self.notes), self.compiled_in
        other.highest_precision = self.highest_precision
        copies: dict[Value, Value] = {}
        for argument in self.arguments:
            copy = copies[argument] = Value(other, ops.ARGUMENT, (), argument.attrs, argument.type)
            copy.static = argument.attrs["argument"].role is Role.PARAMETER
            other.arguments.append(copy)
        for node in self.nodes():
            if node.op is not ops.ARGUMENT:
                other.location = node.location
                operands = [copies[operand] for operand in node.operands]
                if convert and operands:
                    copies[node] = convert(node, operands)
                else:
                    copies[node] = other.apply(node.op, operands, node.attrs)
        return other


def post_order(roots: Iterable[Value], leaves: Iterable[Value] = ()) -> list[Value]:
    """The roots and what they depend on, operands first, down to but without the `leaves`."""
    order: list[Value] = []
    seen = set(leaves)
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(root.operands))]
        while stack:
            for operand in stack[-1][1]:
                if operand not in seen:
                    seen.add(operand)
                    stack.append((operand, iter(operand.operands)))
                    break
            else:
                order.append(stack.pop()[0])
    return order


def elementwise(op: Op, *operands: Operand) -> Value:
    """Applies `op` with NumPy's broadcasting. Numbers take the type of the last tensor."""
    rank = -1
    for operand in operands:
        if isinstance(operand, Value):
            typed, rank = operand, max(rank, operand.type.rank)
    graph = typed.graph
    values = []
    for operand in operands:
        if not isinstance(operand, Value):
            values.append(graph.constant(number(operand, typed.dtype).reshape((1,) * rank)))
        elif missing := rank - operand.type.rank:
            values.append(ops.RESHAPE(operand, shape=(1,) * missing + operand.shape))
        else:
            values.append(operand)
    return graph.apply(op, values, {})


def number(value: float, dtype: DType) -> Array:
    """A number as a rank-0 array. Floats round; an integer type must hold the value exactly."""
    if not dtype.is_float and not (dtype.lowest <= value <= dtype.highest and value == int(value)):
        raise CompileError(f"the number {value} does not fit element type {dtype}")
    with np.errstate(over="ignore"):
        return np.array(float(value) if dtype.is_float else int(value), dtype.numpy)


_MAY_BE_KNOWN = (ops.CONSTANT, ops.BROADCAST)


def _counts_elements(op: Op) -> bool:
    """Whether the sizes of operands that hold one number throughout can show in its values."""
    return op in (ops.CONCAT, ops.PAD) or not (op.elementwise or op.moves)


def _constant_arrays(op: Op, operands: Sequence[Value]) -> list[Array] | None:
    arrays = []
    for operand in operands:
        source = operand.operands[0] if operand.op is ops.BROADCAST else operand
        if source.op is ops.CONSTANT:
            array = source.attrs["value"].array
        elif source.type.size == 0:
            array = np.empty(source.shape, source.dtype.numpy)
        else:
            return None
        if not op.elementwise and array.shape != operand.shape:
            array = np.broadcast_to(array, operand.shape)
        if array.size > FOLD_LIMIT and op is not ops.BROADCAST:
            return None
        arrays.append(array)
    return arrays


def _without_repeats(array: Array) -> Array:
    for axis, stride in enumerate(array.strides):
        if stride == 0:
            array = array[(slice(None),) * axis + (slice(0, 1),)]
    if array.size <= FOLD_LIMIT:
        bits = np.ascontiguousarray(array).view(f"u{array.itemsize}")
        for axis, size in enumerate(array.shape):
            first = bits[(slice(None),) * axis + (slice(0, 1),)]
            if size > 1 and (bits == first).all():
                bits = first
        array = np.ascontiguousarray(bits).view(array.dtype)
    return array
