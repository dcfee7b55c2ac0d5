import jax.numpy as jnp
import numpy as np
import pytest

import ttweave
from ttweave.canonical_ir import ops
from ttweave.lowering.selection import SELECTORS
from ttweave.passes import PASSES

X = np.ones((4, 8), np.float32)


def stages(folder):
    return sorted(path.stem for path in folder.glob("*.mlir"))


def test_every_stage_is_saved_and_the_graphs_compile_again(tmp_path):
    executable = ttweave.compile(jnp.cos, X, dump_ir=tmp_path)
    assert stages(tmp_path) == ["0-imported", "1-optimised", "2-kernels", "3-ttnn"]
    assert (tmp_path / "3-ttnn.mlir").read_text() == executable.ttnn
    for stage in stages(tmp_path)[:2]:
        (result,) = ttweave.compile(tmp_path / f"{stage}.mlir").run(X)
        np.testing.assert_allclose(result, np.cos(X), 1e-6)


def test_a_failure_leaves_its_own_stages_and_no_older_ones(tmp_path, monkeypatch):
    ttweave.compile(jnp.cos, X, dump_ir=tmp_path)
    monkeypatch.delitem(SELECTORS, ops.TANH)
    with pytest.raises(ttweave.CompileError, match=r"ttir\.tanh"):
        ttweave.compile(jnp.tanh, X, dump_ir=tmp_path)
    assert stages(tmp_path) == ["0-imported", "1-optimised", "2-kernels"]
    assert all("ttir.tanh" in path.read_text() for path in tmp_path.rglob("*.mlir"))
    assert stages(tmp_path / "passes")[-1].endswith("-fuse-regions")


def test_each_pass_that_ran_is_saved_with_what_holds_after_it(tmp_path):
    ttweave.compile(jnp.cos, X, dump_ir=tmp_path, precision="bf16", mesh="1x2")
    saved = sorted((tmp_path / "passes").iterdir())
    assert [path.stem.partition("-")[2] for path in saved] == [each.name for each in PASSES]
    for path, each in zip(saved, PASSES, strict=True):
        assert path.read_text().startswith(f"// {each.ensures}\n")
