"""What a generated kernel computes: a few ops of canonical TTIR, as plain data without shapes.

The binary keeps each kernel's region, so that the host can evaluate it and the tools can show it.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.op import OPS
from ttweave.canonical_ir.types import DTYPES, Array

NUMBER = "number"
"""The op of a single number. Its one attribute has the 32 bits of a float32 or of an integer."""


class Operation(NamedTuple):
    """`op` and `dtype` are names. The attributes are numbers, strings and tuples of them."""

    op: str
    dtype: str
    operands: tuple[int, ...] = ()
    attrs: tuple[tuple[str, Any], ...] = ()


class Region(NamedTuple):
    """Values are numbered: the inputs, as the types that are named, and then the operations."""

    inputs: tuple[str, ...]
    operations: tuple[Operation, ...]
    results: tuple[int, ...]

    def __str__(self) -> str:
        """As in `%2 = add(%0, %1); %3 = exp(%2); return %3`."""
        names = [f"%{index}" for index in range(len(self.inputs))]
        lines: list[str] = []
        for step in self.operations:
            if step.op == NUMBER:
                names.append(str(_number(step)))
                continue
            names.append(f"%{len(self.inputs) + len(lines)}")
            given = [*(names[n] for n in step.operands), *(f"{k}={v}" for k, v in step.attrs)]
            given += [step.dtype] if "dtype" in OPS[step.op].attrs else []
            lines.append(f"{names[-1]} = {step.op}({', '.join(given)})")
        return "; ".join([*lines, f"return {', '.join(names[n] for n in self.results)}"])

    def evaluate(self, arrays: Sequence[Array]) -> list[Array]:
        last_use = {n: index for index, step in enumerate(self.operations) for n in step.operands}
        with np.errstate(all="ignore"):
            values: list[Any] = [
                array.astype(DTYPES[name].numpy, copy=False)
                for array, name in zip(arrays, self.inputs, strict=True)
            ]
            for index, step in enumerate(self.operations):
                values.append(_computed(step, [values[n] for n in step.operands]))
                for n in step.operands:
                    if last_use[n] == index and n not in self.results:
                        values[n] = None
        return [values[n] for n in self.results]

    def to_json(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Region:
        """Raises `ValueError`, or another built-in error, if it is not a region."""
        inputs, steps, results = _as_tuples(json.loads(text))
        region = cls(inputs, tuple(Operation(*step) for step in steps), results)
        for index, step in enumerate(region.operations, len(inputs)):
            is_known = step.op == NUMBER or OPS[step.op].pure
            if not (is_known and all(n in range(index) for n in step.operands)):
                raise ValueError(f"a kernel's region has a bad {step.op}")
        str(region)
        return region


def _as_tuples(data: Any) -> Any:
    return tuple(map(_as_tuples, data)) if isinstance(data, list) else data


def _number(step: Operation) -> Any:
    bits, dtype = np.uint32(step.attrs[0][1]), DTYPES[step.dtype]
    return bits.view(np.float32 if dtype.is_float else np.int32).astype(dtype.numpy)


def _computed(step: Operation, arrays: list[Any]) -> Any:
    if step.op == NUMBER:
        return _number(step)
    op, dtype, attrs = OPS[step.op], DTYPES[step.dtype], dict(step.attrs)
    result = op.evaluate(*arrays, **attrs | ({"dtype": dtype} if "dtype" in op.attrs else {}))
    is_several = isinstance(result, tuple) and op is not ops.RESULT
    return result if is_several else np.asarray(result).astype(dtype.numpy, copy=False)
