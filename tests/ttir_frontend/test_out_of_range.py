"""TTIR and Forge refuse an index that is out of range, as Torch does."""

import numpy as np
import pytest
from forge_frontend.writing import module
from ttir_frontend.writing import one_op

import ttweave
from ttweave import CompileError

X = np.arange(12, dtype=np.float32).reshape(3, 4)
CACHE, ENTRY = np.zeros((2, 1, 4, 2), np.float32), np.ones((1, 1, 1, 2), np.float32)
i32 = np.int32

# The op, its operands for an index, its result's like, its attributes, and the indices it takes.
TTIR = [
    ("embedding", lambda i: [i32([i]), X], X[:1], "", range(3)),
    ("embedding", lambda i: [np.float32([i]), X], X[:1], "", range(3)),
    ("embedding_backward", lambda i: [i32([i]), X, X[:1]], X, "", range(3)),
    ("gather", lambda i: [X, i32([[i]])], X[:1, :1], "dim = 1 : i32", range(4)),
    ("scatter", lambda i: [X, i32([[i]]), X[:1, :1]], X, "dim = 1 : i32", range(4)),
    ("slice_dynamic", lambda i: [X[0], i32([i]), i32([i + 2])], X[0, :2], "", [-2, 0, 1, 2]),
    ("update_cache", lambda i: [CACHE, ENTRY, i32([i])], CACHE, "", range(4)),
    ("paged_update_cache", lambda i: [CACHE, ENTRY, i32([i]), i32([[1]])], CACHE, "", range(-2, 4)),
    ("paged_update_cache", lambda i: [CACHE, ENTRY, i32([0]), i32([[i]])], CACHE, "", range(2)),
    (
        "paged_update_cache",
        lambda i: [CACHE, ENTRY, i32([-1]), i32([[i]])],
        CACHE,
        "",
        range(-2, 5),
    ),
    ("paged_fill_cache", lambda i: [CACHE, ENTRY, i32([[0], [1]]), i32([i])], CACHE, "", range(2)),
]
FORGE = [
    ("Embedding('', a, b)", lambda i: [i32([i]), X], range(3)),
    ("AdvIndex('', a, b)", lambda i: [X, i32([i])], range(3)),
    ("IndexCopy('', a, b, c, dim=1)", lambda i: [X, i32([i]), X[:, :1]], range(4)),
    ("Remainder('', a, b)", lambda i: [i32([5]), i32([i])], [-2, -1, 1, 2, 3, 4]),
]


def accepted(executable, operands):
    for index in range(-2, 5):
        try:
            executable.run(*operands(index))
        except CompileError as error:
            if "out of range" not in str(error) and "by zero" not in str(error):
                raise
        else:
            yield index


@pytest.mark.parametrize(("name", "operands", "result", "attrs", "valid"), TTIR)
def test_ttir(name, operands, result, attrs, valid):
    executable = ttweave.compile(one_op(name, operands(1), [result], attrs), frontend="ttir")
    assert list(accepted(executable, operands)) == list(valid)
    assert "assert" not in [port.kind for port in executable.module.entry.results]


@pytest.mark.parametrize(("call", "operands", "valid"), FORGE)
def test_forge(call, operands, valid):
    named = dict(zip("abc", operands(1), strict=False))
    source = module(", ".join(named), f"result = forge.op.{call}\nreturn result")
    executable = ttweave.compile(source, frontend="forge", input=named)
    assert list(accepted(executable, operands)) == list(valid)
