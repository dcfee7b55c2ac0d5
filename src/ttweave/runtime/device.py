"""The TT-NN executor: runs the functions that `source` writes, on the real `ttnn` package."""

import atexit
import os
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ttweave.canonical_ir.mesh import ONE_CHIP, mesh_name
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.program import L1_SMALL_SIZE, STORAGES, Module, Spec
from ttweave.errors import UNKNOWN, CompileError
from ttweave.runtime.calls import CALLS, Calls, memory
from ttweave.runtime.mesh import Chips
from ttweave.runtime.source import Source
from ttweave.runtime.variables import NO_INSPECTOR

_FILE = "<ttweave program>"


_opened: dict[Chips, tuple[Any, Any]] = {}
_opening = threading.Lock()


def open_ttnn(chips: Chips = Chips()) -> tuple[Any, Any]:  # noqa: B008  (it is immutable)
    """The `ttnn` package and the first device or mesh, which stays open until the process ends."""
    with _opening:
        if not _opened:
            _opened[chips] = _open(chips)
        ((held, opened),) = _opened.items()
    if held.mesh != chips.mesh or held.fabric < chips.fabric:
        raise CompileError(
            f"this process has a {mesh_name(held.mesh)} mesh open, and cannot open it again as "
            f"{mesh_name(chips.mesh)}{' with its fabric' * chips.fabric}; use another process"
        )
    return opened


def _open(chips: Chips) -> tuple[Any, Any]:
    for name, value in NO_INSPECTOR.items():
        os.environ.setdefault(name, value)
    try:
        import ttnn
    except ImportError as error:
        raise CompileError(
            f"TT-NN is not available ({error}): pip install 'ttweave[ttnn]' on CPython 3.12, or "
            "set TTWEAVE_TTNN_PYTHON to the Python of an environment that has it"
        ) from None
    try:
        if chips.fabric:
            ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D)
        if chips.mesh == ONE_CHIP:
            device = ttnn.open_device(device_id=0, l1_small_size=L1_SMALL_SIZE)
        else:
            device = ttnn.open_mesh_device(ttnn.MeshShape(*chips.mesh), l1_small_size=L1_SMALL_SIZE)
    except Exception as error:
        what = "device" if chips.mesh == ONE_CHIP else f"{mesh_name(chips.mesh)} mesh"
        raise CompileError(f"TT-NN could not open a {what}: {summary(error)}") from None
    atexit.register(ttnn.close_device if chips.mesh == ONE_CHIP else ttnn.close_mesh_device, device)
    return ttnn, device


def summary(error: BaseException) -> str:
    """TT-NN's message, without its C++ backtrace."""
    return " ".join(str(error).partition("backtrace:")[0].split())[:1500]


class DeviceExecutor:
    """With `observe`, each instruction's results are passed to it as they are made."""

    _last_user: ClassVar[Callable[[], DeviceExecutor | None]] = staticmethod(lambda: None)

    def __init__(
        self, module: Module, observe: Callable[..., None] | None = None, calls: Calls = CALLS
    ) -> None:
        self.ttnn, self.device = open_ttnn(Chips.of(module))
        self.source = Source(module, observed=observe is not None, calls=calls)
        self.names: dict[str, Any] = {}
        if observe:
            origins = self.source.origins
            self.names["observe"] = lambda line, *results: observe(origins[line], results)
        exec(compile(self.source.text, _FILE, "exec"), self.names)

    def main(self, inputs: list[Any], prepared: Sequence[Any]) -> Any:
        return self.call("forward", inputs, prepared)

    def cached(self, inputs: Sequence[Any]) -> Any:
        return self.call("prepare", inputs)

    def take_device(self) -> None:
        if (last := DeviceExecutor._last_user()) is not self:
            DeviceExecutor._last_user = weakref.ref(self)
            if last:
                last.give_way()

    def give_way(self) -> None:
        """Called before another model uses the device."""

    def call(self, function: str, *arguments: Any) -> Any:
        self.take_device()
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
            eval(memory(spec.memory, spec.shards), self.names),
        )

    def upload(self, array: Array, spec: Spec) -> Any:
        return self.call("upload", array, spec.shape, *self.placement(spec))

    def download(self, tensor: Any) -> Array:
        array: Array = self.names["download"](tensor)
        return array

    def upload_parts(self, arrays: Sequence[Array], spec: Spec) -> Any:
        return self.call("upload_parts", arrays, spec.shape, *self.placement(spec))

    def download_parts(self, tensor: Any) -> Sequence[Array]:
        parts: list[Array] = self.names["download_parts"](tensor)
        return parts
