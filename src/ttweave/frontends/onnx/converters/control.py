"""Branches, loops and sequences. A program has no control flow, so all of it is unrolled."""

import itertools
from collections.abc import Sequence
from contextlib import nullcontext

from ttweave.canonical_ir import Graph, Value, known
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import BOOL, I64, Array
from ttweave.errors import CompileError
from ttweave.frontends import branches
from ttweave.frontends.onnx.registry import (
    Call,
    Ints,
    Item,
    NotConstantError,
    Subgraph,
    Tensors,
    converts,
    describe,
)
from ttweave.frontends.onnx.tensors import element_type

MAX_STEPS = 10_000
_ENDLESS = 2**31 - 1  # exporters write the largest integer for "no trip count"


def check_steps(count: int) -> None:
    if count > MAX_STEPS:
        raise CompileError(
            f"a loop is unrolled, and may take {MAX_STEPS:,} steps at most; "
            "export one step, and run the loop in the caller"
        )


def _tensor(item: Item) -> Value:
    if not isinstance(item, Value):
        raise CompileError(f"expected a tensor from its graph, got {describe(item)}")
    return item


def _flag(item: Item) -> Value:
    condition = _tensor(item)
    require(condition.dtype.is_bool and condition.size == 1, "expected one boolean", condition.type)
    return tt.reshape(condition, ())


def _decided(flag: Value) -> bool | None:
    return None if (array := known(flag)) is None else bool(array)


def _either(flag: Value, a: Item, b: Item) -> Item:
    if a is b:
        return a
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return [_tensor(_either(flag, *pair)) for pair in zip(a, b, strict=True)]
    if not (isinstance(a, Value) and isinstance(b, Value) and a.type is b.type):
        raise NotConstantError(
            flag,
            f"a result is {describe(a)} or {describe(b)} depending on {{}}, but every shape must "
            "be static; make the condition a constant",
        )
    selected: Value = branches.select(flag, a, b)
    return selected


@converts("If")
def branch(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Item, ...]:
    flag = _flag(condition)
    if (taken := _decided(flag)) is not None:
        return tuple(then_branch() if taken else else_branch())
    return tuple(branches.both_sides(flag, then_branch, else_branch, _either))


@converts("Loop")
def loop(
    trip_count: int | None, condition: Value | None, *initial: Item, call: Call, body: Subgraph
) -> tuple[Item, ...]:
    """Under a condition that depends on the inputs, every iteration runs and the late ones are
    discarded."""
    graph, state = call.graph, list(initial)
    count = trip_count if trip_count is not None and trip_count < _ENDLESS else None
    running = _flag(condition) if condition else graph.constant(True, BOOL)
    scans: list[list[Item]] = [[] for _ in body.output_types[1 + len(state) :]]
    wants_scans = any(map(call.wants, range(len(state), len(call.outputs))))
    steady = False  # whether the body hands its condition on unchanged
    for iteration in itertools.count() if count is None else range(count):
        if (decided := _decided(running)) is False:
            break
        if decided is None and (count is None or wants_scans):
            raise NotConstantError(
                running,
                "how often the loop runs depends on {}; give it a constant trip count and no scan "
                "outputs, or export one step and run the loop in the caller",
            )
        guard = None if decided else running
        runs = count if count and (steady or guard) else 1
        check_steps(max(runs, iteration + 1))
        number = graph.constant(iteration, I64)
        with branches.only_if(guard) if guard else nullcontext():
            again, *results = body(number, running, *state, runs=runs)
        for scan, result in zip(scans, results[len(state) :], strict=True):
            scan.append(result)
        pairs = zip(results[: len(state)], state, strict=True)
        state = [_either(guard, new, old) if guard else new for new, old in pairs]
        # Runtimes obey the body's condition even where the node has none.
        steady, running = again is running, _flag(again) & guard if guard else _flag(again)
    return *state, *_stacked(graph, scans, body, [0] * len(scans))


def _stacked(
    graph: Graph, scans: Sequence[Sequence[Item]], body: Subgraph, axes: Sequence[int]
) -> list[Value]:
    """The scan outputs, which are the body's last. Without iterations they are as declared."""
    results = []
    declared = body.output_types[len(body.output_types) - len(scans) :]
    for steps, axis, type in zip(scans, axes, declared, strict=True):
        if steps:
            results.append(tt.stack(list(map(_tensor, steps)), axis))
        else:
            shape = [size.dim_value for size in type.tensor_type.shape.dim]
            empty = tt.full(graph, [0, *shape], 0, element_type(type.tensor_type.elem_type))
            results.append(tt.moveaxis(empty, 0, axis))
    return results


def element(x: Value, axis: int, index: int) -> Value:
    """`x` at one index of an axis, without that axis."""
    return tt.squeeze(tt.slice_axis(x, axis, index, index + 1), axis)


@converts("Scan", since=9)
def scan(
    *operands: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Item, ...]:
    require(
        0 < num_scan_inputs <= len(operands), "num_scan_inputs is out of range", num_scan_inputs
    )
    state: list[Item] = list(operands[:-num_scan_inputs])
    zeros = (0,) * num_scan_inputs
    axes, backwards = scan_input_axes or zeros, scan_input_directions or zeros
    inputs = list(zip(operands[-num_scan_inputs:], axes, backwards, strict=True))
    lengths = {x.shape[tt.axis_of(axis, x.rank)] for x, axis, _ in inputs}
    require(len(lengths) == 1, "scanned inputs need one length", *sorted(lengths))
    length = lengths.pop()
    check_steps(length)
    scans: list[list[Item]] = [[] for _ in body.output_types[len(state) :]]
    for step in range(length):
        slices = [element(x, axis, length - 1 - step if back else step) for x, axis, back in inputs]
        results = body(*state, *slices, runs=length)
        state = results[: len(state)]
        for steps, result in zip(scans, results[len(state) :], strict=True):
            steps.append(result)
    zeros = (0,) * len(scans)
    directed = zip(scans, scan_output_directions or zeros, strict=True)
    scans = [steps[::-1] if back else steps for steps, back in directed]
    return *state, *_stacked(operands[0].graph, scans, body, scan_output_axes or zeros)


@converts("Scan", since=8)
def batched_scan(
    sequence_lens: Value | None,
    *operands: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = (),
) -> tuple[Item, ...]:
    """In opset 8 every operand has a batch axis in front."""
    require(sequence_lens is None, "sequences must have one length", "sequence_lens")
    check_steps(operands[0].shape[0] * operands[-1].shape[1])
    rows = [
        scan(
            *(element(x, 0, row) for x in operands),
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        for row in range(operands[0].shape[0])
    ]
    return tuple(tt.stack(list(map(_tensor, column)), 0) for column in zip(*rows, strict=True))


@converts("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Tensors:
    return []


@converts("SequenceConstruct")
def sequence_construct(*tensors: Value) -> Tensors:
    return list(tensors)


@converts("SequenceLength")
def sequence_length(sequence: Tensors, *, call: Call) -> Value:
    return call.graph.constant(len(sequence), I64)


@converts("SequenceAt")
def sequence_at(sequence: Tensors, position: int) -> Value:
    return sequence[position]


@converts("SequenceInsert")
def sequence_insert(sequence: Tensors, tensor: Value, position: int | None = None) -> Tensors:
    at = len(sequence) if position is None else position
    require(abs(at) <= len(sequence), "the position is out of range", at, len(sequence))
    return [*sequence[:at], tensor, *sequence[at:]]


@converts("SequenceErase")
def sequence_erase(sequence: Tensors, position: int = -1) -> Tensors:
    rest = list(sequence)
    del rest[position]
    return rest


@converts("SplitToSequence")
def split_to_sequence(
    x: Value, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensors:
    size = x.shape[tt.axis_of(axis, x.rank)]
    if split is not None and split.ndim:
        fits = split.ndim == 1 and split.dtype.kind == "i" and (split >= 0).all()
        require(fits, "split must be a list of sizes", split)
        return tt.split(x, split.tolist(), axis)
    each = 1 if split is None else int(split)
    require(
        each > 0 and size <= each * MAX_STEPS, f"expected at most {MAX_STEPS} parts", size, each
    )
    parts = [tt.slice_axis(x, axis, start, start + each) for start in range(0, size, each)]
    return parts if keepdims or split is not None else [tt.squeeze(part, axis) for part in parts]


@converts("ConcatFromSequence")
def concat_from_sequence(sequence: Tensors, *, axis: int, new_axis: int = 0) -> Value:
    return tt.stack(sequence, axis) if new_axis else tt.concat(sequence, axis)
