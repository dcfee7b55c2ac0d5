"""The estimates of chip time, against what the simulator counted for the sweep."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import saved_counts
from support import sample

import ttweave
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.estimates import device_programs, limit, total_seconds
from ttweave.device_ir.timing import seconds
from ttweave.kernels import vector_regions

BF16, CHIP = jnp.bfloat16, saved_counts.SIMULATED
RECORDS = list(saved_counts.read())


def ratio(step, counted):
    return seconds(device_programs(step, CHIP), CHIP) / seconds(counted, CHIP)


def test_tt_nn_s_ops_are_estimated_as_they_were_counted():
    ratios = np.array([ratio(*call) for _, *call in RECORDS if "program" not in call[0].attrs])
    assert len(ratios) >= 80
    assert np.mean(abs(ratios - 1) <= 0.2) >= 0.9
    assert ((ratios > 0.6) & (ratios < 1.5)).all()


def test_regions_are_estimated_as_they_were_counted():
    """The sweep's kernels were written for a P150."""
    target, ratios = CHIP._replace(columns=11), []
    for name, step, counted in RECORDS:
        if (
            name == "regions"
            and "program" in step.attrs
            and "cumsum" not in str(step.attrs["program"].region)
        ):
            launch = vector_regions.launch(step.attrs["program"].region, tuple(step.specs), target)
            step.attrs["program"] = launch
            ratios.append(ratio(step, counted))
    assert ratios == pytest.approx([1] * 4, rel=0.2)


def limit_of(function, *arrays):
    module = ttweave.compile(function, *arrays).module
    return limit(module.entry, Chip.of(module.system))


def test_the_limit_of_few_rows_is_the_weight_s_way_through_dram():
    found = limit_of(jnp.matmul, sample((1, 1000), BF16), sample((1000, 3000), BF16))
    assert found == (pytest.approx(2 * (1000 + 3_000_000 + 3000) / 512e9), "DRAM")


def test_the_limit_of_many_rows_is_the_arithmetic():
    """A core takes 64 cycles for the product of two tiles."""
    x = jax.ShapeDtypeStruct((2048, 2048), BF16)
    assert limit_of(jnp.matmul, x, x) == (pytest.approx(64**4 / 110 / 1.35e9), "arithmetic")


def test_only_the_rows_that_are_looked_up_must_cross_dram():
    table, tokens = jax.ShapeDtypeStruct((50_000, 512), BF16), np.zeros((1, 64), np.int32)
    found = limit_of(lambda table, tokens: table[tokens], table, tokens)
    assert found.seconds == pytest.approx(2 * 64 * 1024 / 512e9, rel=0.01)


def test_a_saved_binary_keeps_the_estimates_of_its_kernels(tmp_path):
    x = sample((200, 300), np.float32)
    executable = ttweave.compile(lambda x: jax.nn.softmax(jnp.sin(x) @ x.T).argmax(-1), x)
    executable.save(tmp_path / "model.ttnn")
    report, module = ttweave.inspect(tmp_path / "model.ttnn"), executable.module
    launches = [step.instruction.attrs.get("program") for step in report.steps]
    assert all(launch.cycles for launch in filter(None, launches))
    assert sum(launch.multiply_adds for launch in filter(None, launches)) == 200 * 300 * 200
    expected = total_seconds(module.entry, Chip.of(module.system))
    assert report.seconds == pytest.approx(expected, rel=1e-3)
    assert f"estimated at {expected * 1e6:.1f} µs" in executable.summary


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_binaries_of_earlier_releases_are_estimated(name):
    report = ttweave.inspect(saved_counts.PATH.with_name(f"{name}.ttnn"))
    assert report.seconds > report.limit.seconds > 0
