"""The meaning of MLIR's strings, numbers, tensor types and dense literals."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ttweave.canonical_ir.types import DTYPES, Array, DType, TensorType
from ttweave.errors import CompileError
from ttweave.frontends.limits import bounded_type

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
NUMBER = r"-?(?:0x[0-9a-fA-F]{1,32}+|[0-9]{1,400}+(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?)"

_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_ESCAPED = {b"n": b"\n", b"t": b"\t"}
_TENSOR = re.compile(r"tensor<\s*((?:[0-9]{1,19}\s*x\s*)*+)(\w+)\s*>")
_ELEMENT = re.compile(rf"true|false|{NUMBER}")
_ELEMENT_TYPES = {
    **DTYPES,
    **{f"s{name}": dtype for name, dtype in DTYPES.items() if name[0] == "i"},
    "index": DTYPES["i64"],
}


def unquoted(literal: str) -> str:
    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes.fromhex(code.decode()) if len(code) == 2 else _ESCAPED.get(code, code)

    if "\\" not in literal:
        return literal[1:-1]
    return _ESCAPE.sub(unescape, literal[1:-1].encode(errors="replace")).decode(errors="replace")


def element_type(name: str) -> DType:
    if name not in _ELEMENT_TYPES:
        raise CompileError(f"element type {name} is not supported; use one of {', '.join(DTYPES)}")
    return _ELEMENT_TYPES[name]


@lru_cache(4096)
def tensor_of(text: str) -> TensorType:
    """The type that `tensor<1x8xf32>` spells."""
    if not (found := _TENSOR.fullmatch(text)):
        raise CompileError(
            f"type {text[:100]} is not supported; a tensor needs a static shape, "
            "a plain element type and no layout"
        )
    shape = tuple(int(size) for size in found[1].split("x")[:-1])
    return bounded_type(shape, element_type(found[2]))


def number_of(text: str, dtype: DType | None) -> int | float:
    """The number, as its type holds it. A float in hexadecimal is a bit pattern."""
    if text in ("true", "false"):
        return text == "true"
    is_hex = "x" in text
    is_whole = is_hex or text.lstrip("-").isdigit()
    if dtype is None:
        return int(text, 16 if is_hex else 10) if is_whole else float(text)
    if dtype.is_float and not is_hex:
        with np.errstate(over="ignore"):
            return float(np.array(float(text), dtype.numpy))
    number = int(text, 16 if is_hex else 10) if is_whole else None
    # An integer type without a sign also takes the unsigned spelling of a negative number.
    lowest = 0 if dtype.is_float else dtype.lowest
    if number is None or not lowest <= number < 1 << dtype.bits:
        raise CompileError(f"{text[:40]} is not a value of type {dtype}")
    if dtype.is_float:
        with np.errstate(invalid="ignore"):
            return float(np.array(number, f"u{dtype.numpy.itemsize}").view(dtype.numpy))
    return number - (1 << dtype.bits) if number > dtype.highest else number


@dataclass(frozen=True, eq=False, repr=False)
class Elements:
    """A `dense<body>` literal, or with `resources` a `dense_resource<body>`. Read on demand."""

    body: str
    type: str
    resources: Mapping[str, str] | None = None

    def __repr__(self) -> str:
        return f"dense<...> : {self.type}"

    def array(self) -> Array:
        """A single value that fills the tensor comes as a broadcast view."""
        type, body = tensor_of(self.type), self.body.strip()
        if self.resources is not None:
            if (blob := self.resources.get(body.strip('"'))) is None:
                raise CompileError(
                    f"the data of dense_resource<{body[:80]}> is not in the file; "
                    "print the module again without eliding its constants"
                )
            flat = _from_bytes(memoryview(_unhexed(blob))[4:], type)  # after its alignment
        elif body.startswith('"'):
            flat = _from_bytes(memoryview(_unhexed(body)), type)
        else:
            flat = _from_text(body, type)
        if flat.size == type.size:
            return flat.reshape(type.shape)
        if flat.size != 1 or body.startswith("["):
            raise CompileError(f"a constant of type {type} cannot have {flat.size} elements")
        return np.broadcast_to(flat.reshape(()), type.shape)


def _unhexed(literal: str) -> bytes:
    try:
        if literal.startswith('"0x'):
            return bytes.fromhex(literal[3:-1])
    except ValueError:
        pass
    raise CompileError("a constant's data is not hexadecimal")


def _from_bytes(data: memoryview, type: TensorType) -> Array:
    if type.dtype.is_bool:
        octets = np.frombuffer(data, np.uint8)
        is_packed = len(data) == (type.size + 7) // 8
        flags = np.unpackbits(octets, bitorder="little")[: type.size] if is_packed else octets
        return flags.astype(np.bool_)
    if len(data) % type.dtype.numpy.itemsize:
        raise CompileError(f"a constant of type {type} cannot have {len(data)} bytes")
    return np.frombuffer(data, type.dtype.numpy)


def _from_text(body: str, type: TensorType) -> Array:
    words = re.findall(r"[^\s,\[\]]+", body)
    for word in words:
        if not _ELEMENT.fullmatch(word):
            raise CompileError(f"{word[:40]!r} in a constant is not a number")
    lists = sum(math.prod(type.shape[:axis]) for axis in range(type.rank))
    if len(words) > 1 and body.count("[") != lists:
        raise CompileError(f"a constant's brackets do not match its type {type}")
    with np.errstate(invalid="ignore"):
        flat = np.array([number_of(word, type.dtype) for word in words], type.dtype.numpy)
    if type.dtype.is_float and "x" in body:  # a Python float does not keep every NaN's bits
        patterns = {i: int(word, 16) for i, word in enumerate(words) if "x" in word}
        flat.view(f"u{flat.itemsize}")[list(patterns)] = list(patterns.values())
    return flat
