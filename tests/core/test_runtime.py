"""Loading and running: arguments, parameters, effects, and what the host executor refuses."""

import ast
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
from support import assert_agrees, sample, writes_in_place

import ttweave
from ttweave import CompileError
from ttweave.canonical_ir import Graph, Role
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16, I32, tensor_type
from ttweave.compiler import compile_graph
from ttweave.device_ir import ops
from ttweave.device_ir.program import INT32
from ttweave.options import Options

X = sample((2, 3), np.float32)
PARAMETER = """func.func @main(%x: tensor<2x3xf32>,
    %w: tensor<2x3xf32> {ttcore.argument_type = #ttcore.argument_type<parameter>, ttir.name = "w"})
    -> tensor<2x3xf32> {
  %0 = stablehlo.exponential %w : tensor<2x3xf32>
  %1 = stablehlo.multiply %x, %0 : tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}"""
SQUARE = """func.func @main(%x: tensor<2xi64>) -> tensor<2xi64> {
  %0 = stablehlo.multiply %x, %x : tensor<2xi64>
  return %0 : tensor<2xi64>
}"""


def test_work_on_parameters_is_cached_and_follows_their_content(device):
    executable = ttweave.compile(PARAMETER)
    assert '"ttnn.exp"' not in executable.ttnn.partition("func.func @main(")[2]
    model, w = executable.load(device), X.copy()
    for _ in range(2):
        assert_agrees(model.run(X, w=w)[0], X * np.exp(w))
        w += 1


@pytest.mark.parametrize(
    ("arrays", "named", "reason"),
    [
        ([X.T, X], {}, r"arg0 must have shape \[2, 3\], got \[3, 2\]"),
        ([X], {}, "missing: w"),
        ([X, X, X], {}, "takes 2 inputs"),
        ([X, X], {"v": X}, "unknown: v"),
        ([X, np.full((2, 3), 0.1)], {}, "must be float32, got float64"),
        ([X, np.full((2, 3), "a")], {}, "must be float32"),
    ],
)
def test_wrong_inputs_are_refused(arrays, named, reason):
    with pytest.raises(CompileError, match=reason):
        ttweave.compile(PARAMETER).run(*arrays, **named)


def test_another_type_is_taken_if_nothing_changes():
    (result,) = ttweave.compile(jnp.negative, np.zeros(2, np.int32)).run([1, -2])
    assert_agrees(result, np.array([-1, 2], np.int32))


def test_int64_may_overflow_in_a_branch_that_is_not_taken(device):
    a, b = np.array([15, -15, 15, -15]) * 10**8, np.array([2, -2, -2, 2]) * 10**9
    with jax.enable_x64():
        model = ttweave.compile(lambda a, b: (a % b, jnp.where(a < 0, a + b, a - b)), a, b)
    loaded = model.load(device)
    with pytest.raises(CompileError, match="exceeds the 32 bits"):
        loaded.run(a, b)
    a, b = a[::3], b[::3]
    rest, nearer = loaded.run(np.tile(a, 2), np.tile(b, 2))
    assert (rest[:2].tolist(), nearer[:2].tolist()) == ((a % b).tolist(), [-5 * 10**8, 5 * 10**8])


def test_int64_is_exact_or_refused(device):
    model = ttweave.compile(SQUARE).load(device)
    assert model.run(np.array([-3, 46340]))[0].tolist() == [9, 46340**2]
    with pytest.raises(CompileError, match=r"stablehlo\.multiply.*exceeds the 32 bits"):
        model.run(np.array([1, 46341]))
    with pytest.raises(CompileError, match="holds 2147483648"):
        model.run(np.array([1, 2**31]))


def test_results_do_not_share_memory_with_inputs_or_weights():
    executable = ttweave.compile(lambda x: (x, np.arange(2000)), X)
    first, table = executable.run(X)
    table[:] = 0
    assert not np.shares_memory(first, X)
    assert executable.run(X)[1][5] == 5


def tampered(change):
    executable = ttweave.compile(lambda x: jnp.tanh(jnp.exp(x).T), X, opt_level=0)
    change(executable.module.entry)
    return executable


def test_the_host_refuses_a_freed_tensor():
    def free_early(main):
        assert main.instructions[2].op is ops.DEALLOCATE
        main.instructions.insert(1, main.instructions.pop(2))

    with pytest.raises(CompileError, match=r"stablehlo\.transpose.*after it was freed"):
        tampered(free_early).run(X)


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"tiled": False}, "must be in tiles"), ({"storage": INT32}, "not Int32")],
)
def test_the_host_refuses_a_wrong_layout_or_type(change, reason):
    def respecify(main):
        main.inputs[0].spec = main.inputs[0].spec._replace(**change)

    with pytest.raises(CompileError, match=reason):
        tampered(respecify).run(X)


def test_the_host_rounds_to_the_stored_type():
    x = np.array([256], jnp.bfloat16)
    assert ttweave.compile(lambda x, y: (x + y) - x, x, x).run(x, x / 256)[0] == 0


@pytest.mark.mock
def test_check_names_the_op_that_ttnn_refuses(tmp_path):
    executable = ttweave.compile(
        lambda a, b: a @ b.T, *sample((2, 2, 20), np.float32), precision="tf32"
    )
    left = executable.module.entry.inputs[0]
    left.spec = left.spec._replace(shape=(2, 40))
    executable.module.entry.arguments[0].shape = (2, 40)
    executable.save(tmp_path / "model.ttnn")
    with pytest.raises(CompileError, match=r"dot_general.*TT-NN failed on ttnn\.matmul"):
        ttweave.check(tmp_path / "model.ttnn", quick=True)


@pytest.mark.mock
def test_check_builds_kernels_and_allocates(tmp_path):
    ttweave.compile(lambda x: jnp.sin(x) + x, X).save(tmp_path / "model.ttnn")
    assert ttweave.check(tmp_path / "model.ttnn") == (1, 1)


def test_names_stay_text_in_every_output():
    name = "a\"\n'''</script>\x1b[2J"
    escaped = "".join(f"\\{byte:02X}" for byte in name.encode())
    text = PARAMETER.replace('"w"', f'"{escaped}"').replace(
        "%w : tensor<2x3xf32>", f'%w : tensor<2x3xf32> loc("{escaped}")'
    )
    executable = ttweave.compile(text)
    assert executable.load().inputs[1].name == name
    assert ttweave.compile(executable.ttir).load().inputs[1].name == name
    assert name in [
        n.value for n in ast.walk(ast.parse(executable.python)) if isinstance(n, ast.Constant)
    ]
    assert "\x1b" not in executable.ttir + executable.ttnn + executable.python
    with pytest.raises(CompileError) as refusal:
        executable.run(X)
    assert "\x1b" not in str(refusal.value)


def run_script(executable, folder, **inputs):
    executable.save(folder / "model.py", emit="python")
    np.savez(folder / "in.npz", **inputs)
    python = os.path.abspath(os.environ["TTWEAVE_TTNN_PYTHON"])
    subprocess.run([python, "model.py", "in.npz", "out.npz"], cwd=folder, check=True)
    return np.load(folder / "out.npz")["output0"].view(jnp.bfloat16)


@pytest.mark.simulator
def test_the_emitted_script_stands_alone(tmp_path):
    function, image = networks.resnet(jnp.bfloat16), sample((2, 3, 32, 32), jnp.bfloat16)
    executable = ttweave.compile(function, image)
    assert "import ttweave" not in executable.python
    result = run_script(executable, tmp_path, image=image)
    assert_agrees(result, executable.load("ttnn").run(image)[0], 0)


@pytest.mark.simulator
def test_the_emitted_script_converts_what_is_held_in_float32(tmp_path):
    x = np.array([[np.nan, 1.5], [-np.inf, 0.1]], jnp.bfloat16)
    assert_agrees(run_script(ttweave.compile(lambda x: x.T + x, x), tmp_path, x=x), x.T + x, 0)


def test_the_emitted_script_opens_no_port(tmp_path):
    """A stand-in for `ttnn` reports what it was started with."""
    ttweave.compile(jnp.exp, X).save(tmp_path / "model.py", emit="python")
    (tmp_path / "ttnn.py").write_text(
        "import os, sys; sys.exit(os.environ['TT_METAL_INSPECTOR_RPC'])"
    )
    variables = {name: text for name, text in os.environ.items() if "TT_METAL" not in name}
    ended = subprocess.run(
        [sys.executable, "model.py"], cwd=tmp_path, env=variables, capture_output=True
    )
    assert ended.stderr.strip() == b"0"


def test_threads_compile_alike():
    import jax

    lowered = jax.jit(networks.decoder(jnp.bfloat16)).lower(sample((1, 32, 128), jnp.bfloat16))
    with ThreadPoolExecutor(4) as pool:
        binaries = set(pool.map(lambda text: ttweave.compile(text).binary, [lowered.as_text()] * 8))
    assert len(binaries) == 1


def stateful(build, *arguments):
    graph = Graph()
    build(
        graph,
        *(
            graph.argument(name, tensor_type(shape, dtype), role)
            for name, shape, dtype, role in arguments
        ),
    )
    return compile_graph(graph, Options())


def cache_writer(batch, heads=2):
    def step(graph, cache, entry, position):
        graph.update(cache, new := tt.put(cache, position, entry, 2))
        graph.output(tt.max(new, 2))

    return stateful(
        step,
        ("cache", (batch, heads, 64, 32), BF16, Role.STATE),
        ("entry", (batch, heads, 1, 32), BF16, Role.INPUT),
        ("position", (1,), I32, Role.INPUT),
    )


@pytest.mark.parametrize("batch", [1, 3, 4])
def test_a_cache_entry_is_written_in_place(batch, device):
    executable = cache_writer(batch)
    assert writes_in_place(executable) == 1
    model, expected = executable.load(device), np.zeros((batch, 2, 64, 32), jnp.bfloat16)
    for position in (0, 33, 34):
        expected[:, :, position : position + 1] = entry = sample(
            (batch, 2, 1, 32), jnp.bfloat16, position
        )
        assert_agrees(model.run(entry=entry, position=[position])[0], expected.max(2), 0)
    with pytest.raises(CompileError, match="index 64, which is out of range"):
        model.run(entry=entry, position=[64])
    assert_agrees(model.read_state()["cache"], expected, 0)
    model.reset_state()
    assert not model.read_state()["cache"].any()


def test_a_cache_whose_old_value_is_read_is_not_written_in_place():
    def step(graph, cache, position):
        graph.update(cache, tt.put(cache, position, tt.full(graph, (), 1, BF16), 2))
        graph.output(-cache)

    executable = stateful(
        step, ("cache", (1, 1, 32, 32), BF16, Role.STATE), ("position", (1,), I32, Role.INPUT)
    )
    assert [executable.run(position=[i])[0].astype(float).sum() for i in range(3)] == [0, -32, -64]
