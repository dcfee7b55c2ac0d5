"""Whether a decoded module hangs together. The checksum tells damage, but can be forged."""

import math
from collections.abc import Sequence
from typing import Any

from ttweave.canonical_ir.mesh import regions
from ttweave.canonical_ir.types import DTYPES
from ttweave.device_ir.host_checks import ARGUMENT, HOST_FUNCTIONS, arguments_read
from ttweave.device_ir.op import Trait
from ttweave.device_ir.program import Module, Port, Program, Tensor
from ttweave.device_ir.sizes import Dimension

_MAX_RANK = 64  # NumPy's
_MAX_ELEMENTS = 1 << 48


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _are(items: Any, *types: type) -> bool:
    return tuple(map(type, items)) == types


def _check_shape(shape: Any) -> None:
    _require(len(shape) <= _MAX_RANK and all(type(n) is int and n >= 0 for n in shape), "bad shape")
    _require(math.prod(n or 1 for n in shape) <= _MAX_ELEMENTS, "a tensor is too large")


def _check_program(program: Program) -> None:
    defined = set(program.inputs)
    for instruction in program.instructions:
        op, inputs, outputs = instruction.op, instruction.inputs, instruction.outputs
        _require(defined.issuperset(inputs), "a tensor is read before it is made")
        _require(inputs or not op.demands or Trait.CALLS_ONCE in op.traits, "an op has no input")
        _require(outputs or op.traits & (Trait.FREES | Trait.IN_PLACE), "an op has no result")
        defined.update(outputs)
    _require(defined.issuperset(program.outputs), "a result is never made")
    for spec in {tensor.spec for tensor in defined}:
        _check_shape(spec.shape)
        if spec.shards:
            _require(len(spec.shards.shape) == 2 and min(spec.shards.shape) > 0, "bad shards")


def _check_port(port: Port, tensors: list[Tensor], module: Module) -> None:
    _require(_are((port.name, port.stored, port.bits), str, bool, bool), "bad port")
    _require(_are(port.location, str, str), "bad location")
    _require(not port.stored or (module.weights_id and port.kind != "input"), "no such weight")
    _check_shape(port.shape)
    if port.slot is not None:
        _require(type(port.slot) is int and 0 <= port.slot < len(tensors), "no such slot")
        shape = port.shape
        if port.cuts:
            spans = zip(shape, regions(shape, port.cuts, module.mesh)[0], strict=True)
            shape = tuple(len(range(size)[span]) for size, span in spans)
        size = math.prod(tensors[port.slot].spec.shape)
        _require(math.prod(shape) == size, f"{port.name} does not fit its tensor")


def _check_host_checks(program: Program) -> None:
    names = {port.name for port in program.arguments}
    types = {dtype.numpy_name: dtype for dtype in DTYPES.values()}
    refused, nan_steps, tested = program.nan_checks
    for number, step in (*enumerate(program.steps), *enumerate(nan_steps)):
        _require(step.function == ARGUMENT or step.function in HOST_FUNCTIONS, "an unknown step")
        # Asking for the NumPy type is also what makes the name bfloat16 known to NumPy.
        _require(step.dtype in types and types[step.dtype].numpy.itemsize, "bad type")
        _require(all(type(n) is int and 0 <= n < number for n in step.operands), "no such step")
    read = {*refused, *arguments_read([*program.steps, *nan_steps])}
    _require(names.issuperset(read), "a check reads no argument")
    _require(all(type(n) is int and 0 <= n < len(nan_steps) for n in tested), "no such step")
    for *fields, location in program.checks:
        _require(_are(fields, int, int, int, str) and _are(location, str, str), "bad check")
    _require(all(0 <= check.step < len(program.steps) for check in program.checks), "no such step")


def _check_entry(program: Program, module: Module) -> None:
    arguments, results = program.arguments, program.results
    for ports, tensors, kinds in (
        (arguments, program.inputs, ("input", "parameter", "state")),
        (results, program.outputs, ("output", "state", "print", "assert")),
    ):
        for port in ports:
            _require(port.kind in kinds, "a port of unknown kind")
            _check_port(port, tensors, module)
    slots = sorted(port.slot for port in arguments if port.slot is not None)
    _require(slots == list(range(len(program.inputs))), "an input has no argument")
    _require(len({port.name for port in arguments}) == len(arguments), "two arguments of one name")
    state = {port.name for port in arguments if port.kind == "state"}
    _require(state.issuperset(p.name for p in results if p.kind == "state"), "unknown state")
    _check_host_checks(program)


def _check_cached_calls(program: Program, module: Module) -> None:
    """Only an entry makes them, and only on its parameters."""
    steady = {
        program.inputs[p.slot]
        for p in program.arguments
        if p.kind == "parameter" and p.slot is not None
    }
    for call, callee in module.cached_calls(program):
        _require(program.is_entry and not callee.is_entry, "a stray call of a cached program")
        counts = [(len(each.inputs), len(each.outputs)) for each in (call, callee)]
        _require(
            counts[0] == counts[1] and steady.issuperset(call.inputs),
            "a cached program does not fit its call",
        )


def _check_pool(module: Module) -> None:
    found: dict[str, Any] = {}
    for port in (port for program in module.entries for port in program.arguments):
        if port.stored or port.kind == "state":
            own = port.kind, port.shape, port.dtype
            _require(found.setdefault(port.name, own) == own, f"programs differ on {port.name}")


def _check_entry_point(programs: list[Program], dimensions: Sequence[Dimension]) -> None:
    """Its programs take the same inputs, and have the axes that its dimensions name."""
    _require(dimensions or len(programs) == 1, "two programs of one entry point")
    inputs = [{p.name: p for p in program.arguments if not p.stored} for program in programs]
    _require(all(list(each) == list(inputs[0]) for each in inputs), "sizes differ in their inputs")
    for name, sizes, _, _, lowest, fills, obstacle in dimensions:
        _require(_are((name, lowest, obstacle), str, int, str) and lowest > 0, "bad dimension")
        _check_shape([max(sizes)])
        _require(all(type(n) is int for n in sizes) and [*sizes] == sorted(sizes), "bad sizes")
        _require(all(type(fill) is float for fill in fills.values()), "bad fill")
    for program, own in zip(programs, inputs, strict=True):
        _require(type(program.entry_point) is str and type(program.sizes) is dict, "bad entry")
        outputs = [port for port in program.results if port.kind == "output"]
        for each in dimensions:
            axes = [(own[name], axis) for name, axis in each.inputs]
            axes += [(outputs[position], axis) for position, axis in each.outputs]
            _require(all(axis >= 0 and p.shape[axis] in each.sizes for p, axis in axes), "bad axis")


def check_module(module: Module) -> None:
    """Raises `ValueError`. Whether TT-NN would take each call is for the executors to say."""
    _require(module.entries, "no entry")
    for program in module.programs.values():
        _check_program(program)
        if program.is_entry:
            _check_entry(program, module)
        _check_cached_calls(program, module)
    _check_pool(module)
    for name, programs in module.entry_points.items():
        _check_entry_point(programs, module.dimensions.get(name, ()))
    _require(all(_are(note, str, int, str) for note in module.notes), "bad notes")
