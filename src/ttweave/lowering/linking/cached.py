"""Has the entries of a module share the work that runs once.

Equal instructions on equal weights are found by value numbering. Their results are then grouped by
the entries that read them, and each group becomes a program which just those entries call.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from ttweave.device_ir import ops
from ttweave.device_ir.op import Trait
from ttweave.device_ir.program import Instruction, Module, Program, Tensor
from ttweave.lowering.programs import add_deallocations

type _Tensors = dict[_Shared, Tensor]


@dataclass(eq=False)
class _Work:
    """An instruction that one entry or more have. Sorted by `number`, work is in a valid order."""

    number: int
    step: Instruction
    inputs: list[_Shared]


type _Shared = tuple[_Work | Hashable, int]
"""A result of some work by its position, or a weight in one form."""


def regroup_cached(module: Module, origins: Sequence[Module], *, singly: bool = False) -> None:
    """Gives the module's entries new cached programs. `origins` has, for each entry, the module
    with those that it calls now. With `singly`, each result gets a program of its own."""
    found: dict[Hashable, _Work] = {}
    entries = module.entries
    weights, results = zip(
        *(_numbered(entry, origin, found) for entry, origin in zip(entries, origins, strict=True)),
        strict=True,
    )
    readers: dict[_Shared, list[int]] = {}
    for index, own in enumerate(results):
        for result in own:
            readers.setdefault(result, []).append(index)
    groups: dict[Hashable, list[_Shared]] = {}
    for result, indices in readers.items():
        groups.setdefault((*indices, singly and result), []).append(result)
    made = Module(module.system)
    calls: list[list[Instruction]] = [[] for _ in entries]
    for group in groups.values():
        name = f"const_eval.{len(made.programs)}"  # no entry has a dot in its name
        callee, taken = _program(name, group)
        made.add(callee)
        for index in readers[group[0]]:
            given, wanted = [weights[index][w] for w in taken], [results[index][r] for r in group]
            calls[index].append(Instruction(ops.LOAD_CACHED, given, wanted, {"callee_name": name}))
    add_deallocations(made)
    for entry, first in zip(entries, calls, strict=True):
        rest = (step for step in entry.instructions if Trait.CALLS_ONCE not in step.op.traits)
        entry.instructions = [*first, *rest]
    module.programs = {entry.name: entry for entry in entries} | made.programs


def _numbered(
    entry: Program, origin: Module, found: dict[Hashable, _Work]
) -> tuple[_Tensors, _Tensors]:
    """The entry's tensors for the weights that its cached programs take, and for their results.
    Work that one entry has twice stays twice, so that no two of its tensors become one."""
    ports = {entry.inputs[port.slot]: port for port in entry.arguments if port.slot is not None}
    weights: _Tensors = {}
    results: _Tensors = {}
    repeats: Counter[Hashable] = Counter()
    for call, callee in origin.cached_calls(entry):
        shared: dict[Tensor, _Shared] = {}
        for outer, inner in zip(call.inputs, callee.inputs, strict=True):
            shared[inner] = (ports[outer].name, ports[outer].cuts, outer.spec), 0
            weights[shared[inner]] = outer
        for step in callee.work:
            inputs = [shared[tensor] for tensor in step.inputs]
            repeats[key := (step.likeness, *inputs)] += 1
            work = found.setdefault((key, repeats[key]), _Work(len(found), step, inputs))
            shared.update((tensor, (work, i)) for i, tensor in enumerate(step.outputs))
        results.update(zip(map(shared.__getitem__, callee.outputs), call.outputs, strict=True))
    return weights, results


def _needed(results: Iterable[_Shared]) -> list[_Work]:
    needed: set[_Work] = set()
    pending = list(results)
    while pending:
        work, _ = pending.pop()
        if isinstance(work, _Work) and work not in needed:
            needed.add(work)
            pending += work.inputs
    return sorted(needed, key=lambda work: work.number)


def _program(name: str, results: list[_Shared]) -> tuple[Program, list[_Shared]]:
    """The program that computes these results, and the weights that it takes."""
    tensors: _Tensors = {}
    weights, body = [], []
    for work in _needed(results):
        for shared, tensor in zip(work.inputs, work.step.inputs, strict=True):
            if shared not in tensors:
                tensors[shared] = Tensor(tensor.spec, True)
                weights.append(shared)
        outputs = [Tensor(tensor.spec, True) for tensor in work.step.outputs]
        tensors.update(((work, i), tensor) for i, tensor in enumerate(outputs))
        inputs = [tensors[shared] for shared in work.inputs]
        body.append(replace(work.step, inputs=inputs, outputs=outputs))
    inputs, outputs = ([tensors[shared] for shared in side] for side in (weights, results))
    return Program(name, inputs, outputs, body), weights
