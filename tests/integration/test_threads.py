"""Several threads compile what one does. Run as a script, it starts them before any import."""

import gc
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import ttweave

TTIR = """func.func @main(%x: tensor<{n}x8xf32>) -> tensor<{n}x8xf32> {{
  %y = "ttir.softmax"(%x) <{{dimension = 1 : si32}}> : (tensor<{n}x8xf32>) -> tensor<{n}x8xf32>
  return %y : tensor<{n}x8xf32>
}}"""
ONNX = """<ir_version: 10, opset_import: ["": 21]>
main (float[{n}, 8] x) => (float[{n}, 8] y) {{ y = Softmax(x) }}"""
FORGE = """import forge
class Net(forge.ForgeModule):
    def forward(self, x):
        return forge.op.Softmax("", x, dim=-1)
"""


def rows(n):
    return np.random.default_rng(n).standard_normal((n, 8), np.float32)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def assert_softmax(executable, n):
    np.testing.assert_allclose(executable.run(rows(n))[0], softmax(rows(n)), rtol=1e-4)


def in_threads(jobs):
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda job: job(), jobs))
    finally:
        sys.setswitchinterval(before)


def test_every_frontend_at_once():
    import jax
    import onnx.parser
    import torch

    class Net(torch.nn.Module):
        def forward(self, x):
            return torch.special.expit(x).logit().softmax(-1)  # with a traced decomposition

    def job(kind, n):
        models = [
            Net(),
            jax.nn.softmax,
            TTIR.format(n=n),
            onnx.parser.parse_model(ONNX.format(n=n)),
        ]
        model = [*models, FORGE][kind]
        executable = ttweave.compile(model, rows(n), frontend="forge" if model is FORGE else None)
        assert_softmax(executable, n)
        return executable.binary

    job(0, 1)  # Torch adds filters of its own, once
    filters = list(warnings.filters)
    jobs = [partial(job, kind, n) for n in (3, 3, 5, 5, 7, 40) for kind in range(5)]
    assert in_threads(jobs) == [job() for job in jobs]
    assert gc.isenabled()
    assert warnings.filters == filters
    assert not torch.compiler.is_compiling()


def test_one_jitted_function_and_one_executable():
    import jax

    jitted, executable = ttweave.jit(jax.nn.softmax), ttweave.compile(TTIR.format(n=2))
    sizes = [1, 2, 3, 4] * 5
    results = in_threads([partial(jitted, rows(n)) for n in sizes])
    for n, result in zip(sizes, results, strict=True):
        np.testing.assert_allclose(result, softmax(rows(n)), rtol=1e-4)
    in_threads([partial(assert_softmax, executable, 2)] * 20)


def test_saving_to_one_name_leaves_a_pair(tmp_path):
    matrices = [rows(8) * scale for scale in range(1, 5)]
    executables = [ttweave.compile(lambda x, w=w: x @ w, rows(2)) for w in matrices]
    for _ in range(10):
        in_threads([partial(each.save, tmp_path / "model.ttnn") for each in executables])
        (result,) = ttweave.load(tmp_path / "model.ttnn").run(rows(2))
        assert any(np.allclose(result, rows(2) @ w, atol=1e-4) for w in matrices)


def test_the_first_imports_may_race():
    subprocess.run([sys.executable, __file__], check=True, timeout=300)


def first_use(kind, n):
    if kind == "verify":
        assert ttweave.verify(TTIR.format(n=n)).agrees
    else:
        model = FORGE if kind == "forge" else TTIR.format(n=n)
        assert_softmax(ttweave.compile(model, rows(n), frontend=kind), n)


if __name__ == "__main__":
    in_threads([partial(first_use, k, n) for n in (2, 3, 4) for k in ("ttir", "forge", "verify")])
