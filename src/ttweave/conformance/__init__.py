"""`ttweave conformance`: the same cases through every frontend."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec

from ttweave.conformance.report import Report
from ttweave.errors import CompileError

__all__ = ["Report", "run_matrix"]

_NEEDED = ("jax", "torch", "onnx", "onnxruntime", "onnxscript")


def run_matrix(
    cases: Sequence[str] = (),
    *,
    device: str = "host",
    progress: Callable[[str], None] = lambda _: None,
) -> Report:
    """Runs the cases and families that these names or wildcards match, or else all of them."""
    if missing := [package for package in _NEEDED if not find_spec(package)]:
        raise CompileError(
            f"the matrix needs {', '.join(missing)}: pip install 'ttweave[conformance]'"
        )
    from ttweave.conformance.matrix import rows

    return Report(device, list(rows(cases, device, progress)))
