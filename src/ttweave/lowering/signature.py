"""Ties a graph's arguments, results, state and effects to the main program's inputs and outputs."""

from collections.abc import Collection

from ttweave.canonical_ir import Graph, Role, Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import F64, I32, Array, integer_type
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.program import BFLOAT16, HOST, MAX_RANK, Instruction, Port, Spec, Tensor
from ttweave.errors import CompileError, Location
from ttweave.lowering.checks import LATE_CHECK
from ttweave.lowering.legalize.element_types import refuse_wide_constant
from ttweave.lowering.selection.forms import Emitter, matrix_shape, natural_storage
from ttweave.optimize.driver import repoint

_KINDS = {ops.OUTPUT: "output", ops.UPDATE: "state", ops.PRINT: "print", ops.ASSERT: "assert"}
_KINDS |= {LATE_CHECK: "assert"}


def refuse_float64(*values: Value) -> None:
    for value in values:
        for typed in (value, *value.operands):
            if getattr(typed.type, "dtype", None) is F64:
                try:
                    natural_storage(F64)
                except CompileError as error:
                    raise error.at(value.location) from None


def _port(root: Value, name: str) -> Port:
    port = _whole_port(root, name, _KINDS[root.op])
    port.location = root.location
    return port


def _whole_port(value: Value, name: str, kind: str) -> Port:
    """On a mesh, the value may be one chip's part of the array that the caller sees."""
    cuts, shape = value.graph.cuts.get(value, ()), list(value.shape)
    for axis, dim in cuts:
        shape[dim] *= value.graph.mesh[axis]
    return Port(name, kind, tuple(shape), value.dtype, cuts=cuts)


def declare_results(graph: Graph) -> dict[Value, Port]:
    """Names the outputs. One that is just a bitcast to half floats is returned as its bits, since
    the device could not make every pattern."""
    for argument in graph.arguments:
        if argument.attrs["argument"].data is None:
            argument.location = Location(f"input {argument.attrs['argument'].name}")
            refuse_float64(argument)
    ports: dict[Value, Port] = {}
    names: set[str] = set()
    for index, root in enumerate(graph.outputs):
        refuse_float64(root)
        name = root.attrs["name"] or f"output{index}"
        name = f"{name}_{index}" if name in names else name
        names.add(name)
        ports[root], (value,) = _port(root, name), root.operands
        if value.op is ops.BITCAST and value.dtype.is_float and value.dtype.bits == 16:
            graph.location, ports[root].bits = value.location, True
            repoint(root, tt.bitcast(value.operands[0], integer_type(value.dtype.bits)))
            root.type = root.operands[0].type
    return ports


def _whole(value: Value, emitter: Emitter) -> Tensor:
    """The one form in which state is kept, so that any program can take over another's."""
    shape = (
        matrix_shape(value.shape)
        if value.rank <= MAX_RANK
        else (value.size // value.shape[-1], value.shape[-1])
    )
    return emitter.need(value, shape, natural_storage(value.dtype))


def declare_state(graph: Graph, emitter: Emitter) -> None:
    for argument in graph.arguments:
        if argument.attrs["argument"].role is Role.STATE and argument.size:
            _whole(argument, emitter)


def bind_results(
    graph: Graph, declared: dict[Value, Port], emitter: Emitter, donated: Collection[int]
) -> tuple[list[Port], list[Tensor]]:
    """The source's results come first among the outputs, and each has a slot of its own. State
    and effects follow, unless an earlier slot has their tensor."""
    ports: list[Port] = []
    outputs: list[Tensor] = []
    locations: list[Location] = []
    slots: dict[Tensor, int] = {}
    heirs = _heirs([graph.arguments[position] for position in sorted(donated)], declared)
    others = [root for root in graph.roots if root.op in _KINDS and root not in declared]
    for root in (*declared, *others):
        (value,), attrs = root.operands, root.attrs
        ports.append(
            declared.get(root)
            or _port(root, attrs["message"] if "message" in attrs else attrs["state"].name)
        )
        if not value.size:
            continue
        emitter.location = value.location
        try:
            if root.op is ops.UPDATE:
                tensor = _whole(value, emitter)
            else:
                tensor = _returned(root, emitter, heirs.get(root))
        except CompileError as error:
            raise error.at(root.location) from None
        if root in declared or tensor not in slots:
            slots[tensor] = len(outputs)
            outputs.append(tensor)
            locations.append(value.location)
        ports[-1].slot = slots[tensor]
    _separate(outputs, locations, emitter)
    return ports, outputs


def _heirs(donated: list[Value], results: dict[Value, Port]) -> dict[Value, Value]:
    """Pairs results with donated arguments of their shape and type, in order."""
    waiting: dict[object, list[Value]] = {}
    for argument in reversed(donated):
        waiting.setdefault(argument.type, []).append(argument)
    return {root: waiting[root.type].pop() for root in results if waiting.get(root.type)}


def _returned(root: Value, emitter: Emitter, donor: Value | None) -> Tensor:
    """A result has the source's shape, if TT-NN takes that rank. It has the layout of the `donor`,
    so that the next call can take it in that argument's place."""
    (value,) = root.operands
    form, storage = emitter.existing(value), emitter.storage(value)
    if form and value.rank > MAX_RANK:
        return emitter.need(value, form.shape, tiled=form.tiled)
    tiled = True
    # Putting bfloat16 into tiles would cost it its NaNs.
    if form and (form.shape == matrix_shape(value.shape) or storage == BFLOAT16):
        tiled = form.tiled or form.storage != storage
    if donor and (given := emitter.inputs.get(donor)) and given.spec.memory != HOST:
        tiled = given.spec.tiled
    shape = value.shape if root.op is ops.OUTPUT else matrix_shape(value.shape)
    return emitter.form(value, Spec(shape, storage, tiled))


def _separate(outputs: list[Tensor], locations: list[Location], emitter: Emitter) -> None:
    """`ttrt` frees each output's buffer once it has read it. So an output is copied if it is in
    the buffer of an earlier one, or is a view of an input."""
    owners = _owners(outputs, emitter.instructions)
    inputs, taken = set(emitter.inputs.values()), set()
    for slot, (tensor, owner) in enumerate(zip(outputs, owners, strict=True)):
        if owner in taken or (owner in inputs and owner is not tensor and not owner.static):
            emitter.location = locations[slot]
            outputs[slot] = emitter.emit(ttnn.ASSIGN, [tensor], tensor.spec)
        else:
            taken.add(owner)


def _owners(tensors: list[Tensor], instructions: list[Instruction]) -> list[Tensor]:
    """For each tensor, the first one that had its buffer."""
    viewed, wanted = {}, set(tensors)
    for step in reversed(instructions):
        if step.outputs and step.outputs[0] in wanted and step.op.is_view(step):
            viewed[step.outputs[0]] = step.inputs[0]
            wanted.add(step.inputs[0])
    owners: dict[Tensor, Tensor] = {}
    for view, source in reversed(viewed.items()):
        owners[view] = owners.get(source, source)
    return [owners.get(tensor, tensor) for tensor in tensors]


def bind_arguments(
    graph: Graph, emitter: Emitter, on_host: Collection[str]
) -> tuple[list[Port], list[Tensor], dict[str, Array]]:
    """The source's arguments in order, then the constants that the binary does not hold. Unused
    weights are left out, but for those that a check reads `on_host`."""
    ports: list[Port] = []
    inputs: list[Tensor] = []
    weights: dict[str, Array] = {}
    taken = {argument.attrs["argument"].name for argument in graph.arguments}
    constants = [leaf for leaf in emitter.inputs if leaf.op is ops.CONSTANT]
    for leaf in (*graph.arguments, *constants):
        if leaf.op is ops.CONSTANT:
            refuse_wide_constant(leaf)
            name, role, data = f"constant{len(weights)}", Role.PARAMETER, leaf.attrs["value"].array
            while name in taken:
                name += "_"
        else:
            argument = leaf.attrs["argument"]
            name, role, data = argument.name, argument.role, argument.data
        if data is None and leaf.size and leaf not in emitter.inputs:
            emitter.declare_unused(leaf)
        tensor = emitter.inputs.get(leaf)
        if tensor is None and data is not None and role is not Role.STATE and name not in on_host:
            continue
        ports.append(_whole_port(leaf, name, role.value))
        if data is not None:
            ports[-1].stored, weights[name] = True, data
            _refuse_wide_weight(ports[-1], data)
        if tensor is not None:
            ports[-1].slot = len(inputs)
            inputs.append(tensor)
    return ports, inputs, weights


def _refuse_wide_weight(port: Port, data: Array) -> None:
    if port.name == "__metadata__":
        raise CompileError("a weight cannot be named __metadata__, which safetensors reserves")
    wide = port.dtype.bits == 64 and data.size
    if wide and not I32.lowest <= int(data.min()) <= int(data.max()) <= I32.highest:
        raise CompileError(
            f"weight {port.name} does not fit the 32 bits in which the device holds 64-bit integers"
        )
