"""Runs the source with XLA on the CPU, for `verify`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.frontends.stablehlo.sources import open_source
from ttweave.options import Options


def run_source(
    model: Any, example_inputs: Sequence[Any], options: Options, arrays: Sequence[Array]
) -> list[Array]:
    import jax

    source = open_source(model, example_inputs)
    if source.exported is not None:
        arguments, keywords = jax.tree.unflatten(source.exported.in_tree, arrays)
        results = source.exported.call(*arguments, **keywords)
    elif source.origin == "function":
        results = jax.jit(model)(*jax.tree.unflatten(jax.tree.structure(example_inputs), arrays))
    else:
        with jax.enable_x64():
            results = _run_module(source.module, arrays)
    return [np.asarray(result) for result in jax.tree.leaves(results)]


def _run_module(module: Any, arrays: Sequence[Array]) -> Any:
    import jax
    from jax.extend.backend import get_compile_options

    module = ir.Module.parse(str(module), module.context)  # the caller's own stays as it is
    marks = []

    def visit(op: Any) -> Any:
        if (
            op.name == "stablehlo.custom_call"
            and op.attributes["call_target_name"].value == "tt.mark_argument"
        ):
            marks.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    for mark in marks:
        mark.results[0].replace_all_uses_with(mark.operands[0])
        mark.erase()
    cpu = jax.devices("cpu")[0]
    try:
        executable = cpu.client.compile_and_load(str(module), [cpu], get_compile_options(1, 1))
        return executable.execute([jax.device_put(array, cpu) for array in arrays])
    except RuntimeError as error:
        raise CompileError(f"XLA could not run the source: {error}") from None
