"""Gives a program's dynamic dimensions their sizes, and holds them to what the export assumed."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ttweave.canonical_ir.types import TensorType
from ttweave.errors import CompileError, UnknownNamesError
from ttweave.frontends.inputs import Declared, bind_inputs
from ttweave.frontends.limits import check_shape
from ttweave.frontends.torch.arrays import from_torch
from ttweave.frontends.torch.expressions import evaluate, symbol, symbols
from ttweave.frontends.torch.program import Input, Kind, Program, Recorded, Size
from ttweave.options import Options

_GUARDED_SIZE = re.compile(r"\b(L(?:\[[^\]]+\]|\.\w+)+?)\.size\(\)\[(\d+)\]")


def bind(
    program: Program, examples: Sequence[Any], options: Options
) -> tuple[list[TensorType], dict[str, int]]:
    """The type of each tensor input, and the size of each symbol."""
    tensors = [
        (given, program.block.recorded[name])
        for given, name in zip(program.inputs, program.block.inputs, strict=True)
        if given.kind is Kind.TENSOR
    ]
    axes = _axes_of_symbols(program, tensors)
    names = {name: program.symbols.get(name, name) for name in axes}
    sizes = dict(program.sizes)
    by_name = {shown: name for name, shown in names.items()} | {name: name for name in names}
    for name, size in options.dim.items():
        if name not in by_name:
            known = ", ".join(f"{names[name]} ({axis})" for name, axis in axes.items()) or "none"
            raise UnknownNamesError("dimension", [name], known)
        sizes[by_name[name]] = size
    shapes = {given.name: e.shape for (given, _), e in zip(tensors, examples, strict=False)}
    shapes |= {name: spec.shape for name, spec in options.input.items()}
    for given, recorded in tensors:
        for declared, actual in zip(recorded.shape, shapes.get(given.name, ()), strict=False):
            _solve(declared, actual, sizes)
    if unbound := [name for name in axes if name not in sizes]:
        listed = ", ".join(f"{names[name]} ({axes[name]})" for name in unbound)
        flags = " ".join(f"--dim {names[name]}=SIZE" for name in unbound)
        raise CompileError(f"unknown dimensions {listed}; give each a size: {flags}")
    inputs = [
        Declared(
            given.name, [size_of(s, sizes) for s in recorded.shape], from_torch(recorded.dtype)
        )
        for given, recorded in tensors
    ]
    types = bind_inputs(inputs, examples, replace(options, dim={}))
    for bound in types:
        check_shape(bound.shape)
    _check_ranges(program, sizes, names)
    if any(sizes[name] != program.traced.get(name) for name in axes):
        _check_guards(program, {g.path: t for (g, _), t in zip(tensors, types, strict=True)}, sizes)
    return types, sizes


def size_of(size: Size, sizes: dict[str, int]) -> int:
    value = evaluate(size, sizes)
    if not isinstance(value, int):
        raise CompileError(f"cannot work out the size {str(size)[:80]}")
    return value


def _axes_of_symbols(program: Program, tensors: list[tuple[Input, Recorded]]) -> dict[str, str]:
    """Each symbol, and in words where it is first seen."""
    seen = [(g.data, f"the input {g.name}") for g in program.inputs if g.kind is Kind.SIZE]
    for given, recorded in tensors:
        seen += [(size, f"axis {a} of {given.name}") for a, size in enumerate(recorded.shape)]
    axes: dict[str, str] = {}
    for size, words in sorted(seen, key=lambda pair: not symbol(pair[0])):
        for name in symbols(size):
            axes.setdefault(name, words if symbol(size) else f"part of {words}")
    return axes


def _solve(declared: Size, actual: int, sizes: dict[str, int]) -> None:
    """Binds the one open symbol of a size. Torch derives a dimension only as `a * root + b`."""
    unbound = [name for name in symbols(declared) if name not in sizes]
    if len(unbound) == 1:
        at_zero, at_one = (size_of(declared, sizes | {unbound[0]: n}) for n in (0, 1))
        sizes[unbound[0]] = (actual - at_zero) // (at_one - at_zero or 1)


def _check_ranges(program: Program, sizes: dict[str, int], names: dict[str, str]) -> None:
    """As in Torch, a lower bound of 2 only says that the trace did not specialise on 0 or 1."""
    for name, (low, high) in program.ranges.items():
        if name in names and not (low if low > 2 else 0) <= sizes[name] <= high:
            raise CompileError(
                f"dimension {names[name]} was exported for sizes {low} to {high}, "
                f"not {sizes[name]}; export the model again with a wider range"
            )


def _check_guards(program: Program, types: dict[str, TensorType], sizes: dict[str, int]) -> None:
    def actual(match: re.Match[str]) -> str:
        shape = types[match[1]].shape if match[1] in types else ()
        return str(shape[int(match[2])]) if int(match[2]) < len(shape) else match[0]

    for guard in program.guards:
        if ".stride()" in guard or ".storage_offset()" in guard:
            continue
        filled = _GUARDED_SIZE.sub(actual, guard)
        for given in program.inputs:
            if given.kind is Kind.SIZE and given.path:
                filled = filled.replace(given.path, str(size_of(given.data, sizes)))
        if not (holds := evaluate(filled, sizes)):
            verdict = "cannot be checked" if holds is None else "does not hold"
            raise CompileError(
                f"the export assumes {guard}, which {verdict} for these sizes; "
                "export the model again with examples of these sizes"
            )
