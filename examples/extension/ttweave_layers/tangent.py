"""A rewrite. It applies to every model, whatever its frontend."""

from ttweave.extend import Value, rewrites, tt


@rewrites("div")
def tangent(node: Value) -> Value | None:
    """sin(x) / cos(x) = tan(x)"""
    top, bottom = node.operands
    if (top.op.name, bottom.op.name) == ("sin", "cos") and top.operands == bottom.operands:
        return tt.tan(top.operands[0])
    return None
