"""MLIR's spelling of strings, numbers and attributes, for the TTIR and TTNN printers."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ttweave.canonical_ir.mesh import ONE_CHIP, Mesh, mesh_name
from ttweave.canonical_ir.op import Dense
from ttweave.canonical_ir.types import Array, dtype_of, tensor_type
from ttweave.errors import UNKNOWN, Location

_NEEDS_ESCAPE = re.compile(r"[^ !#-\[\]-~]")


def quoted(text: str) -> str:
    """A string literal. Everything but plain printable ASCII is escaped."""

    def escape(match: re.Match[str]) -> str:
        return "".join(f"\\{byte:02X}" for byte in match[0].encode(errors="replace"))

    return f'"{_NEEDS_ESCAPE.sub(escape, text)}"'


def location_suffix(location: Location) -> str:
    if location == UNKNOWN:
        return ""
    return f" loc({quoted(location.op)}({quoted(location.place)}))"


def module_header(mesh: Mesh, *attrs: str) -> str:
    if mesh != ONE_CHIP:
        attrs = (f'ttcore.meshes = #ttcore.meshes<[<"mesh" = {mesh_name(mesh)}>]>', *attrs)
    return f"module attributes {{{', '.join(attrs)}}} {{" if attrs else "module {"


def _element(scalar: Array) -> str:
    dtype = dtype_of(scalar.dtype)
    if not dtype.is_float:
        return str(scalar.item()).lower()
    if math.isfinite(number := float(scalar)):
        return np.format_float_scientific(
            number if dtype.bits == 64 else np.float32(number), trim="0"
        )
    return f"0x{scalar.view(f'u{scalar.itemsize}').item():0{2 * scalar.itemsize}X}"


def _nested(array: Array) -> str:
    if array.ndim == 0:
        return _element(array)
    return f"[{', '.join(_nested(array[i, ...]) for i in range(len(array)))}]"


def _dense(value: Dense) -> str:
    array = value.array
    if array.size <= 1:
        body = _element(array.reshape(())) if array.size else ""
    elif array.size <= 64 or array.dtype == np.bool_:
        body = _nested(array)
    else:
        body = f'"0x{array.tobytes().hex().upper()}"'
    return f"dense<{body}> : {tensor_type(array.shape, dtype_of(array.dtype))}"


def fits_f32(value: Dense) -> bool:
    with np.errstate(over="ignore"):
        narrow = value.array.astype(np.float32)
    return bool(narrow.item() == value.array.item() or np.isnan(narrow))


def _number(value: Dense) -> str:
    """tt-mlir's pad value is an f32; a number that f32 would round keeps its own type."""
    if fits_f32(value):
        return f"{_element(value.array.astype(np.float32))} : f32"
    return f"{_element(value.array)} : {dtype_of(value.array.dtype)}"


def _array(element: str) -> Callable[[Any], str]:
    return lambda xs: f"array<{element}{': ' if xs else ''}{', '.join(map(str, xs))}>"


SPELLINGS: dict[str, Callable[[Any], str | None]] = {
    "": lambda _: None,  # implied by the result type, or printed elsewhere
    "bool": lambda flag: str(flag).lower(),
    "i32": "{} : i32".format,
    "si32": "{} : si32".format,
    "ui32": "{} : ui32".format,
    "i64": "{} : i64".format,
    "f32": lambda x: f"{_element(np.array(x, np.float32))} : f32",
    "i32 list": lambda xs: f"[{', '.join(f'{x} : i32' for x in xs)}]",
    "i32 array": _array("i32"),
    "i64 array": _array("i64"),
    "string": quoted,
    "text": lambda value: quoted(str(value)),
    "dense": _dense,
    "number": _number,
    "reduction": "#ttcore.reduce_type<{}>".format,
    "approximation": lambda form: None if form == "none" else quoted(form),
}


def spell(spellings: Mapping[str, str], attrs: Mapping[str, Any]) -> dict[str, str]:
    """Each attribute that is present and printed, as text."""
    present = {name: attrs.get(name) for name in spellings}
    texts = {n: SPELLINGS[spellings[n]](v) for n, v in present.items() if v is not None}
    return {name: text for name, text in texts.items() if text is not None}


def dictionary(attrs: Mapping[str, str]) -> str:
    return f"{{{', '.join(f'{name} = {attrs[name]}' for name in sorted(attrs))}}}"


def properties(attrs: Mapping[str, str]) -> str:
    return f" <{dictionary(attrs)}>" if attrs else ""
