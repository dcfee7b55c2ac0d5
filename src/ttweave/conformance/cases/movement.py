"""Ops that only move data."""

from functools import partial
from operator import itemgetter
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional as F

from ttweave.conformance.case import Case, Function, Input, reals
from ttweave.conformance.cases.common import FLAGS, INTS, X_BF16, X, transposed
from ttweave.conformance.forge_writer import op

_IMAGE = reals(2, 8, 5, 6)


def _shared(name: str, given: Input, function: Function, forge: Function) -> Case:
    """JAX and Torch spell it alike."""
    return Case(name, [given], function, function, forge)


def _reshape(name: str, given: Input, *shape: int) -> Case:
    forge = partial(op.Reshape, shape=shape)
    return _shared(f"reshape_{name}", given, lambda x: x.reshape(shape), forge)


def _index(x: Any, dim: int, start: int, stop: int, stride: int = 1) -> Any:
    return op.Index(x, dim=dim, start=start, stop=stop, stride=stride)


def _reversed(x: Any, dim: int, size: int) -> Any:
    return op.AdvIndex(x, np.arange(size, dtype=np.int32)[::-1].copy(), dim=dim)


def _concat(name: str, inputs: list[Input], axis: int) -> Case:
    return Case(
        f"concat_{name}",
        inputs,
        lambda *parts: jnp.concatenate(parts, axis),
        lambda *parts: torch.cat(parts, axis),
        partial(op.Concatenate, axis=axis),
    )


def _pad(name: str, given: Input, mode: str, value: float = 0) -> Case:
    """Left 1, right 2, top 2, bottom 1."""
    edges = [(0, 0)] * (len(given.shape) - 2) + [(2, 1), (1, 2)]
    how = {"constant_values": value} if mode == "constant" else {}
    return Case(
        f"pad_{name}",
        [given],
        lambda x: jnp.pad(x, edges, mode.replace("replicate", "edge"), **how),
        lambda x: F.pad(x, (1, 2, 2, 1), mode, value),
        partial(op.Pad, pad=(1, 2, 2, 1), mode=mode, value=float(value), channel_last=False),
    )


# fmt: off
CASES = [
    _reshape("merge", X, 12, 40),
    _reshape("split", X, 2, 6, 5, 8),
    _reshape("int", INTS, 2, 240),
    Case("flatten", [X], jnp.ravel, torch.flatten, partial(op.Reshape, shape=(480,))),
    _shared("squeeze", reals(6, 1, 40), lambda x: x.squeeze(1), partial(op.Squeeze, dim=1)),
    _shared("unsqueeze", X, lambda x: x[:, None], partial(op.Unsqueeze, dim=1)),
    _shared("transpose", reals(6, 40), lambda x: x.T, transposed),
    _shared("transpose_leading", X, lambda x: x.swapaxes(0, 1),
            partial(op.Transpose, dim0=0, dim1=1)),
    _shared("transpose_bool", FLAGS, lambda x: x.mT, transposed),
    Case("permute_to_channels_last", [_IMAGE], lambda x: x.transpose(0, 2, 3, 1),
         lambda x: x.permute(0, 2, 3, 1), lambda x: transposed(op.Transpose(x, dim0=1, dim1=2))),
    _shared("split_heads", X, lambda x: x.reshape(2, 6, 5, 8).swapaxes(1, 2),
            lambda x: op.Transpose(op.Reshape(x, shape=(2, 6, 5, 8)), dim0=1, dim1=2)),
    Case("pixel_shuffle", [_IMAGE],
         lambda x: x.reshape(2, 2, 2, 2, 5, 6).transpose(0, 1, 4, 2, 5, 3).reshape(2, 2, 10, 12),
         lambda x: F.pixel_shuffle(x, 2), partial(op.PixelShuffle, upscale_factor=2)),
    Case("broadcast", [reals(2, 1, 40)], lambda x: jnp.broadcast_to(x, (2, 6, 40)),
         lambda x: x.expand(-1, 6, -1), partial(op.Broadcast, dim=1, shape=6)),
    Case("broadcast_new_axis", [reals(6, 40)], lambda x: jnp.broadcast_to(x, (3, 6, 40)),
         lambda x: x.expand(3, 6, 40), partial(op.Broadcast, dim=-3, shape=3)),
    Case("tile", [X], lambda x: jnp.tile(x, (1, 3, 1)), lambda x: x.repeat(1, 3, 1),
         partial(op.Repeat, repeats=[1, 3, 1])),
    Case("tile_two_axes", [X], lambda x: jnp.tile(x, (2, 1, 2)), lambda x: x.repeat(2, 1, 2),
         partial(op.Repeat, repeats=[2, 1, 2])),
    Case("repeat", [X], lambda x: jnp.repeat(x, 3, 1), lambda x: x.repeat_interleave(3, 1),
         partial(op.RepeatInterleave, repeats=3, dim=1)),
    _shared("slice", X, lambda x: x[:, 1:4], lambda x: _index(x, 1, 1, 4)),
    _shared("slice_from_end", X, lambda x: x[..., -7:-2], lambda x: _index(x, -1, -7, -2)),
    _shared("slice_strided", X, lambda x: x[..., 1::3], lambda x: _index(x, -1, 1, 40, 3)),
    _shared("slice_two_axes", INTS, lambda x: x[:, 2:, :33],
            lambda x: _index(_index(x, 1, 2, 6), 2, 0, 33)),
    _shared("select_first", X, itemgetter(0), lambda x: op.Squeeze(_index(x, 0, 0, 1), dim=0)),
    _shared("select_last", X, lambda x: x[:, -1], lambda x: op.Squeeze(_index(x, 1, 5, 6), dim=1)),
    Case("split", [X], lambda x: jnp.split(x, 2, -1), lambda x: x.chunk(2, -1),
         lambda x: (_index(x, -1, 0, 20), _index(x, -1, 20, 40))),
    _concat("last", [X, reals(2, 6, 9)], -1),
    _concat("first", [X, X], 0),
    _concat("three", [X_BF16] * 3, 1),
    _concat("int", [INTS, INTS], 1),
    *(Case(f"stack_axis{axis}", [X, X], lambda *parts, axis=axis: jnp.stack(parts, axis),
           lambda *parts, axis=axis: torch.stack(parts, axis), partial(op.Stack, axis=axis))
      for axis in (0, -1)),
    Case("roll", [X], lambda x: jnp.roll(x, 2, 1), lambda x: x.roll(2, 1),
         lambda x: op.Concatenate(_index(x, 1, 4, 6), _index(x, 1, 0, 4), axis=1)),
    _pad("zeros", X, "constant"),
    _pad("value", X, "constant", -1.5),
    _pad("int", INTS, "constant", 7),
    _pad("reflect", _IMAGE, "reflect"),
    _pad("replicate", _IMAGE, "replicate"),
    Case("reverse", [X], lambda x: jnp.flip(x, -1), lambda x: x.flip(-1),
         lambda x: _reversed(x, 2, 40)),
    Case("reverse_two_axes", [X], lambda x: jnp.flip(x, (0, 1)), lambda x: x.flip(0, 1),
         lambda x: _reversed(_reversed(x, 0, 2), 1, 6)),
    Case("lower_triangle", [reals(6, 6)], jnp.tril, torch.tril,
         lambda x: op.Where(np.tri(6, dtype=bool), x, 0)),
    Case("upper_triangle", [reals(6, 6)], partial(jnp.triu, k=1), partial(torch.triu, diagonal=1),
         lambda x: op.Where(~np.tri(6, dtype=bool), x, 0)),
]
# fmt: on
