"""A TTIR function's arguments and results: their names, roles and state."""

from collections.abc import Callable, Sequence

from ttweave.canonical_ir import Graph, Role, Value
from ttweave.canonical_ir.types import TensorType
from ttweave.errors import CompileError, Location
from ttweave.frontends.inputs import Declared
from ttweave.frontends.mlir_syntax import Function, Port, tensor_of
from ttweave.frontends.ttir.converter import checked

InputTypes = Callable[[Sequence[Declared]], Sequence[TensorType]]

_ROLES = {
    "input": Role.INPUT, "default": Role.INPUT, "parameter": Role.PARAMETER,
    "constant": Role.PARAMETER,
}  # fmt: skip
_READ = {
    "ttir.name", "ttcore.argument_type", "tt.argument_type", "ttweave.state", "ttweave.updates",
}  # fmt: skip
# These say how tt-mlir should place or store a tensor, or where it came from. None changes a value.
_IGNORED = (
    "mhlo.", "jax.", "sdy.", "tf.", "ttcore.local_shape", "ttcore.shard_status", "tt.shard_status",
    "ttcore.runtime_tensor_sharding", "ttcore.weight_dtype", "ttcore.kv_cache",
    "ttir.conv2d_weight",
)  # fmt: skip


def _text(port: Port, key: str) -> str:
    text: str = checked(key, port.attrs.get(key, ""), str)
    return text


def _check_attrs(port: Port) -> None:
    for key in port.attrs:
        if key not in _READ and not key.startswith(_IGNORED):
            raise CompileError(f"unknown attribute {key}")


def _role(port: Port) -> Role:
    kind = _text(port, "ttcore.argument_type") or _text(port, "tt.argument_type") or "input"
    if kind not in _ROLES:
        raise CompileError(f"unknown argument type {kind}; there are {', '.join(_ROLES)}")
    is_state = checked("ttweave.state", port.attrs.get("ttweave.state", False), bool)
    return Role.STATE if is_state else _ROLES[kind]


def declare(graph: Graph, function: Function, written: set[int], inputs: InputTypes) -> list[Value]:
    """Adds the arguments. One that an op writes in place is state."""
    for index, port in enumerate(function.arguments):
        try:
            _check_attrs(port)
            role = Role.STATE if index in written else _role(port)
            graph.argument(_text(port, "ttir.name") or f"arg{index}", tensor_of(port.type), role)
        except CompileError as error:
            raise error.at(Location("", f"argument {port.name} of @{function.name}")) from None
    # The types are static, so examples and `--input` can only agree with them or be refused.
    inputs([Declared(a.attrs["argument"].name, a.shape, a.dtype) for a in graph.arguments])
    return graph.arguments


def deliver(graph: Graph, function: Function, values: Sequence[Value]) -> None:
    """Makes each returned value a result, or the next value of the state that it names."""
    states = {a.attrs["argument"].name: a for a in graph.arguments}
    states = {name: a for name, a in states.items() if a.attrs["argument"].role is Role.STATE}
    for index, (port, value) in enumerate(zip(function.results, values, strict=True)):
        try:
            _check_attrs(port)
            if "ttweave.updates" not in port.attrs:
                graph.output(value, _text(port, "ttir.name") or None)
            elif state := states.pop(name := _text(port, "ttweave.updates"), None):
                graph.update(state, value)
            else:
                raise CompileError(f"it updates {name}, which is no state or is updated already")
        except CompileError as error:
            raise error.at(Location("", f"result {index} of @{function.name}")) from None
