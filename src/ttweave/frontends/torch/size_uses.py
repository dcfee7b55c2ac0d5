"""Where a program computes with a dynamic size, as `frontends/size_flow.py` finds for others."""

import re
from collections.abc import Hashable, Iterator
from typing import Any

from ttweave.errors import Location
from ttweave.frontends.torch.expressions import evaluate
from ttweave.frontends.torch.program import Block, Kind, Node, Program, Ref

_READ_ONE = {"sym_size", "size"}
_READ_ALL = {"sym_numel", "numel", "sym_stride", "stride", "sym_storage_offset", "_shape_as_tensor"}
_TAKE_SHAPE = """
    view view_copy _unsafe_view reshape unflatten expand expand_copy broadcast_to repeat
    empty zeros ones full new_empty new_zeros new_ones new_full
""".split()  # noqa: SIM905
_ASSERT = {"_assert_scalar", "_assert_tensor_metadata", "sym_constrain_range_for_size"}
# Any other guard that holds at two sizes also holds between them.
_WITH_GAPS = re.compile(r"%|//|Mod|FloorDiv| or |!= *(?!(0|1|9223372036854775807)\b)\S")

type _Use = tuple[Location, Hashable]


def size_uses(program: Program, sizes: dict[str, int]) -> list[_Use]:
    inputs = zip(program.block.inputs, program.inputs, strict=True)
    given = {name: evaluate(each.data, sizes) for name, each in inputs if each.kind is Kind.SIZE}
    gaps = [guard for guard in program.guards if _WITH_GAPS.search(guard)]
    return [
        *((Location("the export's assumption", guard), (*sizes.values(),)) for guard in gaps),
        *_uses(program.block, sizes, given),
    ]


def _uses(block: Block, sizes: dict[str, int], numbers: dict[str, Hashable]) -> Iterator[_Use]:
    """`numbers` has the sizes that each Python number rests on. Those in `computed` are more than
    a product of them."""
    computed: set[str] = set()
    for node in block.nodes:
        family, op = [*node.location.op.split("."), ""][:2]
        arguments = [*node.args, *node.kwargs.values()]
        for inner in arguments:
            yield from _uses(inner, sizes, {}) if isinstance(inner, Block) else ()
        if op in _READ_ONE or op in _READ_ALL:
            numbers[str(node.results)] = _read(block, node, op, sizes)
            if op == "_shape_as_tensor" or not isinstance(node.results, str):
                yield node.location, numbers[str(node.results)]
            continue
        names = [name for name in _names(arguments) if name in numbers]
        if not names or op in _ASSERT:
            continue
        if family == "operator" and isinstance(node.results, str):
            numbers[node.results] = tuple(map(numbers.get, names))
            factors = (x.name in numbers if isinstance(x, Ref) else _is_count(x) for x in arguments)
            if not (op == "mul" and all(factors) and computed.isdisjoint(names)):
                computed.add(node.results)
            continue
        if op in _TAKE_SHAPE:  # in a list, a size is part of the shape
            alone = {each.name for each in arguments if isinstance(each, Ref)}
            names = [name for name in names if name in alone or name in computed]
        if names:
            yield node.location, tuple(map(numbers.get, names))
    if returned := [name for name in _names(block.outputs) if name in numbers]:
        yield Location("output"), tuple(map(numbers.get, returned))


def _is_count(number: Any) -> bool:
    return type(number) is int and number > 0


def _names(argument: Any) -> Iterator[str]:
    if isinstance(argument, Ref):
        yield argument.name
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from _names(item)


def _read(block: Block, node: Node, op: str, sizes: dict[str, int]) -> Hashable:
    """What is not recorded may rest on any size."""
    tensor, *axis = [*node.args, *node.kwargs.values()]
    recorded = block.recorded.get(tensor.name) if isinstance(tensor, Ref) else None
    shape = [evaluate(size, sizes) for size in recorded.shape] if recorded else [None]
    if recorded and op in _READ_ONE and axis and type(axis[0]) is int:
        shape = [shape[axis[0]]]
    return (*sizes.values(),) if None in shape else tuple(shape)
