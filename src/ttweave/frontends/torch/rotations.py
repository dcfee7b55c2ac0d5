"""The complex arithmetic with which some models write a rotary embedding: real pairs are viewed as
complex numbers, multiplied by the result of `polar`, and viewed as real again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ttweave.frontends.torch.tensors import Tensor

type Call = Callable[[str, Sequence[Any], dict[str, Any]], Any]

_ALONG_AN_AXIS = ("aten.unsqueeze.default", "aten.slice.Tensor", "aten.select.int")
_TO_A_SHAPE = ("aten.view.default", "aten.reshape.default", "aten.expand.default")


@dataclass(frozen=True, repr=False)
class Complex:
    """`pairs` has a last axis for the real and the imaginary part."""

    pairs: Tensor

    def __repr__(self) -> str:
        return "a complex tensor"


def complex_call(
    call: Call, name: str, args: Sequence[Any], kwargs: dict[str, Any], dtype: Any
) -> Complex | Tensor | None:
    """The result, which has this `dtype`, or None if the call is not among those above."""

    def aten(name: str, *args: Any) -> Any:
        return call(f"aten.{name}", args, {})

    def times(a: Any, b: Any) -> Any:
        return aten("mul.Tensor", a, b)

    def parts(z: Complex) -> list[Any]:
        return [aten("select.int", z.pairs, -1, index) for index in (0, 1)]

    def joined(real: Any, imaginary: Any) -> Complex:
        return Complex(aten("stack.default", [real, imaginary], -1))

    if dtype not in (torch.complex64, torch.float32):
        return None
    match name, args:
        case "aten.view_as_complex.default", [Tensor() as pairs]:
            return Complex(pairs)
        case "aten.view_as_real.default", [Complex(pairs)]:
            return pairs
        case "aten.polar.default", [Tensor() as radius, Tensor() as angle]:
            return joined(*(times(radius, aten(f"{f}.default", angle)) for f in ("cos", "sin")))
        case "aten.mul.Tensor", [Complex() as z, Complex() as w]:
            (a, b), (c, d) = parts(z), parts(w)
            real = aten("sub.Tensor", times(a, c), times(b, d))
            return joined(real, aten("add.Tensor", times(a, d), times(b, c)))
        case "aten.mul.Tensor", [Complex(pairs), int() | float() as factor]:
            return Complex(times(pairs, factor))
        case _, [Complex(pairs), int() as axis, *rest] if name in _ALONG_AN_AXIS:
            return Complex(call(name, [pairs, axis - (axis < 0), *rest], kwargs))
        case _, [Complex(pairs), [*shape]] if name in _TO_A_SHAPE:
            return Complex(call(name, [pairs, [*shape, 2]], kwargs))
        case _, [Complex(pairs), *_] if name.startswith("aten.to.") and dtype.is_complex:
            copies = kwargs.get("copy") or any(argument is True for argument in args)
            return None if copies else Complex(pairs)
    return None
