"""Activations that several frameworks have as one op, and canonical TTIR does not."""

import operator
from collections.abc import Callable

from ttweave.canonical_ir import Operand, Value
from ttweave.canonical_ir import builder as tt


def leaky_relu[Slope: Operand](
    x: Value,
    slope: Slope,
    multiply: Callable[[Value, Slope], Value] = operator.mul,
    *,
    scales_zero: bool = True,
) -> Value:
    """x where it is positive, and slope * x where it is negative.

    Frameworks differ in two details. Each has its own `multiply`, which decides how a half float
    and a number round. Torch and TTIR also scale a zero, whose sign then follows the slope's,
    while ONNX leaves it as it is.
    """
    scaled = multiply(x, slope)
    return tt.where(x > 0, x, scaled) if scales_zero else tt.where(x < 0, scaled, x)
