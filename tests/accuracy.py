"""Errors as a share of the norm of the float64 result, which a wrong scale cannot hide in."""

import numpy as np

BOUND = 0.02


def in_float64(function, *arrays):
    """What a JAX function gives when nothing rounds."""
    import jax

    with jax.enable_x64(True):
        wide = [x if x.dtype.kind in "ib" else x.astype(np.float64) for x in arrays]
        return np.asarray(jax.jit(function)(*wide))


def error(actual, expected):
    assert actual.shape == expected.shape
    expected = np.asarray(expected, np.float64)
    return np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected)
