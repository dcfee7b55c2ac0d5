"""The checks that the host makes before a call: in saved binaries, in scripts, and step by step."""

import os
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from support import assert_like_jax, sample

import ttweave
from ttweave import CompileError
from ttweave.binary.modules import decode_module, encode_module
from ttweave.canonical_ir import Graph, evaluate
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16, I8, I32, U8, U32, dtype_of, tensor_type
from ttweave.device_ir.host_checks import Check, Step, computed_steps
from ttweave.lowering.host_steps import HostSteps, host_values
from ttweave.optimize.bounds import Ranges, bounds

SAVED = Path(__file__).parent / "saved"
TABLE = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_a_binary_of_format_2_keeps_its_limits():
    model = ttweave.load(SAVED / "format2_limits.ttnn")
    np.testing.assert_array_equal(model.run(TABLE, [2, -3])[0], TABLE[[2, -3]])
    with pytest.raises(CompileError, match="input ids holds the index 3, which is out of range"):
        model.run(TABLE, [0, 3])


def test_a_binary_of_format_3_still_runs_and_checks():
    model, ids = ttweave.load(SAVED / "format3.ttnn"), np.array([0, -4])
    np.testing.assert_array_equal(model.run(TABLE, ids)[0], TABLE[ids + 2, ids])
    with pytest.raises(CompileError, match=r"input ids leads to the index 3.* from -3 to 2"):
        model.run(TABLE, [0, 1])
    with pytest.raises(CompileError, match=r"input ids holds the index -5.* from -4 to 3"):
        model.run(TABLE, [0, -5])


@pytest.mark.parametrize(
    "damage",
    [
        Step("load", "int32", (), ("file.npy",)),
        Step("add", "object", (0, 0), ()),
        Step("add", "int32", (0, 99), ()),
        Step("add", "int32", (), ()),
        Step("argument", "int32", (), ("absent",)),
        Step("reshape", "int32", (0,), ((7,),)),
        Check(99, 0, 1, ""),
        Check(0, "0", 1, ""),
    ],
)
def test_damaged_checks_are_refused(damage, tmp_path):
    module = decode_module((SAVED / "format3.ttnn").read_bytes(), "the binary")
    (module.entry.steps if isinstance(damage, Step) else module.entry.checks).append(damage)
    (tmp_path / "model.ttnn").write_bytes(encode_module(module))
    with pytest.raises(CompileError, match="damaged"):
        ttweave.load(tmp_path / "model.ttnn").run(TABLE, [0, 0])


FORMULAS = [
    lambda a, b: (a + b) * a - b,
    lambda a, b: a / b + tt.fmod(a, b),
    lambda a, b: tt.mod(a, tt.clamp(b, 1, 9)) + tt.floor_divide(a & 63, tt.clamp(b, 2, 5)),
    lambda a, b: (a << b) ^ (a >> b) | ~(a << (b & 7)) & (b >> (a & 7)),
    lambda a, b: tt.where((a < b) ^ ~(a <= 3) | tt.equal(a, 0), tt.abs(-a), tt.sign(tt.relu(b))),
    lambda a, b: tt.cumsum(a, 1) + tt.sum(b, 0, True) * tt.prod(a, 1, True) - tt.max(b) + tt.min(a),
    lambda a, b: tt.argmax(a, 0) + tt.cast(tt.all(a > 0, 0) & tt.any(tt.not_equal(b, 1), 0), I32),
    lambda a, b: tt.concat(
        [tt.flip(a, [1]), tt.pad(tt.slice_axis(b, 1, 1, 8, 3), [(0, 0), (1, 2)])], 1
    ),
    lambda a, b: tt.take(tt.transpose(a), b & 7) + tt.sum(tt.take_along_axis(a, b & 3, 1)),
    lambda a, b: tt.cast(tt.floor(tt.cast(a, BF16) * 1.5) / tt.cast(b, BF16), I8),
    lambda a, b: tt.wrap_index(tt.clamp(tt.cast(a, I32), -5, 4), 5),
]


@pytest.mark.parametrize("dtype", [I8, U8, I32, U32], ids=str)
@pytest.mark.parametrize("formula", FORMULAS)
def test_the_hosts_steps_and_the_proven_ranges_agree_with_the_graph(formula, dtype):
    """An index that passes on the host is not clamped, so the device must get the same."""
    arrays = {name: sample((6, 8), dtype.numpy, seed) for seed, name in enumerate("ab")}
    arrays["a"][:2], arrays["b"][0] = dtype.lowest, np.array([0, -1, 1, 2] * 2).astype(dtype.numpy)
    graph, steps = Graph(), HostSteps()
    value = formula(
        *(graph.argument(n, tensor_type((6, 8), dtype_of(x.dtype))) for n, x in arrays.items())
    )
    graph.output(value)
    assert value in host_values(graph.nodes())
    (step,), (expected,) = steps.add(value), evaluate(graph, *arrays.values())
    np.testing.assert_array_equal(
        computed_steps(steps.steps, arrays.get)[step], expected, strict=True
    )
    for low, high in (bounds(value), Ranges({})(value)):
        assert low <= expected.min() <= expected.max() <= high


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i, i[::-1]],
        lambda x, i: x.at[i, i[::-1]].add(1),
        lambda x, i: jnp.take_along_axis(x, i[:3, None], 1, mode="clip"),
        lambda x, i: jax.lax.dynamic_update_slice(x, -x[:2, :2], (i[0], i[1])),
        lambda x, i: x[0][jnp.argsort(i)] + jnp.searchsorted(x[0], i),
        lambda x, i: (i // (i - 4), i % (i - 4)),
    ],
)
def test_stablehlo_refuses_nothing(function, device):
    executable = assert_like_jax(function, TABLE, np.int32([-9, 4, 1, 2**31 - 1]), device=device)
    assert not executable.module.entry.checks
    assert "assert" not in [port.kind for port in executable.module.entry.results]


def test_a_lookup_that_no_frontend_has_checked_is_checked():
    """As in TTIR text of an earlier release, or from another package's converter."""
    lookup = torch.nn.Embedding.from_pretrained(torch.tensor(TABLE))
    lines = ttweave.compile(lookup, torch.tensor([0])).ttir.splitlines()
    text = "\n".join(line for line in lines if '"ttir.check_index"' not in line)
    assert len(text.splitlines()) < len(lines)
    with pytest.raises(CompileError, match="index 3, which is out of range"):
        ttweave.compile(text, frontend="ttir").run(TABLE, [3])


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("order", torch.arange(2000).flip(0) % 7)
        self.register_buffer("seen", torch.zeros(3, 4))
        self.register_buffer("length", torch.tensor([0]))

    def forward(self, ids):
        self.seen[self.length, self.order[ids]] += 1
        self.length.add_(1)
        return self.seen.clone()


CALLER = """
import numpy as np, program
device = program.ttnn.open_device(device_id=0, l1_small_size=program.L1_SMALL_SIZE)
model = program.Model(device, program.read_weights("program.py.safetensors"))
for ids in {}:
    try:
        print("result", model({{"ids": np.array([ids])}})["output0"].tolist())
    except ValueError:
        print("result refused")
program.ttnn.close_device(device)
"""


@pytest.mark.simulator
def test_the_emitted_script_refuses_what_torch_refuses(tmp_path):
    calls, module, expected = [1999, 2000, 1995, 1996, -2, 1999], Counting(), []
    ttweave.compile(module, torch.tensor([1999])).save(tmp_path / "program.py", emit="python")
    for ids in calls:
        try:
            expected.append(f"result {module(torch.tensor([ids])).tolist()}")
        except IndexError:
            expected.append("result refused")
    command = [os.path.abspath(os.environ["TTWEAVE_TTNN_PYTHON"]), "-c", CALLER.format(calls)]
    ended = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert [line for line in ended.stdout.splitlines() if line.startswith("result")] == expected
