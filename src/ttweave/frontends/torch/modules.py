"""Exports an `nn.Module` with the examples that came with it."""

import inspect
from annotationlib import Format
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ttweave.errors import CompileError
from ttweave.frontends.torch.arrays import TO_TORCH, to_tensor
from ttweave.frontends.torch.python_state import export_without_state
from ttweave.options import Options

type Call = tuple[tuple[Any, ...], dict[str, Any]]


def example_call(module: Any, examples: Sequence[Any], options: Options) -> Call:
    """The arguments and keywords to call the module with. Each tensor is a copy of its own,
    as a trace would take one tensor given twice for one input."""
    args, kwargs = _split_keywords(module, examples)
    for name, spec in options.input.items() if not examples else ():
        kwargs[name] = torch.zeros(spec.shape, dtype=TO_TORCH[spec.dtype] if spec.dtype else None)
    call: Call = pytree.tree_map(own_tensor, (args, kwargs))
    return call


def own_tensor(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return to_tensor(leaf)
    return leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf


def _split_keywords(module: Any, examples: Sequence[Any]) -> Call:
    """A last mapping holds keywords, unless `forward` would take it as one argument."""
    if not examples or not isinstance(examples[-1], Mapping):
        return tuple(examples), {}
    *args, last = examples
    signature = inspect.signature(module.forward, annotation_format=Format.FORWARDREF)
    open_names = list(signature.parameters)[len(args) :]
    as_keywords = _accepts(signature, args, last) and any(key in open_names for key in last)
    if as_keywords or not _accepts(signature, examples, {}):
        return tuple(args), dict(last)
    return tuple(examples), {}


def _accepts(signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


@contextmanager
def _buffers_kept(module: Any) -> Iterator[None]:
    """A trace really writes to a buffer that it reaches by another route, as through a cache."""
    kept = [(buffer, buffer.detach().clone()) for buffer in module.buffers() if not buffer.is_meta]
    try:
        yield
    finally:
        with torch.inference_mode():
            for buffer, before in kept:
                if buffer.layout is torch.strided and not torch.equal(buffer, before):
                    buffer.copy_(before)


def export(module: Any, examples: Sequence[Any], options: Options) -> Any:
    args, kwargs = example_call(module, examples, options)

    def trace() -> Any:
        with _buffers_kept(module):
            return torch.export.export(module, args, kwargs)

    try:
        return export_without_state(module, trace)
    except CompileError:
        raise
    except Exception as error:  # the module's own code runs here, and may raise anything
        cause = str(error).strip().partition("\n")[0][:400]
        advice = "" if args or kwargs else "; give example inputs: ttweave.compile(model, x)"
        if "Cache" in cause:
            advice = "; pass {'use_cache': False} as the last example, or keep the cache in buffers"
        raise CompileError(
            f"torch.export cannot trace this {type(module).__name__}: "
            f"{type(error).__name__}: {cause}{advice}"
        ) from error
