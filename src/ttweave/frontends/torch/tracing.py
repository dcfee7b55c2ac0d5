"""Torch's own decomposition of one call, for the operators that have no converter."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from ttweave.errors import CompileError
from ttweave.frontends.torch.fx import read_block
from ttweave.frontends.torch.operators import DATA_DEPENDENT, Operator
from ttweave.frontends.torch.program import Block
from ttweave.frontends.torch.tensors import Tensor


class _Slot(NamedTuple):
    """A tensor argument, as far as a trace may depend on it."""

    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Trace(NamedTuple):
    """`block` takes the call's tensors in order. `structure` nests its outputs again."""

    block: Block
    structure: Any


def decompose(operator: Operator, bound: dict[str, Any]) -> tuple[Trace, list[Tensor]]:
    tensors: list[Tensor] = []

    def key(argument: Any) -> Any:
        if isinstance(argument, list):
            return list, tuple(map(key, argument))
        if not isinstance(argument, Tensor):
            return type(argument), argument, repr(argument)  # 1, 1.0 and True differ; so does -0.0
        tensors.append(argument)
        layout = argument.layout
        slot = _Slot(layout.dtype, tuple(layout.shape), layout.stride(), layout.storage_offset())
        return Tensor, slot

    return _trace(operator, tuple(map(key, bound.values()))), tensors


def _slots(keys: tuple[Any, ...]) -> Iterator[_Slot]:
    for kind, content, *_ in keys:
        if kind is list:
            yield from _slots(content)
        elif kind is Tensor:
            yield content


def _arguments(keys: tuple[Any, ...], tensors: Iterator[Any]) -> list[Any]:
    return [
        next(tensors)
        if kind is Tensor
        else _arguments(content, tensors)
        if kind is list
        else content
        for kind, content, *_ in keys
    ]


@contextmanager
def _isolated() -> Iterator[Any]:
    """Fake tensors of our own, whatever modes the caller is in."""
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    with (
        torch.utils._python_dispatch._disable_current_modes(),
        torch._guards.tracing(None),
        torch.inference_mode(False),
        torch.no_grad(),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None),
        torch.autocast("cpu", enabled=False),
        torch._subclasses.FakeTensorMode(
            allow_fallback_kernels=False, allow_non_fake_inputs=True, shape_env=ShapeEnv()
        ) as mode,
    ):
        yield mode


@lru_cache(1024)
def _trace(operator: Operator, keys: tuple[Any, ...]) -> Trace:
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    structures = []

    def function(*tensors: Any) -> Any:
        bound = dict(zip(operator.names, _arguments(keys, iter(tensors)), strict=True))
        result = operator.call(operator.decomposition, bound)
        if result is NotImplemented:
            raise CompileError("Torch has no decomposition for these arguments")
        leaves, structure = torch.utils._pytree.tree_flatten(result)
        structures.append(structure)
        return leaves

    try:
        with _isolated():
            fakes = [strided(*slot, device="cpu") for slot in _slots(keys)]
            return Trace(read_block(make_fx(function)(*fakes)), structures[0])
    except GuardOnDataDependentSymNode:
        raise CompileError(DATA_DEPENDENT) from None
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise CompileError(f"Torch cannot decompose it: {cause}") from error


def strided(dtype: Any, shape: Any, strides: Any, offset: int, device: str = "meta") -> Any:
    """A tensor without content that has this layout."""
    if not offset:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    reach = sum(max(0, size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = torch.empty(offset + reach + 1, dtype=dtype, device=device)
    return memory.as_strided(shape, strides, offset)
