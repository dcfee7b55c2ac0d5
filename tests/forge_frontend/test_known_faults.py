"""Small graphs that other compilers got wrong, as a Forge module spells them."""

import ml_dtypes
import numpy as np
import pytest
from forge_frontend.writing import module

import ttweave

f32, i32 = np.float32, np.int32
TABLE = f32(1000.25 + np.arange(8).reshape(4, 2))
WIDE = np.arange(3 * 494, dtype=i32).reshape(3, 494)
WINDOW_ENDS = np.minimum(np.arange(28) * 2 + 2, 55)

FAULTS = {
    "lost axis": ("ReduceSum('', a, dim=-2)", [np.ones((100, 100), f32)], [[100] * 100]),
    "integer sum": (
        "ReduceSum('', a, dim=-1)", [i32([[6400, 1600, 400], [2**24, 1, 0]])], [[8400], [2**24 + 1]]
    ),
    "argmax": ("Argmax('', a, dim=0)", [i32([49406, 320, 1125, 49407])], 3),
    "integer gather": ("AdvIndex('', a, b)", [i32([1900]), i32([0])], [1900]),
    "float gather": ("Embedding('', a, b)", [i32([3, 0]), TABLE], TABLE[[3, 0]]),
    "scatter, window first": (
        "IndexCopy('', a, b, c, dim=1)", [0 * WIDE, 493 - WIDE[0], WIDE], WIDE[:, ::-1],
    ),
    "padding in a reduction": (
        "ReduceSum('', forge.op.Exp('', a), dim=-1)",
        [np.zeros((1, 10), ml_dtypes.bfloat16)],
        [[10]],
    ),
    "padding in a cache": (
        "FillCache('', a, b)",
        [np.full((1, 1, 32, 4), 7, f32), np.ones((1, 1, 28, 4), f32)],
        [[[[1] * 4] * 28 + [[7] * 4] * 4]],
    ),
    "returned broadcast": (
        "Broadcast('', a, dim=-1, shape=4)", [f32([[1], [2]])], [[1] * 4, [2] * 4],
    ),
    "uneven pool padding": (
        "MaxPool2d('', a, kernel_size=3, stride=2, padding=[0, 1, 0, 1])",
        [np.arange(56 * 56, dtype=f32).reshape(1, 1, 56, 56)],
        [[56 * WINDOW_ENDS[:, None] + WINDOW_ENDS]],
    ),
    "pad into pool": (
        "MaxPool2d('', forge.op.Pad('', a, pad=(1, 1, 1, 1), value=5.0), kernel_size=3, padding=0)",
        [np.ones((1, 1, 3, 3), f32)],
        [[[[5, 5, 5], [5, 1, 5], [5, 5, 5]]]],
    ),
    "negative pad": ("Pad('', a, pad=(-1, 1))", [f32([[1, 2, 3]])], [[2, 3, 0]]),
    "scalar on the left": (
        "Divide('', forge.op.Constant('', constant=2.0), a)", [f32([1, 4, 8])], [2, 0.5, 0.25],
    ),
    "remainder's sign": ("Remainder('', a, b)", [i32([-7]), i32([3])], [2]),
    "remainder's sign, of floats": ("Remainder('', a, b)", [f32([-7]), f32([3])], [2]),
}  # fmt: skip


@pytest.mark.parametrize(("call", "inputs", "expected"), FAULTS.values(), ids=FAULTS)
def test_known_fault(call, inputs, expected, device):
    named = dict(zip("abc", inputs, strict=False))
    source = module(", ".join(named), f"result = forge.op.{call}\nreturn result")
    (result,) = ttweave.compile(source, frontend="forge", input=named).load(device).run(**named)
    assert result.tolist() == np.asarray(expected).tolist()
