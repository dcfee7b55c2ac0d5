"""Another package's converter, as one of ours."""

from typing import Any

from ttweave.canonical_ir import Value
from ttweave.canonical_ir.types import tensor_type
from ttweave.errors import CompileError
from ttweave.frontends.extensions import Extension
from ttweave.frontends.stablehlo.converter import Site, converts

_PLUMBING = (
    "call_target_name", "api_version", "operand_layouts", "result_layouts",
    "output_operand_aliases",
)  # fmt: skip


def _custom_call_attributes(attrs: dict[str, Any]) -> dict[str, Any]:
    """What the caller said, as with `jax.ffi.ffi_call(...)(x, alpha=2.0)`."""
    said: dict[str, Any] = {}
    for name, value in attrs.items():
        if name.endswith("backend_config") and isinstance(value, dict):
            said |= value
        elif value and name not in _PLUMBING and "." not in name:
            said[name] = value
    return said


def add(name: str, extension: Extension) -> None:
    """`name` is an op's, a composite's, or `@target` for a custom call."""

    def convert(site: Site, /, *operands: Any, **attrs: Any) -> list[Value]:
        if name.startswith("@"):
            attrs = _custom_call_attributes(attrs)
        elif site.step.name != "stablehlo.composite":
            attrs = {key: value for key, value in attrs.items() if "." not in key}
        declared = site.step.types
        is_static = declared and site.dtype and None not in site.shape
        first = tensor_type(site.shape, site.dtype) if is_static else None
        results = extension(site.graph, operands, attrs, first)
        if len(results) != len(declared):
            raise CompileError(
                f"it has {len(declared)} results, but {extension.name} gives {len(results)}"
            )
        return results

    converts(f"@.{name[1:]}" if name.startswith("@") else name)(convert)
