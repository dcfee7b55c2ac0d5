"""PyTorch: an `nn.Module`, an `ExportedProgram`, a `.pt2` archive, or torch-mlir's torch dialect.

Each is read into a `Program`, which `interpreter` runs through the converters in `aten`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ttweave.canonical_ir import Graph
from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.files import decode_text, read_bytes, read_text
from ttweave.frontends.torch import eager, modules
from ttweave.frontends.torch.fx import read_exported
from ttweave.frontends.torch.importer import import_program
from ttweave.frontends.torch.program import Program
from ttweave.options import Options


def parse_once(
    model: Any, examples: Sequence[Any], options: Options
) -> tuple[Program, Sequence[Any]]:
    if not isinstance(model, torch.nn.Module):
        return _program(model), examples
    return replace(
        read_exported(modules.export(model, examples, options)), is_traced=True
    ), examples


def read(model: Any, example_inputs: Sequence[Any], options: Options) -> Graph:
    return import_program(*_prepared(model, example_inputs, options))


def run_source(
    model: Any, example_inputs: Sequence[Any], options: Options, arrays: Sequence[Array]
) -> list[Array]:
    """One call in eager Torch, from the initial state. The model itself is left as it was."""
    program, examples, options = _prepared(model, example_inputs, options)
    graph = import_program(program, examples, options)  # so that only what we compile is run
    return eager.run(program, graph, examples, options, arrays)


def _prepared(
    model: Any, examples: Sequence[Any], options: Options
) -> tuple[Program, list[Any], Options]:
    """The program, and an example for each of its tensor inputs or for the first few."""
    program, _ = parse_once(model, examples, options)
    if program.is_traced:
        return program, [], options if examples else replace(options, input={})
    return program, _flattened(program, examples), options


def _program(model: Any) -> Program:
    if isinstance(model, Program):
        return model
    if isinstance(model, torch.export.ExportedProgram):
        return read_exported(model)
    if isinstance(model, Path):
        return _read_file(model)
    if isinstance(model, str | bytes) or type(model).__module__.startswith("torch_mlir"):
        return _read_dialect(
            decode_text(model, "the model") if isinstance(model, bytes) else str(model)
        )
    raise CompileError(
        f"the torch frontend takes an nn.Module, an ExportedProgram, a .pt2 file or torch dialect "
        f"text, not a {type(model).__name__}"
    )


def _read_file(path: Path) -> Program:
    from ttweave.frontends.torch.archive import HOW_TO_EXPORT, read_archive

    start = read_bytes(path, 4)
    if start.startswith(b"\x80"):
        raise CompileError(
            f"{path} is a pickle, and loading it would run its code. {HOW_TO_EXPORT}"
        )
    if start == b"ML\xefR":
        raise CompileError(f"{path} is MLIR bytecode; save the torch dialect as text: str(module)")
    if start.startswith(b"PK") or path.suffix.lower() in (".pt2", ".pt", ".pth"):
        return read_archive(path)
    return _read_dialect(read_text(path), path.name)


def _read_dialect(text: str, origin: str = "<text>") -> Program:
    from ttweave.frontends.torch.dialect import read_dialect

    return read_dialect(text, origin)


def _flattened(program: Program, examples: Sequence[Any]) -> list[Any]:
    """Keywords, given as a last mapping, go by name; all else goes by position."""
    if examples and isinstance(examples[-1], Mapping):
        keys = {given.path.partition("]")[0][3:-1]: None for given in program.inputs}
        if all(key in keys for key in examples[-1]):
            examples = [*examples[:-1], [examples[-1][key] for key in keys if key in examples[-1]]]
    leaves = torch.utils._pytree.tree_leaves(list(examples))
    return [leaf for leaf in leaves if hasattr(leaf, "shape")]
