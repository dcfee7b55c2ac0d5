"""Gives each weight and each state one name in all programs, and different ones different names."""

from collections.abc import Collection, Container, Hashable, Mapping, Sequence
from typing import NamedTuple

from ttweave.binary.weights import same_bits
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.host_checks import ARGUMENT, NanChecks, Step
from ttweave.device_ir.program import Module
from ttweave.errors import CompileError

_SAMPLES = 64


class Part(NamedTuple):
    """A module of one entry. State is the same in two parts if it has the same value in their
    `identities`. A weight that `may_change` stands for no other, however equal they are now."""

    module: Module
    weights: Mapping[str, Array]
    identities: Mapping[str, Hashable]
    may_change: Container[str]


def pool_weights(parts: Sequence[Part]) -> dict[str, Array]:
    """Renames the parts' ports, and returns the arrays in the order of the pool."""
    state = _state_names(parts)
    equals = _Equals(state_names := set(state.values()))
    arrays: dict[str, Array] = {}
    for part in parts:
        entry, names = part.module.entry, {}
        used = {port.name for port in entry.arguments if not port.stored}
        for port in entry.arguments:
            if port.kind == "state":
                names[port.name] = state[part.identities[port.name]]
            elif port.stored:
                used.add(names.setdefault(port.name, equals.name(part, port.name, used)))
            if port.stored:
                arrays.setdefault(names[port.name], part.weights[port.name])
        for name in set(part.module.compiled_in) - names.keys():  # it became a constant
            names[name] = _unused(name, entry.entry_point, state_names)
        _rename(part.module, names)
    return arrays


def _unused(name: str, entry_point: str, *taken: Container[str]) -> str:
    candidate, attempt = name, 0
    while any(candidate in names for names in taken):
        candidate, attempt = f"{entry_point}/{name}{f'_{attempt}' * bool(attempt)}", attempt + 1
    return candidate


def _state_names(parts: Sequence[Part]) -> dict[Hashable, str]:
    holders: dict[Hashable, list[tuple[Part, str]]] = {}
    for part in parts:
        for port in part.module.entry.arguments:
            if port.kind == "state":
                holders.setdefault(part.identities[port.name], []).append((part, port.name))
    names: dict[Hashable, str] = {}
    taken: set[str] = set()
    for identity, ((first, name), *others) in holders.items():
        for part, own in others:
            _require_alike(first, name, part, own)
        ports = (port for part, _ in others for port in part.module.entry.arguments)
        inputs = {port.name for port in ports if not port.stored and port.kind != "state"}
        names[identity] = _unused(name, first.module.entry.entry_point, taken, inputs)
        taken.add(names[identity])
    return names


def _require_alike(first: Part, name: str, second: Part, other: str) -> None:
    one, two = first.module.entry, second.module.entry
    a, b = (next(p for p in e.arguments if p.name == n) for e, n in ((one, name), (two, other)))
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        raise CompileError(
            f"state {name} is {a.dtype} {list(a.shape)} in {one.label}, but {b.dtype} "
            f"{list(b.shape)} in {two.label}; give it one shape and type in all, or two names"
        )
    if a.stored and b.stored and not same_bits(first.weights[name], second.weights[other]):
        raise CompileError(
            f"state {name} starts with other values in {two.label} than in {one.label}; save both "
            "with the same values, or give it two names"
        )


class _Equals:
    """The weights so far, by a sample of their content. Few are ever read in full: the programs of
    one model view the same memory."""

    def __init__(self, taken: Collection[str]) -> None:
        self.taken = set(taken)
        self.by_sample: dict[Hashable, dict[str, Array]] = {}

    def name(self, part: Part, own: str, used: Container[str]) -> str:
        """That of an equal weight which the program does not use yet, or else a new one."""
        array = part.weights[own]
        sample = array.flat[:: array.size // _SAMPLES + 1].tobytes()
        key = array.shape, array.dtype, sample, own in part.may_change and own
        known = self.by_sample.setdefault(key, {})
        for name in [own, *known] if own in known else known:
            if name not in used and same_bits(known[name], array):
                return name
        name = _unused(own, part.module.entry.entry_point, self.taken, used)
        self.taken.add(name)
        known[name] = array
        return name


def _rename(module: Module, names: Mapping[str, str]) -> None:
    entry = module.entry
    for port in (*entry.arguments, *(port for port in entry.results if port.kind == "state")):
        port.name = names.get(port.name, port.name)
    refused, steps, tested = entry.nan_checks
    entry.nan_checks = NanChecks([names.get(n, n) for n in refused], _renamed(steps, names), tested)
    entry.steps = _renamed(entry.steps, names)
    module.compiled_in = [names.get(name, name) for name in module.compiled_in]


def _renamed(steps: Sequence[Step], names: Mapping[str, str]) -> list[Step]:
    return [
        step._replace(attrs=(names.get(step.attrs[0], step.attrs[0]),))
        if step.function == ARGUMENT
        else step
        for step in steps
    ]
