import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")
os.environ.setdefault("JAX_RAISE_ON_PPERMUTE_SORT_DIFF", "0")  # a test permutes in such an order

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

HAS_TTNN = bool(os.environ.get("TTWEAVE_TTNN_PYTHON"))


def pytest_addoption(parser):
    parser.addoption("--require-mock", action="store_true", help="fail, not skip, without ttnn")


def pytest_runtest_setup(item):
    if item.get_closest_marker("mock") and not HAS_TTNN:
        refuse = pytest.fail if item.config.getoption("--require-mock") else pytest.skip
        refuse("needs TTWEAVE_TTNN_PYTHON")
    if item.get_closest_marker("simulator") and not (
        HAS_TTNN and os.environ.get("TT_METAL_SIMULATOR")
    ):
        pytest.skip("needs TTWEAVE_TTNN_PYTHON and TT_METAL_SIMULATOR")


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the folder of public test material, ../shared")
    return folder


@pytest.fixture(params=["host", pytest.param("ttnn", marks=pytest.mark.simulator)])
def device(request):
    """Runs a test on the host executor, and again on the simulator if there is one."""
    return request.param


@pytest.fixture
def constants_as_weights(monkeypatch):
    """Sends a small model's constants to the weights file, where a large model's go."""
    monkeypatch.setattr("ttweave.lowering.selection.forms.EMBEDDED_BYTES", 0)
