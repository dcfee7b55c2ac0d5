"""What tests share: comparing with a framework's result, and counting ops."""

import re
from collections import Counter

import numpy as np

import ttweave

TOLERANCE = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 3e-2}
SPECIALS = [np.nan, np.inf, -np.inf, -0.0, 0.0]


def assert_agrees(actual, expected, tolerance=None):
    """Integers and booleans exactly; floats within `tolerance` of their own or a typical size."""
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.name not in TOLERANCE or tolerance == 0:
        np.testing.assert_array_equal(*(x.astype(np.float64) for x in (actual, expected)))
        return
    tolerance = tolerance or TOLERANCE[expected.dtype.name]
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.abs(expected[np.isfinite(expected)])
    typical = np.median(finite) if finite.size else 0
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * typical)


def assert_like_jax(function, *arrays, device="host", tolerance=None, **options):
    """Compiles a JAX function, compares each result with JAX's, and returns the executable."""
    import jax

    executable = ttweave.compile(function, *arrays, **options)
    results = executable.load(device).run(*jax.tree.leaves(arrays))
    expected = jax.tree.leaves(jax.jit(function)(*arrays))
    assert len(results) == len(expected)
    for actual, wanted in zip(results, expected, strict=True):
        assert_agrees(actual, wanted, tolerance)
    return executable


def assert_same_bits(function, *arrays, device="host", **options):
    """As JAX's results, but for which NaN it is."""
    import jax

    executable = ttweave.compile(function, *arrays, **options)
    expected = jax.tree.leaves(function(*map(jax.numpy.asarray, arrays)))
    for actual, wanted in zip(executable.load(device).run(*arrays), expected, strict=True):
        assert actual.dtype == wanted.dtype
        with np.errstate(invalid="ignore"):
            actual, wanted = (
                np.where(x != x, np.nan, x.astype(np.float64)) for x in (actual, np.array(wanted))
            )
        np.testing.assert_array_equal(actual, wanted)
        np.testing.assert_array_equal(np.signbit(actual), np.signbit(wanted))
    return executable


def ttir_ops(executable):
    """A call that stands in for an op counts as that op."""
    public = executable.ttir.partition("func.func private")[0]
    return Counter(re.findall(r'"ttir\.(\w+)"[(,}]', public))


def ttnn_ops(executable):
    """The TT-NN ops of one call, without those that do no work."""
    main = executable.ttnn.partition("func.func @main(")[2]
    main = main.replace("ttnn.to_tensor_spec", "ttnn.to_layout")
    found = Counter(re.findall(r'"ttnn\.(\w+)"\(', main))
    del found["deallocate"], found["get_device"]
    return found


def kernels(executable):
    """The device programs of one call. Our own for the parts of a layer have those parts' names."""
    found = ttnn_ops(executable)
    del found["empty"], found["reshape"]
    for text, count in executable.module.entry.regions.items():
        if parts := re.findall(
            r"kernel\.(attend|dense|heads|norm|turned_heads|write_rows)\(", text
        ):
            found.update({parts[-1]: count, "generic": -count})
    return +found


def writes_in_place(executable):
    return sum(not step.outputs for step in executable.module.entry.work)


def calls(executable):
    """Of TT-NN, in one run. A kernel of our own also takes one to make each of its results."""
    return ttnn_ops(executable).total()


def with_specials(shape, dtype, seed=0):
    rng, x = np.random.default_rng(seed), sample(shape, np.float32, seed)
    return np.where(rng.random(shape) < 0.3, rng.choice(SPECIALS, shape), x).astype(dtype)


def sample(shape, dtype, seed=0):
    """Seeded values: normal floats, integers over their whole range (int32's, for 64 bits)."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype if dtype.itemsize < 8 else np.int32)
        return np.asarray(rng.integers(limits.min, limits.max, shape, endpoint=True)).astype(dtype)
    return np.asarray(rng.standard_normal(shape)).astype(dtype)
