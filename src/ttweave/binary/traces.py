"""An entry as tt-mlir's runtime replays it, and back.

The entry keeps its calls of cached programs, and hands the rest to one `CaptureOrExecuteTraceOp`.
That names three private programs. The first allocates a lasting slot for each input and result.
The second fills the input slots, runs the body, and then runs it again to record it. The third
replays the record. Weights and caches that are written in place are their own slots. The entry
takes its other inputs on the host, and the runtime copies them to their slots in every call.

Our executors make traces of their own, so a binary is read back as if it had none.
"""

from collections.abc import Callable, Iterable
from typing import Any

from ttweave.binary.instructions import DEVICE, place_config
from ttweave.device_ir.op import Trait
from ttweave.device_ir.program import HOST, UINT32, Program, Spec, Tensor
from ttweave.errors import CompileError

type Table = dict[str, Any]

_REPLAY = "CaptureOrExecuteTraceOp"
_ONCE = ("GetDeviceOp", "LoadCachedOp")
_TRACE_ID = Spec((), UINT32, False, HOST)


def _operation(table: str, **fields: Any) -> Table:
    return {"type": (table, fields), "debug_info": "", "loc_info": ""}


def _require_traceable(entry: Program) -> None:
    for step in entry.work:
        if any(spec.memory == HOST for spec in step.specs):
            raise CompileError(
                f"a trace cannot hold {step.op}, which needs the host in every call; compile "
                "without embed_trace",
                step.location,
            )


def _given(entry: Program) -> list[Tensor]:
    """What the body takes from the entry's inputs and from cached programs."""
    work = entry.work
    made = {tensor for step in work for tensor in step.outputs}
    read = [*(tensor for step in work for tensor in step.inputs), *entry.outputs]
    return [tensor for tensor in dict.fromkeys(read) if tensor not in made]


def _written(entry: Program) -> set[Tensor]:
    written = {step.inputs[0] for step in entry.work if Trait.IN_PLACE in step.op.traits}
    return written.intersection(entry.inputs)


def staged_inputs(entry: Program) -> list[Tensor]:
    """Those that the entry takes on the host once it has a trace."""
    ports = (port for port in entry.arguments if port.kind != "parameter")
    varying = {entry.inputs[port.slot] for port in ports if port.slot is not None} - _written(entry)
    return [tensor for tensor in _given(entry) if tensor in varying] if entry.work else []


class _Tracer:
    """`fields` is the entry's table. The body's tensors keep the numbers that they have there."""

    def __init__(self, entry: Program, fields: Table, reference: Callable[[Tensor], Table]) -> None:
        self.entry, self.fields, self.reference = entry, fields, reference
        written, self.staged = _written(entry), staged_inputs(entry)
        self.on_host = {t: Tensor(t.spec._replace(memory=HOST)) for t in self.staged}
        self.resident = [tensor for tensor in _given(entry) if tensor not in self.on_host]
        self.inputs = [*self.resident, *self.staged]
        self.copied_to = {t: Tensor(t.spec) for t in entry.outputs if t not in written}

    def references(self, tensors: Iterable[Tensor]) -> list[Table]:
        return list(map(self.reference, tensors))

    def program(
        self, prefix: str, inputs: list[Tensor], operations: list[Table], outputs: list[Tensor]
    ) -> Table:
        return self.fields | {
            "name": f"{prefix}trace_{self.entry.name}",
            "inputs": self.references(inputs),
            "outputs": self.references(outputs),
            "operations": [self.fields["operations"][0], *operations],
            "debug_info": self.fields["debug_info"] | {"mlir_stages": ()},
            "private": True,
        }

    def body(self) -> Table:
        work = [each for each in self.fields["operations"] if each["type"][0] not in _ONCE]
        work += [
            _operation("CopyOp", src=self.reference(result), dst=self.reference(slot))
            for result, slot in self.copied_to.items()
        ]
        return self.program("", [*self.inputs, *self.copied_to.values()], work, [])

    def allocation(self) -> Table:
        empties = [
            _operation(
                "EmptyOp",
                device=DEVICE,
                shape=slot.spec.shape,
                dtype=slot.spec.storage,
                layout="Tile" if slot.spec.tiled else "RowMajor",
                memcfg=place_config(slot.spec.memory, slot.spec.shards),
                out=self.reference(slot),
            )
            for slot in (*self.staged, *self.copied_to.values())
        ]
        results = [self.copied_to.get(tensor, tensor) for tensor in self.entry.outputs]
        return self.program("allocate_slots_", self.resident, empties, [*self.inputs, *results])

    def capture(self, body: int) -> Table:
        """The first run loads the kernels, which cannot happen while a trace is recorded."""
        trace = Tensor(_TRACE_ID)
        on_trace = {"device": DEVICE, "trace_id": self.reference(trace)}
        writes = [
            _operation(
                "WriteTensorOp",
                host_tensor=self.reference(given),
                device_tensor=self.reference(slot),
            )
            for slot, given in self.on_host.items()
        ]
        taken = self.references([*self.inputs, *self.copied_to.values()])
        run = _operation(
            "FuncCallOp", program_id=body, inputs=taken, outputs=(), semaphore_inputs=()
        )
        operations = [
            *writes,
            run,
            _operation("BeginTraceCaptureOp", **on_trace),
            run,
            _operation("EndTraceCaptureOp", **on_trace),
            _operation("ExecuteTraceOp", **on_trace),
        ]
        results = [self.copied_to.get(t) or Tensor(t.spec) for t in self.entry.outputs]
        inputs = [*self.on_host.values(), *self.inputs, *results]
        return self.program("run_and_capture_", inputs, operations, [trace])

    def replay(self) -> Table:
        trace = Tensor(_TRACE_ID)
        operation = _operation("ExecuteTraceOp", device=DEVICE, trace_id=self.reference(trace))
        return self.program("execute_", [trace], [operation], [])

    def caller(self, body: int) -> Table:
        replay = _operation(
            _REPLAY,
            device=DEVICE,
            allocate_slots_program_id=body + 1,
            capture_program_id=body + 2,
            execute_program_id=body + 3,
            inputs=self.references(self.on_host.get(t, t) for t in self.inputs),
            outputs=self.fields["outputs"],
            semaphore_inputs=(),
        )
        once = [each for each in self.fields["operations"] if each["type"][0] in _ONCE]
        inputs = self.references(self.on_host.get(t, t) for t in self.entry.inputs)
        return self.fields | {"inputs": inputs, "operations": [*once, replay]}


def with_traces(
    programs: Iterable[Program], tables: list[Table], reference: Callable[[Tensor], Table]
) -> list[Table]:
    """The new programs come last, so that the others keep their places."""
    tables = list(tables)
    for index, program in enumerate(programs):
        if program.is_entry and program.work:
            _require_traceable(program)
            tracer, body = _Tracer(program, tables[index], reference), len(tables)
            tables[index] = tracer.caller(body)
            tables += [tracer.body(), tracer.allocation(), tracer.capture(body), tracer.replay()]
    return tables


def without_traces(tables: list[Table]) -> list[Table]:
    """The inverse of `with_traces`."""
    plain, end = list(tables), len(tables)
    for index, fields in enumerate(tables):
        *once, last = fields["operations"]
        table, replay = last["type"]
        if table == _REPLAY:
            end = min(end, place := replay["allocate_slots_program_id"] - 1)
            body = tables[place]
            pairs = zip(replay["inputs"], body["inputs"], strict=False)
            slots = {given["global_id"]: slot for given, slot in pairs}
            work = [each for each in body["operations"][1:] if each["type"][0] != "CopyOp"]
            inputs = [slots.get(given["global_id"], given) for given in fields["inputs"]]
            plain[index] = fields | {"inputs": inputs, "operations": [*once, *work]}
    return plain[:end]
