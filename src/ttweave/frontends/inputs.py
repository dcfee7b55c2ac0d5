"""Settles the static type of each input, from the model, `--dim`, `--input` and examples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ttweave.canonical_ir.types import DType, TensorType, dtype_of, tensor_type
from ttweave.errors import CompileError, UnknownNamesError
from ttweave.options import InputSpec, Options


class Declared(NamedTuple):
    """An input as its model declares it. A size may be a symbol; None is not declared at all."""

    name: str
    shape: Sequence[int | str] | None
    dtype: DType | None


def bind_inputs(
    declared: Sequence[Declared], examples: Sequence[Any], options: Options
) -> list[TensorType]:
    """A type for each input. A name that the model lacks, a clash or an open size is refused."""
    names = [d.name for d in declared]
    symbols = {size for d in declared for size in d.shape or () if isinstance(size, str)}
    _refuse_unknown("input", options.input, names)
    _refuse_unknown("dimension", options.dim, sorted(symbols))
    if len(examples) > len(declared):
        raise CompileError(f"got {len(examples)} example inputs, but the model takes {names}")
    specs = {name: _spec_of(example) for name, example in zip(names, examples, strict=False)}
    specs |= options.input
    sizes = dict(options.dim)
    for d in declared:
        if d.name in specs:
            _unify(d, specs[d.name], sizes)
    if unbound := sorted(symbols - sizes.keys()):
        flags = " ".join(f"--dim {symbol}=SIZE" for symbol in unbound)
        raise CompileError(f"unknown dimensions {', '.join(unbound)}; give each a size: {flags}")
    types, missing = [], []
    for d in declared:
        spec = specs.get(d.name)
        dtype = d.dtype or (spec.dtype if spec else None)
        shape = spec.shape if spec else d.shape
        if shape is None or dtype is None:
            missing.append(f"--input {d.name}=SHAPE:TYPE")
        else:
            static = tuple(sizes[size] if isinstance(size, str) else size for size in shape)
            types.append(tensor_type(static, dtype))
    if missing:
        raise CompileError(f"the model does not say what its inputs are; give {' '.join(missing)}")
    return types


def _refuse_unknown(kind: str, given: Any, known: Sequence[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise UnknownNamesError(kind, unknown, ", ".join(known[:20]) or "none")


def _spec_of(example: Any) -> InputSpec:
    array = example if hasattr(example, "shape") else np.asarray(example)
    return InputSpec(tuple(array.shape), dtype_of(str(array.dtype).rpartition(".")[2]))


def _unify(declared: Declared, spec: InputSpec, sizes: dict[str, int]) -> None:
    name, shape, dtype = declared
    if dtype and spec.dtype and spec.dtype is not dtype:
        raise CompileError(f"input {name} has element type {dtype} in the model, not {spec.dtype}")
    if shape is None:
        return
    if len(shape) == len(spec.shape):
        pairs = zip(shape, spec.shape, strict=True)
        shape = [sizes.setdefault(s, given) if isinstance(s, str) else s for s, given in pairs]
    if tuple(shape) != spec.shape:
        raise CompileError(f"input {name} has shape {list(shape)}, not {list(spec.shape)}")
