"""The checks that the host makes before a call: of indices and divisors that follow from the
arguments, and for NaNs that the device would lose. They are data, which only the NumPy functions
named here can act on.

`--emit python` copies this file into its script, so it needs only NumPy and Python 3.12.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np


class Step(NamedTuple):
    """One array: `function` of the earlier steps `operands` and then of `attrs`, as `dtype`."""

    function: str
    dtype: str
    operands: Sequence[int]
    attrs: Sequence[Any]


class Check(NamedTuple):
    """Each element of a step must be from `low` to `high`. A `{}` in the message stands for one
    that is not. The location is the source op and its place."""

    step: int
    low: int
    high: int
    message: str
    location: Sequence[str] = ("", "")


class NanChecks(NamedTuple):
    """The `refused` arguments may hold no NaN. Others may, unless it reaches one of the `steps`
    that are `tested`. Those are computed only if one of their arguments has a NaN."""

    refused: Sequence[str] = ()
    steps: Sequence[Step] = ()
    tested: Sequence[int] = ()

    @property
    def names(self) -> set[str]:
        return {*self.refused, *arguments_read(self.steps)}


def _cleared(x: Any, index: Any, axis: int) -> Any:
    x = x.copy()
    np.put_along_axis(x, index.clip(0, x.shape[axis] - 1), 0, axis)
    return x


def _remainder(a: Any, b: Any) -> Any:
    return np.where(b == 0, a, np.fmod(a, b))


def _saturated(x: Any, low: int, high: int) -> Any:
    return np.clip(np.nan_to_num(x.astype(np.float64)), low, high)


def _along_axes(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes, keep: reduce(x, tuple(axes), keepdims=keep)


_AS_IN_NUMPY = """
    absolute add bitwise_and bitwise_or bitwise_xor broadcast_to ceil cumsum divide equal exp flip
    floor invert isfinite left_shift less less_equal log logical_not maximum minimum multiply
    negative not_equal reshape right_shift sign sqrt subtract transpose where
"""

# A lookup clips its index, since that has a check of its own.
HOST_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{
        name: _along_axes(getattr(np, name)) for name in ("sum", "prod", "max", "min", "all", "any")
    },
    "argmax": lambda x, axes, keep: np.argmax(x, axes[0], keepdims=keep),
    "cast": lambda x: x,
    "chosen": lambda x, condition, side: np.where(condition == side, x, np.zeros_like(x)),
    "cleared": _cleared,
    "concat": lambda *parts: np.concatenate(parts[:-1], parts[-1]),
    "constant": lambda digits, dtype, shape: np.frombuffer(bytes.fromhex(digits), dtype).reshape(
        shape
    ),
    "embedding": lambda index, table: np.take(table, index, 0, mode="clip"),
    "gather": lambda x, index, axis: np.take_along_axis(x, index.clip(0, x.shape[axis] - 1), axis),
    "pad": lambda x, edges, fill: np.pad(x, np.reshape(edges, (-1, 2)), constant_values=fill),
    "quotient": lambda a, b: np.where(b == 0, ~np.zeros_like(a), (a - _remainder(a, b)) // b),
    "relu": lambda x: np.maximum(x, 0),
    "remainder": _remainder,
    "saturate": _saturated,
    "slice": lambda x, *bounds: x[tuple(slice(*span) for span in zip(*bounds, strict=True))],
}
ARGUMENT = "argument"
"""The function of a step that reads the argument which its one attribute names."""


def index_message(source: str, low: int, high: int, verb: str = "holds") -> str:
    return f"{source} {verb} the index {{}}, which is out of range: it must be from {low} to {high}"


def arguments_read(steps: Sequence[Step]) -> set[str]:
    return {step.attrs[0] for step in steps if step.function == ARGUMENT}


def computed_steps(steps: Sequence[Step], read: Callable[[str], Any]) -> list[Any]:
    """`read` gives an argument by name."""
    arrays: list[Any] = []
    with np.errstate(all="ignore"):
        for function, dtype, operands, attrs in steps:
            compute = read if function == ARGUMENT else HOST_FUNCTIONS[function]
            result = compute(*(arrays[operand] for operand in operands), *attrs)
            arrays.append(np.asarray(result).astype(dtype, copy=False))
    return arrays


def has_nan(array: Any) -> bool:
    """It compares bits, which is quick for half floats too."""
    if array.dtype.kind in "biu" or not array.size:
        return False
    signed, unsigned = (f"{kind}{array.itemsize}" for kind in "iu")
    above, below = np.array([np.inf, -np.inf], array.dtype).view(unsigned).tolist()
    return bool(array.view(signed).max() > above or array.view(unsigned).max() > below)


def nan_message(source: str) -> str:
    return (
        f"{source} holds a NaN, which a bfloat16 or tf32 matmul would turn into a plausible "
        "number; remove it, or compute in float32 with --precision source, which keeps it"
    )


def lost_nan(
    checks: NanChecks, suspects: Collection[str], read: Callable[[str], Any]
) -> str | None:
    """The name of an argument whose NaN would be lost. Only the `suspects` hold any."""
    refused = [name for name in checks.refused if name in suspects]
    if refused or arguments_read(checks.steps).isdisjoint(suspects):
        return next(iter(refused), None)
    sources: list[str | None] = []
    for step, array in zip(checks.steps, computed_steps(checks.steps, read), strict=True):
        own = [step.attrs[0]] if step.function == ARGUMENT else [sources[n] for n in step.operands]
        source = next(filter(None, own), None)
        sources.append(source if source and has_nan(array) else None)
    return next(filter(None, (sources[number] for number in checks.tested)), None)


def first_failure(arrays: Sequence[Any], checks: Sequence[Check]) -> Check | None:
    """The first check that the computed steps fail, with its message filled in."""
    for check in checks:
        array = arrays[check.step]
        for extreme in (int(array.min()), int(array.max())) if array.size else ():
            if not check.low <= extreme <= check.high:
                return check._replace(message=check.message.replace("{}", str(extreme), 1))
    return None
