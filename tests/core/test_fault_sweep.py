"""Each kind of known fault, over element types, tile edges, ranks and empty tensors. No one
framework spells all the kinds."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax
from onnx_frontend.oracle import one_node
from support import assert_agrees, assert_like_jax, sample
from torch.nn import functional as F
from torch_frontend.comparing import Function, assert_same

import ttweave
from ttweave.frontends.torch.arrays import to_tensor

F32, BF16, F16, I32 = np.float32, jnp.bfloat16, np.float16, np.int32
EDGES = [(1, 1), (31, 33), (32, 32), (33, 1), (2, 257)]
RANKS = [(2, 3, 1, 2, 2, 3, 5)[7 - rank :] for rank in range(8)]
EMPTY = [(0,), (3, 0), (0, 33)]
pytestmark = pytest.mark.parametrize("shape", [*EDGES, *RANKS, *EMPTY], ids=str)


def in_jax(x, y, index):
    """Sums, comparisons, picks, writes, pads, slices and broadcasts of one tensor."""
    number = x.astype(I32) if x.dtype == bool else x
    # Floats are made whole and small, so that their sum does not depend on its order.
    terms = jnp.sign(number) if jnp.issubdtype(x.dtype, jnp.floating) else number
    results = [
        jnp.where(x < y, x, y),
        jnp.broadcast_to(x, (2, *x.shape)[-max(x.ndim, 1) - (x.ndim < 7) :]),
        x.T,
    ]
    for axis in {0, x.ndim - 1} if x.ndim else ():
        edges = [(1, 2, 0) if a == axis else (0, 0, 0) for a in range(x.ndim)]
        results += [
            terms.sum(axis),
            jnp.concatenate([x, y], axis),
            lax.pad(x, jnp.ones((), x.dtype), edges),
        ]
        results += [x[(slice(None),) * axis + (slice(None, None, -3),)]]
    if x.size and x.ndim:
        results += [
            x.max(-1),
            number.argmax(-1),
            x[index % len(x)],
            terms.at[index % len(x)].add(terms[0]),
        ]
        results += [lax.dynamic_update_slice_in_dim(x, y[..., :1], index[1], -1)]
    return results


@pytest.mark.parametrize("dtype", [F32, BF16, F16, I32, np.uint32, np.int16, np.uint8, np.bool_])
def test_kinds_in_jax(dtype, shape, device):
    arrays = sample(shape, dtype), sample(shape, dtype, 1), np.array([0, 1, 1], I32)
    assert_like_jax(in_jax, *arrays, device=device, tolerance=0)


def in_torch(x, y):
    """Attributes, signs, wide constants, destinations, caches and pools. `y` is never zero."""
    first, second = torch.empty_like(x), torch.empty_like(x)
    results = [
        *(op(x, y, alpha=3) for op in (torch.add, torch.sub, torch.rsub)),
        *(x % y, x.fmod(y), 840 / y),
        ((x > 1).byte() | (y > 1).byte()) != 0,
        x.long().clamp(1, 2**63 - 1),
        *(torch.add(x, 1, out=first), torch.mul(x, 3, out=second)),
        (x - x).exp().sum(),
    ]
    if x.numel() and x.ndim:
        cache = torch.zeros(*x.shape[:-1], x.shape[-1] + 4, dtype=x.dtype)
        cache[..., :-4] = x
        image = x.reshape(-1, 1, *torch.atleast_2d(x).shape[-2:])
        results += [
            torch.cat([cache, cache]),
            F.pad(x, (-1, 1)),
            F.max_pool2d(F.pad(image, (1, 1, 1, 1), value=5), 2),
            F.max_pool2d(image, 3, 2, 1, ceil_mode=True),
        ]
    return results


def small_integers(shape, dtype, seed):
    """From -8 to 8 but not 0, so that floats are exact too; positive for an unsigned type."""
    rng = np.random.default_rng(seed)
    signs = 1 if np.dtype(dtype).kind == "u" else rng.choice([-1, 1], shape)
    return np.asarray(rng.integers(1, 9, shape) * signs).astype(dtype)


@pytest.mark.parametrize("dtype", [F32, BF16, F16, np.int64, I32, np.int8, np.uint8])
def test_kinds_in_torch(dtype, shape, device):
    calls = [[small_integers(shape, dtype, seed) for seed in pair] for pair in ((0, 1), (2, 3))]
    model = ttweave.compile(Function(in_torch), *map(to_tensor, calls[0])).load(device)
    for arrays in calls:
        assert_same(model.run(*arrays), in_torch(*map(to_tensor, arrays)))


@pytest.mark.parametrize("dtype", [F32, BF16, F16, np.int64, I32, np.uint32])
def test_empty_axes_in_onnx(dtype, shape, device):
    model, x = one_node("ReduceSumSquare", small_integers(shape, dtype, 0), noop_with_empty_axes=1)
    (result,) = ttweave.compile(model).load(device).run(x)
    assert_agrees(result, np.square(x), 0)
