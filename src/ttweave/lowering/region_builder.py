"""Spells a group of nodes as a region, in the types that the vector unit has: float32, int32 and
booleans. A bfloat16 op computes in float32, and then rounds."""

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir.types import BF16, BOOL, F32, F64, I32, DType
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.region import NUMBER, Operation, Region
from ttweave.kernels import vector_regions
from ttweave.kernels.vector_ops import REDUCTIONS, VECTOR_OPS
from ttweave.lowering.legalize.element_types import refuse_wide_constant
from ttweave.lowering.legalize.fragile import is_exact

_CYCLES = {key[:2]: op.cycles for key, op in VECTOR_OPS.items()}
_REDUCING = {name for name, _ in REDUCTIONS}


def _lanes(dtype: DType) -> DType:
    return F32 if dtype.is_float else BOOL if dtype.is_bool else I32


def is_row_reduction(node: Value) -> bool:
    if node.op.name not in _REDUCING:
        return False
    shape, axes = node.operands[0].shape, node.attrs["dim_arg"]
    return shape[-1] > 1 and [a for a in axes if shape[a] > 1] == [len(shape) - 1]


def cycles(node: Value) -> int | None:
    """What the node takes for each vector, or None if it cannot be in a region."""
    op = node.op
    if not op.elementwise:
        return 4 if is_row_reduction(node) and node.dtype is not F64 else None
    source = node.operands[-1].type.dtype
    if F64 in (source, node.type.dtype):
        return None
    name = ops.TYPECAST.name if op is ttnn.RETYPE or op is ttnn.ROUND else op.name
    cost = _CYCLES.get((name, _lanes(source).name))
    return 0 if cost is not None and name == ops.TYPECAST.name else cost


class Outline:
    """The region of these `members`, which are in order, with the nodes at its edges."""

    def __init__(self, members: list[Value]) -> None:
        self.members, inside = members, set(members)
        outside = [x for node in members for x in node.operands if x not in inside]
        self.inputs = [x for x in dict.fromkeys(outside) if not _is_number(x)]
        self.numbers = {x: index for index, x in enumerate(self.inputs)}
        self.operations: list[Operation] = []
        for node in members:
            self.numbers[node] = self._spelled(node)
        self.results = [
            node
            for node in members
            if self.numbers[node] >= len(self.inputs) and not inside.issuperset(node.users)
        ]
        # Nodes that differ only in name, such as an int32 and its int64, are one tensor.
        self.tensors: dict[tuple[int, bool], Value] = {}
        for node in self.results:
            self.tensors.setdefault((self.numbers[node], node.dtype is BF16), node)
        self.region = Region(
            tuple([_lanes(x.dtype).name for x in self.inputs]),
            tuple(self.operations),
            tuple([number for number, _ in self.tensors]),
        )

    def fits(self) -> bool:
        shapes = [x.shape or (1,) for x in (*self.inputs, *self.tensors.values())]
        return vector_regions.fits(self.region, tuple(shapes))

    def node(self) -> list[Value]:
        """Adds it to the graph, and gives what stands for each of the `results`."""
        types = tuple([node.type for node in self.tensors.values()])
        fused = ttnn.REGION(*self.inputs, region=self.region, types=types)
        tensors = {key: ops.RESULT(fused, index=n) for n, key in enumerate(self.tensors)}
        found = [tensors[self.numbers[node], node.dtype is BF16] for node in self.results]
        return [
            new if new.type is old.type else ttnn.RETYPE(new, dtype=old.dtype)
            for old, new in zip(self.results, found, strict=True)
        ]

    def _add(self, op: str, dtype: DType, *operands: int, **attrs: object) -> int:
        self.operations.append(Operation(op, dtype.name, operands, tuple(attrs.items())))
        return len(self.inputs) + len(self.operations) - 1

    def _number(self, x: Value) -> int:
        if x not in self.numbers:
            refuse_wide_constant(x)
            held = x.attrs["value"].array.astype("f4" if x.dtype.is_float else "i4")
            self.numbers[x] = self._add(NUMBER, _lanes(x.dtype), bits=held.view("u4").item())
        return self.numbers[x]

    def _rounded(self, number: int, dtype: DType) -> int:
        return self._add(ops.TYPECAST.name, F32, self._add(ops.TYPECAST.name, dtype, number))

    def _spelled(self, node: Value) -> int:
        op, operands, lanes = node.op, list(map(self._number, node.operands)), _lanes(node.dtype)
        if op is ttnn.ROUND and node.attrs["to"] is F32:
            return self._add(ops.TYPECAST.name, F32, *operands)
        if op is ttnn.ROUND:
            return self._rounded(operands[0], node.attrs["to"])
        if op is ttnn.RETYPE or op is ops.TYPECAST:
            same = _lanes(node.operands[0].dtype) is lanes
            number = operands[0] if same else self._add(ops.TYPECAST.name, lanes, *operands)
        elif op.elementwise:
            attrs = {} if op is ops.BITCAST else node.attrs
            number = self._add(op.name, lanes, *operands, **attrs)
        else:
            number = self._add(op.name, lanes, *operands, dim_arg=(-1,), keep_dim=True)
        rounds = node.dtype is BF16 and op is not ttnn.RETYPE and not is_exact(node)
        return self._rounded(number, BF16) if rounds else number


def _is_number(x: Value) -> bool:
    return x.op is ops.CONSTANT and x.type.size == 1
