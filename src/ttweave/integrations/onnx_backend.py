"""ttweave as an `onnx.backend`: `onnx_backend.prepare(model).run(inputs)`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from ttweave.canonical_ir.types import Array
from ttweave.compiler import compile
from ttweave.errors import CompileError
from ttweave.frontends.onnx.interface import run_time_inputs
from ttweave.frontends.onnx.registry import NotConstantError

_DEVICES = {"CPU": "host", "host": "host", "ttnn": "ttnn"}
_MAX_FIXED_SIZE = 1024


class PreparedModel(BackendRep):
    """Compiles on first use, and again for inputs of other shapes.

    A small input that decides a shape, such as Reshape's second, is compiled in by its value.
    """

    def __init__(self, model: onnx.ModelProto, device: str, options: Mapping[str, Any]) -> None:
        self._model, self._device, self._options = model, device, options
        self._names = [declared.name for declared in run_time_inputs(model.graph)]
        self._results = namedtupledict("Outputs", [info.name for info in model.graph.output])
        self._fixed: set[str] = set()
        self._programs: dict[tuple[object, ...], Any] = {}

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is one array, a list of them in order, or a mapping by name."""
        arrays = self._named(inputs)
        program = self._program(arrays)
        free = [array for name, array in arrays.items() if name not in self._fixed]
        return self._results(*program.run(*free))

    def _named(self, inputs: Any) -> dict[str, Array]:
        if isinstance(inputs, Mapping):
            if inputs.keys() != set(self._names):
                raise CompileError(f"the model takes {self._names}, got {list(inputs)}")
            inputs = [inputs[name] for name in self._names]
        given = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(given) != len(self._names):
            raise CompileError(f"the model takes {self._names}, got {len(given)} inputs")
        return dict(zip(self._names, map(np.asarray, given), strict=True))

    def _program(self, arrays: Mapping[str, Array]) -> Any:
        key = tuple((a.shape, a.dtype, n in self._fixed and a.tobytes()) for n, a in arrays.items())
        if key not in self._programs:
            try:
                self._programs[key] = self._compile(arrays)
            except NotConstantError as error:
                if any(arrays[name].size > _MAX_FIXED_SIZE for name in error.inputs):
                    raise
                self._fixed.update(error.inputs)
                return self._program(arrays)
        return self._programs[key]

    def _compile(self, arrays: Mapping[str, Array]) -> Any:
        model = onnx.ModelProto() if self._fixed else self._model
        if self._fixed:
            model.CopyFrom(self._model)
            fixed = [onnx.numpy_helper.from_array(arrays[n], n) for n in sorted(self._fixed)]
            model.graph.initializer.extend(fixed)
        free = [array for name, array in arrays.items() if name not in self._fixed]
        return compile(model, *free, frontend="onnx", **self._options).load(self._device)


class TtweaveBackend(Backend):
    """The device is "CPU" (or "host") for the host executor, or "ttnn". Keywords are those of
    `ttweave.compile`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device in _DEVICES

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if device not in _DEVICES:
            raise CompileError(f"unknown device {device!r}; there are {', '.join(_DEVICES)}")
        return PreparedModel(model, _DEVICES[device], kwargs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        declared, results = (
            [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(group) if name]
            for group in (node.input, node.output)
        )
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", declared, results),
            opset_imports=[onnx.helper.make_opsetid("", version)],
        )
        return cls.prepare(model, device, **kwargs).run(given)


is_compatible, supports_device = TtweaveBackend.is_compatible, TtweaveBackend.supports_device
prepare, run_model, run_node = (
    TtweaveBackend.prepare,
    TtweaveBackend.run_model,
    TtweaveBackend.run_node,
)
