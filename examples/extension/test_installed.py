"""With this package installed: pytest examples/extension. Nothing here imports it."""

import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx.parser

import ttweave

RNG = np.random.default_rng(0)
X = RNG.standard_normal((3, 4), np.float32)


def snake(x):
    return x + np.sin(0.5 * x) ** 2 / 0.5


def command(*arguments, cwd):
    program = shutil.which("ttweave", path=Path(sys.executable).parent)
    return subprocess.check_output([program, *arguments], cwd=cwd, text=True)


def test_the_frontend_has_a_command(tmp_path):
    hidden, head = RNG.standard_normal((4, 8), np.float32), RNG.standard_normal((8, 2), np.float32)
    np.savez(tmp_path / "weights.npz", hidden=hidden, head=head)
    np.savez(tmp_path / "in.npz", x=X)
    model = Path(__file__).with_name("model.layers")
    assert "Compiles a list of layers" in command("--help", cwd=tmp_path)
    command("layers", model, "--dim", "batch=3", "--weights", "weights.npz", cwd=tmp_path)
    command("run", "model.ttnn", "--inputs", "in.npz", "-o", "out.npz", cwd=tmp_path)
    expected = snake(X @ hidden) @ head
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], expected, atol=1e-5)
    assert "agrees" in command("verify", model, "--dim", "batch=3", cwd=tmp_path)


def assert_snake(executable):
    np.testing.assert_allclose(executable.run(X)[0], snake(X), atol=1e-6)


def test_onnx():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["example": 1]>
        main (float[3, 4] x) => (float[3, 4] y) { y = example.Snake <alpha = 0.5> (x) }""")
    assert_snake(ttweave.compile(model))


def test_stablehlo():
    call = jax.ffi.ffi_call("snake", jax.ShapeDtypeStruct(X.shape, X.dtype))
    assert_snake(ttweave.compile(lambda x: call(x, alpha=np.float32(0.5)), X))


def test_ttir():
    text = """func.func @main(%x: tensor<3x4xf32>) -> tensor<3x4xf32> {
      %y = "example.snake"(%x) <{alpha = 0.5 : f32}> : (tensor<3x4xf32>) -> tensor<3x4xf32>
      return %y : tensor<3x4xf32>
    }"""
    assert_snake(ttweave.compile(text, frontend="ttir"))


def test_torch(tmp_path):
    export = """if True:
        import torch
        from ttweave_layers.torch_snake import torch_snake
        class Net(torch.nn.Module):
            def forward(self, x):
                return torch_snake(x, 0.5)
        torch.export.save(torch.export.export(Net(), (torch.zeros(3, 4),)), "net.pt2")"""
    subprocess.run([sys.executable, "-c", export], cwd=tmp_path, check=True)
    assert_snake(ttweave.compile(tmp_path / "net.pt2"))


def test_the_rewrite():
    executable = ttweave.compile(lambda x: jnp.sin(x) / jnp.cos(x), X)
    assert "ttir.tan" in executable.ttir
    assert "ttir.div" not in executable.ttir
    np.testing.assert_allclose(executable.run(X)[0], np.sin(X) / np.cos(X), rtol=1e-5)
