"""Spells the values that follow from the arguments as steps for `device_ir.host_checks`."""

from collections.abc import Sequence
from typing import Any

from ttweave.canonical_ir import Role, Value, ops
from ttweave.canonical_ir.graph import FOLD_LIMIT, post_order
from ttweave.canonical_ir.mesh import chip_groups
from ttweave.canonical_ir.op import Dense, Op
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import BOOL, I32, I64, U64, DType
from ttweave.device_ir.host_checks import ARGUMENT, Step

_LARGEST_STATE = 1 << 12
"""Elements of a state tensor that is read back from the device for a check, such as a counter."""
_LARGEST_RESULT = 1 << 20
"""Elements of a step that is larger than its operands."""

_MOVES: dict[Op, str] = {
    ops.RESHAPE: "reshape", ops.PERMUTE: "transpose", ops.BROADCAST: "broadcast_to",
    ops.SLICE: "slice", ops.CONCAT: "concat", ops.PAD: "pad", ops.REVERSE: "flip",
    ops.EMBEDDING: "embedding", ops.GATHER: "gather", ops.WHERE: "where",
    ops.ALL_GATHER: "concat", ops.MESH_PARTITION: "slice",
}  # fmt: skip
_ELEMENTWISE: dict[Op, str] = {
    ops.ABS: "absolute", ops.NEG: "negative", ops.SIGN: "sign", ops.RELU: "relu",
    ops.ADD: "add", ops.SUBTRACT: "subtract", ops.MULTIPLY: "multiply", ops.DIV: "quotient",
    ops.REMAINDER: "remainder", ops.MAXIMUM: "maximum", ops.MINIMUM: "minimum",
    ops.EQ: "equal", ops.NE: "not_equal", ops.LT: "less", ops.LE: "less_equal",
    ops.LOGICAL_AND: "bitwise_and", ops.LOGICAL_OR: "bitwise_or", ops.LOGICAL_XOR: "bitwise_xor",
    ops.BITWISE_AND: "bitwise_and", ops.BITWISE_OR: "bitwise_or", ops.BITWISE_XOR: "bitwise_xor",
    ops.LOGICAL_NOT: "invert", ops.BITWISE_NOT: "invert", ops.SHIFT_LEFT: "left_shift",
    ops.SHIFT_RIGHT: "right_shift", ops.SHIFT_RIGHT_SIGNED: "right_shift", ops.TYPECAST: "cast",
    ops.FLOOR: "floor", ops.CEIL: "ceil", ops.SQRT: "sqrt", ops.EXP: "exp", ops.LOG: "log",
    ops.ISFINITE: "isfinite",
}  # fmt: skip
_REDUCTIONS: dict[Op, str] = {
    ops.SUM: "sum", ops.PROD: "prod", ops.MAX: "max", ops.MIN: "min", ops.ALL: "all",
    ops.ANY: "any", ops.ARGMAX: "argmax", ops.CUMSUM: "cumsum",
}  # fmt: skip
_FUNCTIONS = _MOVES | _ELEMENTWISE | _REDUCTIONS


def host_values(nodes: Sequence[Value], *, any_state: bool = False) -> dict[Value, bool]:
    """The values that the host can compute cheaply, and whether the device is sure to get the very
    same. Arithmetic in floats may round otherwise there. With `any_state`, large state counts."""
    found: dict[Value, bool] = {}
    for node in nodes:
        is_given = any_state and node.op is ops.ARGUMENT
        if is_given or (all(operand in found for operand in node.operands) and _is_cheap(node)):
            found[node] = _is_exact(node) and all(found[operand] for operand in node.operands)
    return found


def _is_cheap(node: Value) -> bool:
    if node.op is ops.ARGUMENT:
        return node.attrs["argument"].role is not Role.STATE or node.size <= _LARGEST_STATE
    if node.op is ops.CONSTANT:
        return node.size <= FOLD_LIMIT
    if node.op not in _FUNCTIONS or (node.op in _REDUCTIONS and node.operands[0].dtype.is_float):
        return False
    if node.op is ops.PAD and node.dtype.is_float:  # JSON has no spelling for some fills
        return False
    if node.op in (ops.SHIFT_RIGHT, ops.SHIFT_RIGHT_SIGNED):  # NumPy's shift follows the type
        return node.dtype.is_unsigned == (node.op is ops.SHIFT_RIGHT)
    is_view = node.op in (ops.BROADCAST, ops.RESHAPE)
    return is_view or node.size <= max(_LARGEST_RESULT, *(x.size for x in node.operands))


def _is_exact(node: Value) -> bool:
    if node.op in _MOVES or not any(operand.dtype.is_float for operand in node.operands):
        return True
    return node.op is ops.TYPECAST and node.dtype.is_integer and node.dtype.bits < 64


def _held(node: Value, wraps: bool) -> DType:
    if node.dtype not in (I64, U64):
        return node.dtype
    selects = node.op in _MOVES or node.op in (ops.MAXIMUM, ops.MINIMUM) or not node.operands
    from_float = node.op is ops.TYPECAST and node.operands[0].dtype.is_float
    return I32 if from_float or (wraps and not selects) else I64


class HostSteps:
    """On a mesh, a value has a step for each chip, which the chips share where they can."""

    def __init__(self) -> None:
        self._numbers: dict[Step, int] = {}
        self._by_chip: dict[bool, dict[Value, list[int]]] = {False: {}, True: {}}

    @property
    def steps(self) -> list[Step]:
        return list(self._numbers)

    def add(self, value: Value, *, wraps: bool = False) -> list[int]:
        """The steps that hold one of the `host_values`, as the source computes it. If it `wraps`,
        64-bit arithmetic keeps only 32 bits, as on the device."""
        (rows, columns), by_chip = value.graph.mesh, self._by_chip[wraps]
        for node in post_order([value], by_chip):
            steps = (self._step(node, chip, wraps) for chip in range(rows * columns))
            by_chip[node] = list(map(self._number, steps))
        return list(dict.fromkeys(by_chip[value]))

    def add_remains(self, node: Value, position: int) -> list[int]:
        """The steps that hold what a `where` or a scatter keeps of one operand, among zeros. That
        operand and the condition or index are `host_values`."""
        is_where = node.op is ops.WHERE
        function, attr = ("chosen", position == 1) if is_where else ("cleared", node.attrs["dim"])
        operands = node.operands[position], node.operands[0 if is_where else 1]
        for operand in operands:
            self.add(operand)
        by_chip = zip(*(self._by_chip[False][operand] for operand in operands), strict=True)
        steps = (Step(function, node.dtype.numpy_name, pair, (attr,)) for pair in by_chip)
        return list(dict.fromkeys(map(self._number, steps)))

    def is_zero(self, step: int) -> int:
        """The step that is true where another is zero."""
        return self._number(Step("logical_not", BOOL.numpy_name, (step,), ()))

    def _number(self, step: Step) -> int:
        return self._numbers.setdefault(step, len(self._numbers))

    def _step(self, node: Value, chip: int, wraps: bool) -> Step:
        op, held, by_chip = node.op, _held(node, wraps), self._by_chip[wraps]
        operands = tuple(by_chip[operand][chip] for operand in node.operands)
        function, attrs = _FUNCTIONS.get(op, op.name), [node.attrs[name] for name in op.attrs]
        if op is ops.ARGUMENT:
            function, attrs = ARGUMENT, [node.attrs["argument"].name]
        elif op is ops.CONSTANT:
            attrs = [attrs[0].array.tobytes().hex(), node.dtype.numpy_name, node.shape]
        elif op is ops.TYPECAST and node.operands[0].dtype.is_float and held.is_integer:
            function, attrs = "saturate", [held.lowest, held.highest]
        elif op is ops.TYPECAST:
            attrs = []
        elif op is ops.DIV and held.is_float:
            function = "divide"
        elif op.collective:
            operands, attrs = _among_chips(node, by_chip[node.operands[0]], chip)
        return Step(function, held.numpy_name, operands, tuple(map(_plain, attrs)))


def _among_chips(node: Value, source: list[int], chip: int) -> tuple[tuple[int, ...], list[Any]]:
    """One chip's operands and attributes for a collective, from each chip's `source` step."""
    lines = chip_groups(node.graph.mesh, [node.attrs["cluster_axis"]]).tolist()
    line = next(line for line in lines if chip in line)
    if node.op is ops.ALL_GATHER:
        return tuple(source[member] for member in line), [node.attrs["all_gather_dim"]]
    axis = node.attrs["dim"]
    start = line.index(chip) * node.shape[axis]
    begins = replaced((0,) * node.rank, axis, start)
    return (source[chip],), [begins, replaced(node.shape, axis, start + node.shape[axis])]


def _plain(attr: Any) -> Any:
    """As JSON and a script can hold it."""
    if isinstance(attr, Dense):
        return attr.array.item()
    if isinstance(attr, tuple):
        return tuple(map(int, attr))
    return attr if isinstance(attr, str | bool) else int(attr)
