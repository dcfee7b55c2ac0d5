"""The TT-NN executor: runs the functions that `source` writes, on the real `ttnn` package."""

import atexit
import os
import traceback
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ttweave.canonical_ir.types import Array
from ttweave.device_ir.program import HOST, L1_SMALL_SIZE, STORAGES, Module, Spec
from ttweave.errors import UNKNOWN, CompileError
from ttweave.runtime.source import Source

_FILE = "<ttweave program>"


@cache
def open_ttnn() -> tuple[Any, Any]:
    """The `ttnn` package and the first device, which stays open until the process ends."""
    # Without these, tt-metal listens on a port.
    os.environ.setdefault("TT_METAL_INSPECTOR", "0")
    os.environ.setdefault("TT_METAL_INSPECTOR_RPC", "0")
    try:
        import ttnn
    except ImportError as error:
        raise CompileError(
            f"TT-NN is not available ({error}): pip install 'ttweave[ttnn]' on CPython 3.12, or "
            "set TTWEAVE_TTNN_PYTHON to the Python of an environment that has it"
        ) from None
    try:
        device = ttnn.open_device(device_id=0, l1_small_size=L1_SMALL_SIZE)
    except Exception as error:
        raise CompileError(f"TT-NN could not open a device: {summary(error)}") from None
    atexit.register(ttnn.close_device, device)
    return ttnn, device


def summary(error: BaseException) -> str:
    """TT-NN's message, without its C++ backtrace."""
    return " ".join(str(error).partition("backtrace:")[0].split())[:1500]


class DeviceExecutor:
    """With `observe`, each instruction's results are passed to it as they are made."""

    def __init__(self, module: Module, observe: Callable[..., None] | None = None) -> None:
        self.ttnn, self.device = open_ttnn()
        self.source = Source(module, observed=observe is not None)
        self.names: dict[str, Any] = {}
        if observe:
            origins = self.source.origins
            self.names["observe"] = lambda line, *results: observe(origins[line], results)
        exec(compile(self.source.text, _FILE, "exec"), self.names)

    def main(self, inputs: Sequence[Any], prepared: Sequence[Any]) -> Any:
        return self.call("forward", inputs, prepared)

    def cached(self, inputs: Sequence[Any]) -> Any:
        return self.call("prepare", inputs)

    def call(self, function: str, *arguments: Any) -> Any:
        try:
            return self.names[function](self.device, *arguments)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno or 0 for frame in frames if frame.filename == _FILE]
            culprit = self.source.origins.get(lines[0])
            location, what = UNKNOWN, function
            if culprit:
                shapes = ", ".join("x".join(map(str, t.spec.shape)) for t in culprit.inputs)
                location, what = culprit.location, f"{culprit.op}({shapes})"
            raise CompileError(f"TT-NN failed on {what}: {summary(error)}", location) from None

    def placement(self, spec: Spec) -> Sequence[Any]:
        """The element type, layout and memory config, as `ttnn` objects."""
        ttnn = self.ttnn
        return (
            getattr(ttnn, STORAGES[spec.storage].ttnn),
            ttnn.TILE_LAYOUT if spec.tiled else ttnn.ROW_MAJOR_LAYOUT,
            None if spec.memory == HOST else getattr(ttnn, f"{spec.memory}_MEMORY_CONFIG"),
        )

    def upload(self, array: Array, spec: Spec) -> Any:
        return self.call("upload", array, spec.shape, *self.placement(spec))

    def download(self, tensor: Any) -> Array:
        array: Array = self.names["download"](tensor)
        return array
