"""Each way that a user holds StableHLO, as one parsed module."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _stablehlo

from ttweave.canonical_ir.graph import Origin
from ttweave.canonical_ir.random_keys import without_keys
from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.files import decode_text, read_bytes
from ttweave.frontends.limits import MAX_NESTING
from ttweave.frontends.stablehlo.steps import Reader, new_context

if TYPE_CHECKING:
    from ttweave.frontends.stablehlo.functions import Traced

_BYTECODE = b"ML\xefR"
_STRING_OR_COMMENT = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"|//.*')
_LONGEST_DETAIL = 500  # characters of the parser's message
_MAX_BRACKETS = 10 * MAX_NESTING
"""MLIR's parser recurses, and would overflow the stack. A region takes several brackets."""


class Source(NamedTuple):
    """`inputs` has (name, shape, NumPy type) for each of the user's inputs, where the source knows
    more of them than its module; `kept` says which of those the module takes, after the
    `leading` arguments that JAX passes itself: a platform's index, or captured arrays.

    Of a function with refs, `held` has the values of the inputs that the program keeps itself, by
    position. Its last results are the next values of those that are `written`. `refs` has those
    and the refs that are passed."""

    module: Any
    origin: str
    inputs: list[tuple[str | None, Sequence[Any], Any]] | None = None
    kept: Sequence[int] = ()
    leading: Sequence[Any] = ()
    exported: Any = None
    trace: Any = None
    held: Mapping[int, Array] = {}
    written: Sequence[int] = ()
    refs: Mapping[int, Origin] = {}
    reader: Reader | None = None

    def holding(self, names: Collection[str]) -> Source:
        """With the passed refs of these names kept by the program too."""
        inputs = self.inputs or ()
        more = {at: ref.data for at, ref in self.refs.items() if inputs[at][0] in names}
        return self._replace(held={**self.held, **more})


def open_source(model: Any, examples: Sequence[Any]) -> Source:
    if isinstance(model, Source):
        return model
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
        reason = lines[1] if len(lines) > 1 else lines[0]
        detail = re.sub(r'^error: "-":', "line ", reason)[:_LONGEST_DETAIL]
        raise CompileError(f"{origin} is not valid StableHLO: {detail}") from None


def _from_export(exported: Any, origin: str) -> Source:
    from ttweave.frontends.stablehlo import keys

    platforms = list(exported.platforms)
    chosen = np.int32(platforms.index("cpu") if "cpu" in platforms else 0)
    leading = [chosen] if len(platforms) > 1 else []
    inputs: list[Any] = [
        (None, [size if isinstance(size, int) else str(size) for size in shape], dtype)
        for shape, dtype in (keys.data_type(aval.shape, aval.dtype) for aval in exported.in_avals)
    ]
    module = _parse(exported.mlir_module_serialized, origin)
    return Source(module, origin, inputs, exported.module_kept_var_idx, leading, exported)


def _captured(lowered: Any) -> list[Array]:
    """Newer JAX passes the large arrays that a function closes over as its first arguments, and has
    no public way to them. They are copied, as those inside the module are."""
    lowering = getattr(lowered, "_lowering", None)
    if getattr(lowering, "compile_args", {}).get("mut"):
        raise CompileError(
            "the lowered function uses a jax.Ref, whose value it does not hold; "
            "compile the function itself: ttweave.compile(function, *examples)"
        )
    return [np.array(without_keys(x)) for x in getattr(lowering, "const_args", ())]


def _from_function(function: Any, examples: Sequence[Any]) -> Source:
    """A ref that is closed over or written is not an input: the program holds its value."""
    import jax

    from ttweave.frontends.stablehlo import functions

    traced = functions.trace_function(function, examples)
    refs = {
        position: Origin(id(leaf), np.array(without_keys(functions.current(leaf))))
        for position, leaf in enumerate(traced.leaves)
        if isinstance(leaf, jax.Ref)
    }
    held = {position: refs[position].data for position in {*range(traced.closed), *traced.written}}
    return from_traced(traced)._replace(held=held, written=traced.written, refs=refs)


def from_traced(traced: Traced) -> Source:
    """The pure function, to which refs are inputs and results like any other."""
    from ttweave.frontends.stablehlo import keys

    try:
        lowered = traced.trace.lower(lowering_platforms=("tpu",))
    except (NotImplementedError, ValueError) as error:
        raise CompileError(
            f"JAX could not lower the function for an accelerator ({error}). Callbacks such as "
            "jax.debug.print cannot be compiled; keep them outside it"
        ) from error
    inputs: list[Any] = [
        (name, *keys.data_type(leaf.shape, leaf.dtype))
        for name, leaf in zip(traced.names, lowered.args_info[0], strict=True)
    ]
    module, kept = lowered.compiler_ir("stablehlo"), range(len(inputs))
    return Source(module, "function", inputs, kept, _captured(lowered), trace=traced.trace)
