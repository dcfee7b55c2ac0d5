"""Each way that a user holds StableHLO, as one parsed module."""

import inspect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _stablehlo

from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.files import decode_text, read_bytes
from ttweave.frontends.stablehlo.steps import new_context

_BYTECODE = b"ML\xefR"
_STRING_OR_COMMENT = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"|//.*')
_MAX_BRACKETS = 1000  # MLIR's parser recurses, and would overflow the stack


class Source(NamedTuple):
    """`inputs` has (name, shape, NumPy type) for each of the user's inputs, where the source knows
    more of them than its module; `kept` says which of those the module takes, after the
    `leading` arguments that JAX passes itself: a platform's index, or captured arrays."""

    module: Any
    origin: str
    inputs: list[tuple[str | None, Sequence[Any], Any]] | None = None
    kept: Sequence[int] = ()
    leading: Sequence[Any] = ()
    exported: Any = None


def open_source(model: Any, examples: Sequence[Any]) -> Source:
    if isinstance(model, Path):
        return _from_bytes(read_bytes(model), model.name)
    if isinstance(model, str | bytes | bytearray):
        return _from_bytes(model.encode() if isinstance(model, str) else bytes(model), "model")
    if isinstance(model, ir.Module):
        return Source(model, "model")
    if hasattr(model, "mlir_module_serialized"):
        return _from_export(model, "model")
    if hasattr(model, "compiler_ir"):
        return Source(model.compiler_ir("stablehlo"), "model", leading=_captured(model))
    if callable(model):
        return _from_function(model, examples)
    raise CompileError(
        f"a {type(model).__name__} is not StableHLO, a jax.export result or a function"
    )


def _from_bytes(content: bytes, origin: str) -> Source:
    if content.startswith(_BYTECODE) or _BYTECODE not in content:
        return Source(_parse(content, origin), origin)
    import jax

    try:
        exported = jax.export.deserialize(bytearray(content))
    except Exception as error:
        raise CompileError(
            f"{origin} is not a saved jax.export, or is damaged: {error!r}"
        ) from None
    return _from_export(exported, origin)


def _depth(text: bytes) -> int:
    others = bytes(set(range(256)) - set(b"([{<>}])"))
    brackets = np.frombuffer(text.replace(b"->", b"").translate(None, others), np.uint8)
    return int(np.where(np.isin(brackets, list(b"([{<")), 1, -1).cumsum().max(initial=0))


def _refuse_deep_nesting(text: bytes, origin: str) -> None:
    """Brackets in strings and comments do not count, but are only worth removing if it matters."""
    if _depth(text) > _MAX_BRACKETS and _depth(_STRING_OR_COMMENT.sub(b"", text)) > _MAX_BRACKETS:
        raise CompileError(f"{origin} nests brackets more than {_MAX_BRACKETS} deep")


def _parse(content: bytes, origin: str) -> Any:
    context = new_context()
    try:
        if not content.startswith(_BYTECODE):
            _refuse_deep_nesting(content, origin)
            return ir.Module.parse(decode_text(content, origin), context)
        if b"vhlo" not in content:
            return ir.Module.parse(content, context)
        context.attach_diagnostic_handler(lambda _: True)
        return _stablehlo.deserialize_portable_artifact(context, content)
    except (ir.MLIRError, ValueError) as error:
        lines = str(error).splitlines()
        detail = re.sub(r'^error: "-":', "line ", lines[len(lines) > 1])[:500]
        raise CompileError(f"{origin} is not valid StableHLO: {detail}") from None


def _from_export(exported: Any, origin: str) -> Source:
    platforms = list(exported.platforms)
    chosen = np.int32(platforms.index("cpu") if "cpu" in platforms else 0)
    leading = [chosen] * (len(platforms) > 1)
    inputs: list[Any] = [
        (None, [size if isinstance(size, int) else str(size) for size in aval.shape], aval.dtype)
        for aval in exported.in_avals
    ]
    module = _parse(exported.mlir_module_serialized, origin)
    return Source(module, origin, inputs, exported.module_kept_var_idx, leading, exported)


def _captured(lowered: Any) -> list[Array]:
    """Newer JAX passes the large arrays that a function closes over as its first arguments, and has
    no public way to them. They are copied, as those inside the module are."""
    import jax

    def is_key(array: Any) -> bool:
        return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))

    arrays = getattr(getattr(lowered, "_lowering", None), "const_args", ())
    return [np.array(jax.random.key_data(x) if is_key(x) else x) for x in arrays]


def _from_function(function: Any, examples: Sequence[Any]) -> Source:
    import jax

    try:
        traced = jax.jit(function, keep_unused=True).trace(*examples)
    except TypeError as error:
        raise CompileError(
            f"JAX could not trace the function with these example inputs: {error}"
        ) from error
    try:
        lowered = traced.lower(lowering_platforms=("tpu",))
    except (NotImplementedError, ValueError) as error:
        raise CompileError(
            f"JAX could not lower the function for an accelerator ({error}). Callbacks such as "
            "jax.debug.print cannot be compiled; keep them outside it"
        ) from error
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        names = []
    inputs = []
    for (position, *path), leaf in jax.tree.leaves_with_path(list(lowered.args_info[0])):
        name = names[position.idx] if len(names) >= len(examples) else f"arg{position.idx}"
        inputs.append((name + jax.tree_util.keystr(tuple(path)), leaf.shape, leaf.dtype))
    module = lowered.compiler_ir("stablehlo")
    return Source(module, "function", list(inputs), range(len(inputs)), _captured(lowered))
