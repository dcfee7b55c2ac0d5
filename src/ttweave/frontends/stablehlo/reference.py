"""Runs the source with XLA on the CPU, for `verify`."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from ttweave.canonical_ir import Graph
from ttweave.canonical_ir.random_keys import without_keys
from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.frontends.stablehlo.converter import Importer
from ttweave.frontends.stablehlo.layout import Layout, find_layout
from ttweave.frontends.stablehlo.sources import Source, open_source
from ttweave.frontends.stablehlo.steps import Reader
from ttweave.options import Options


def run_source(
    model: Any, example_inputs: Sequence[Any], options: Options, arrays: Sequence[Array]
) -> list[Array]:
    import jax

    from ttweave.frontends.stablehlo import keys

    source = open_source(model, example_inputs).holding(options.state)
    if source.exported is not None and source.exported.nr_devices > 1:
        kept = [*source.leading, *(arrays[index] for index in source.kept)]
        with jax.enable_x64():
            results = _run_module(source, kept, options)
    elif source.exported is not None:
        pairs = zip(arrays, source.exported.in_avals, strict=True)
        leaves = [keys.from_data(array, aval.dtype) for array, aval in pairs]
        arguments, keywords = jax.tree.unflatten(source.exported.in_tree, leaves)
        results = source.exported.call(*arguments, **keywords)
    elif source.origin == "function":
        results = _run_trace(source, arrays)
    else:
        with jax.enable_x64():
            results = _run_module(source, [*source.leading, *arrays], options)
    return [np.asarray(without_keys(result)) for result in jax.tree.leaves(results)]


def _run_trace(source: Source, arrays: Sequence[Array]) -> list[Any]:
    """One call from the initial state, which leaves the source's refs as they are."""
    import jax

    from ttweave.frontends.stablehlo import keys

    given, lowered = iter(arrays), source.trace.lower()
    leaves = [
        keys.from_data(source.held[index] if index in source.held else next(given), leaf.dtype)
        for index, leaf in enumerate(lowered.args_info[0])
    ]
    results: list[Any] = jax.tree.leaves(lowered.compile()(*leaves))
    return results[: len(results) - len(source.written)]


def _cpus(count: int) -> list[Any]:
    import jax

    if count > max(1, jax.config.jax_num_cpu_devices):
        with contextlib.suppress(RuntimeError):  # too late, if JAX has run something already
            jax.config.update("jax_num_cpu_devices", count)
    if len(cpus := jax.devices("cpu")) < count:
        raise CompileError(
            f"XLA needs {count} CPU devices to run the source; set JAX_NUM_CPU_DEVICES={count}"
        )
    return list(cpus[:count])


def _run_module(source: Source, arrays: Sequence[Any], options: Options) -> Any:
    import jax
    from jax.extend.backend import get_compile_options

    reader = Reader(source.module, source.origin)
    main = reader.function(reader.entry())
    layout = find_layout(Importer(reader, Graph()), main, options.mesh)
    cpus = _cpus(math.prod(layout.mesh))
    chosen = get_compile_options(layout.replicas, len(cpus) // layout.replicas)
    chosen.executable_build_options.use_spmd_partitioning = len(cpus) > 1 and not layout.presharded
    chosen.executable_build_options.use_shardy_partitioner = bool(reader.meshes)
    try:
        executable = cpus[0].client.compile_and_load(_unmarked(source.module), cpus, chosen)
        if len(cpus) == 1:
            return executable.execute([jax.device_put(array, cpus[0]) for array in arrays])
        return _run_on_several(executable, cpus, arrays, layout, [t.shape for t in main.types])
    except RuntimeError as error:
        raise CompileError(f"XLA could not run the source: {error}") from None


def _run_on_several(
    executable: Any, cpus: list[Any], arrays: Sequence[Array], layout: Layout, shapes: list[Any]
) -> list[Any]:
    import jax
    from jax._src.sharding_impls import GSPMDSharding

    if layout.presharded:
        copied = GSPMDSharding.get_replicated(cpus)
        given = [
            jax.make_array_from_single_device_arrays(
                shape, copied, jax.device_put(list(array.reshape(len(cpus), *shape)), cpus)
            )
            for array, shape in zip(arrays, shapes, strict=True)
        ]
    else:
        shardings = [GSPMDSharding(cpus, each) for each in executable.get_parameter_shardings()]
        given = jax.device_put(list(arrays), shardings)
    results = executable.execute_sharded(given).disassemble_into_single_device_arrays()
    if layout.presharded:
        return [np.concatenate([np.atleast_1d(part) for part in parts]) for parts in results]
    wholes = []
    for parts, each in zip(results, executable.get_output_shardings(), strict=True):
        counts = [*each.tile_assignment_dimensions, *[1] * parts[0].ndim][: parts[0].ndim]
        shape = tuple(size * count for size, count in zip(parts[0].shape, counts, strict=True))
        wholes.append(
            jax.make_array_from_single_device_arrays(shape, GSPMDSharding(cpus, each), parts)
        )
    return wholes


def _unmarked(module: Any) -> str:
    """The module's text without tt-xla's marks, which XLA does not know."""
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
    return str(module)
