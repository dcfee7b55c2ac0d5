"""A TTIR function's arguments and results: their names, roles and state."""

import re
from collections.abc import Callable, Sequence

from ttweave.canonical_ir import Graph, Role, Value
from ttweave.canonical_ir.mesh import ONE_CHIP, Mesh, mesh_name
from ttweave.canonical_ir.types import TensorType, tensor_type
from ttweave.errors import CompileError, Location
from ttweave.frontends import chips
from ttweave.frontends.inputs import Declared
from ttweave.frontends.mlir_syntax import Function, Module, Port, tensor_of
from ttweave.frontends.ttir.converter import checked
from ttweave.frontends.ttir.ops.collectives import MESH_OPS

type InputTypes = Callable[[Sequence[Declared]], Sequence[TensorType]]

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


def find_mesh(module: Module, asked: Mesh | None) -> Mesh:
    """Mesh ops name the axes of the module's mesh, or without one, of the `asked` mesh."""
    text = str(module.attrs.get("ttcore.meshes") or module.attrs.get("tt.meshes") or "")
    shapes = set(re.findall(r'"\s*=\s*([^\s>]*)', text)) - {"1x1"}
    if not shapes:
        used = {each.name for function in module.functions.values() for each in function.operations}
        has_mesh_ops = not used.isdisjoint(MESH_OPS)
        if has_mesh_ops and not (asked or text):
            raise CompileError("the module has mesh ops but no ttcore.meshes; give the mesh option")
        return chips.chosen_mesh(asked, None) if asked and has_mesh_ops and not text else ONE_CHIP
    if len(shapes) > 1 or not (
        found := re.fullmatch(r"([1-9]\d{0,8})x([1-9]\d{0,8})", min(shapes))
    ):
        raise CompileError(f"the module must have one mesh of two axes, got {text[:200]}")
    mesh = chips.chosen_mesh((int(found[1]), int(found[2])), None)
    if asked not in (None, mesh):
        raise CompileError(
            f"the module is written for a {mesh_name(mesh)} mesh; leave the mesh option out"
        )
    return mesh


def _is_presharded(graph: Graph, port: Port) -> bool:
    """Whether the port's type is that of one chip's part."""
    status = _text(port, "ttcore.shard_status") or _text(port, "tt.shard_status")
    if graph.mesh == ONE_CHIP or status != "presharded":
        return False
    local = re.search(r"tensor<[^>]*>?", str(port.attrs.get("ttcore.local_shape", "")))
    return not local or tensor_of(local[0].rstrip(">") + ">").shape == tensor_of(port.type).shape


def whole(value: Value, port: Port) -> Value:
    """What the caller sees of a value that leaves through the port."""
    return chips.joined(value) if _is_presharded(value.graph, port) else value


def declare(graph: Graph, function: Function, written: set[int], inputs: InputTypes) -> list[Value]:
    """Adds the arguments, and returns them as the function takes them. One that an op writes in
    place is state."""
    parts = []
    for index, port in enumerate(function.arguments):
        try:
            _check_attrs(port)
            role = Role.STATE if index in written else _role(port)
            name, own = _text(port, "ttir.name") or f"arg{index}", tensor_of(port.type)
            if _is_presharded(graph, port):
                joined = tensor_type(chips.joined_shape(own.shape, graph.mesh), own.dtype)
                parts.append(chips.own_part(graph.argument(name, joined, role), own.rank))
            else:
                parts.append(graph.argument(name, own, role))
        except CompileError as error:
            raise error.at(Location("", f"argument {port.name} of @{function.name}")) from None
    # The types are static, so examples and `--input` can only agree with them or be refused.
    inputs([Declared(a.attrs["argument"].name, a.shape, a.dtype) for a in graph.arguments])
    return parts


def deliver(graph: Graph, function: Function, values: Sequence[Value]) -> None:
    """Makes each returned value a result, or the next value of the state that it names."""
    states = {a.attrs["argument"].name: a for a in graph.arguments}
    states = {name: a for name, a in states.items() if a.attrs["argument"].role is Role.STATE}
    for index, (port, value) in enumerate(zip(function.results, values, strict=True)):
        try:
            _check_attrs(port)
            if "ttweave.updates" not in port.attrs:
                graph.output(whole(value, port), _text(port, "ttir.name") or None)
            elif state := states.pop(name := _text(port, "ttweave.updates"), None):
                graph.update(state, whole(value, port))
            else:
                raise CompileError(f"it updates {name}, which is no state or is updated already")
        except CompileError as error:
            raise error.at(Location("", f"result {index} of @{function.name}")) from None
