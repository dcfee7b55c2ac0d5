"""Rebuilds an op of our own `--emit ttir` as the very node that was printed.

The converters would respell some: they split a `linear`, and take the weight out of a norm.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ttweave.canonical_ir import Graph, Value, ops
from ttweave.canonical_ir.graph import number
from ttweave.canonical_ir.op import OPS, Dense
from ttweave.canonical_ir.stand_ins import MARK
from ttweave.canonical_ir.types import TensorType
from ttweave.errors import CompileError, Location
from ttweave.frontends.limits import MAX_WINDOW
from ttweave.frontends.mlir_syntax import Operation
from ttweave.frontends.mlir_syntax.literals import STRING, unquoted
from ttweave.frontends.ttir.converter import Converter
from ttweave.frontends.ttir.ops.neural import check_scores

_OUR_LOCATION = re.compile(rf"({STRING})\(({STRING})\)")


def our_location(text: str) -> Location | None:
    """The location, if it is spelled as our printer spells one."""
    found = _OUR_LOCATION.fullmatch(text)
    return Location(unquoted(found[1]), unquoted(found[2])) if found else None


def restore_marked(call: Operation) -> None:
    """Makes a call the op that it stands in for, if it is marked with one."""
    if isinstance(name := call.attrs.get(MARK), str):
        call.name, call.literals = name, ()
        call.attrs = {key: each for key, each in call.attrs.items() if key not in (MARK, "callee")}


def _implied(x: Value, result: TensorType) -> dict[str, object]:
    """What the printer adds for tt-mlir's sake."""
    sizes = zip(x.shape, result.shape, strict=False)
    return {
        "broadcast_dimensions": tuple(after if before == 1 else 1 for before, after in sizes),
        "normalized_shape": x.shape[-1:],
        "numericStable": True,
        "stable": True,
        "ceil_mode": False,
    }


def rebuild(
    graph: Graph,
    name: str,
    converter: Converter,
    operands: Sequence[Any],
    given: Mapping[str, Any],
    results: Sequence[TensorType],
) -> list[Value] | None:
    """The op's results, or None if it is not in canonical form, as after an edit by hand."""
    converter.check_operands(operands)
    parsed, op = converter.attributes(given), OPS.get(name)
    if not op or not results or None in operands or not op.pure or op.collective:
        return None
    if extra := given.keys() - op.attrs.keys() - op.optional.keys():
        implied = _implied(operands[0], results[0])
        if any(key not in implied or given[key] != implied[key] for key in extra):
            return None
    declared = {"shape": results[0].shape, "dtype": results[0].dtype}
    attrs: dict[str, Any] = {
        key: parsed[key] if kind else declared[key] for key, kind in op.attrs.items()
    }
    if None in attrs.values() or not _is_whole(op, operands, attrs):
        return None
    attrs |= {key: parsed[key] for key in op.optional}
    if op is ops.CONSTANT:
        attrs["value"] = Dense(array := attrs["value"].array())
        if array.size > 1 and not any(array.strides):
            return None
    try:
        if op is ops.PAD:
            attrs["value"] = Dense(number(attrs["value"], results[0].dtype))
        inferred = op.infer(*[operand.type for operand in operands], **attrs)
    except CompileError:
        return None
    if inferred != (results[0] if len(results) == 1 else tuple(results)):
        return None
    node = graph.apply(op, operands, attrs)
    return [node] if len(results) == 1 else [ops.RESULT(node, index=i) for i in range(len(results))]


def _is_whole(op: object, operands: Sequence[Value], attrs: Mapping[str, Any]) -> bool:
    """What the builder guarantees, and so a type rule and later stages take for granted."""
    if not all(operand.size for operand in operands):
        return False
    if "dim_arg" in attrs:
        wide = {axis for axis, size in enumerate(operands[0].shape) if size > 1}
        return bool(attrs["keep_dim"]) and wide.issuperset(attrs["dim_arg"])
    if op is ops.ATTENTION:
        check_scores(*operands[:2])
        return len(operands) <= 4
    if op in (ops.CONV2D, ops.MAX_POOL2D):
        sizes = [*attrs["padding"], *attrs["stride"], *attrs["dilation"], *attrs.get("kernel", ())]
        return bool(attrs.get("groups", 1) > 0 and max(sizes, default=0) <= MAX_WINDOW)
    if op is ops.GELU:
        return attrs["approximate"] in ("none", "tanh")
    return op is not ops.LINEAR or len(operands) == 3
