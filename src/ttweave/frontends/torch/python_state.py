"""Refuses a module that keeps state in Python, which a trace would freeze.

An attribute that `forward` changes need not be state: it may be a cache that is filled once, or a
count that nothing reads. So the module is traced again as its later calls would find it, and is
refused if one of them would compute something else.
"""

import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from ttweave.errors import CompileError

_PLAIN = (bool, int, float, str, type(None))
_TORCHS_OWN = vars(torch.nn.Module()).keys()
_LONGEST = 4096  # a longer container, such as a vocabulary, is not looked into
_FAR_AHEAD = 1 << 20  # steps of a counter, to pass a threshold such as the length of a window
_ABSENT = object()


class _Slot(NamedTuple):
    """An attribute of the object with this `id`."""

    owner: int
    name: str


type _Values = dict[_Slot, Any]


class _Call(NamedTuple):
    """A trace, and the attributes that it changed: as they were, and as they became."""

    exported: Any
    old: _Values
    new: _Values


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested lists, tuples and dicts, with the function applied to all else."""
    if type(value) not in (list, tuple, dict) or len(value) > _LONGEST:
        return function(value)
    if isinstance(value, dict):
        return {key: _mapped(function, item) for key, item in value.items()}
    return type(value)(_mapped(function, item) for item in value)


def _leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, value)
    return found


def _tensors(value: Any) -> list[Any]:
    return [leaf for leaf in _leaves(value) if isinstance(leaf, torch.Tensor)]


def _content(value: Any) -> list[Any]:
    """What is compared: plain values by their spelling, and tensors by their identity."""
    return [
        id(leaf) if isinstance(leaf, torch.Tensor) else repr(leaf)
        for leaf in _leaves(value)
        if isinstance(leaf, (torch.Tensor, *_PLAIN))
    ]


def _may_hold_state(value: Any) -> bool:
    if isinstance(value, torch.nn.Module | SimpleNamespace):
        return True
    package = type(value).__module__.partition(".")[0]
    foreign = package == "torch" or package in sys.stdlib_module_names
    return not (foreign or isinstance(value, type | torch.Tensor)) and hasattr(value, "__dict__")


def _real(leaf: Any) -> Any:
    """A trace leaves tensors without values behind."""
    return torch.zeros(leaf.shape, dtype=leaf.dtype) if isinstance(leaf, torch.Tensor) else leaf


class _Watcher:
    def __init__(self, module: Any, trace: Callable[[], Any]) -> None:
        self.module, self.trace = module, trace
        self.owners: dict[int, tuple[Any, str]] = {}  # each with its path

    def read(self) -> _Values:
        values: _Values = {}
        seen, pending = set(), [(self.module, "self")]
        while pending:
            owner, path = pending.pop()
            if id(owner) in seen:
                continue
            seen.add(id(owner))
            self.owners.setdefault(id(owner), (owner, path))
            is_module = isinstance(owner, torch.nn.Module)
            if is_module:
                pending += [(child, f"{path}.{name}") for name, child in owner.named_children()]
            for name, value in list(vars(owner).items()):
                if not (is_module and name in _TORCHS_OWN):
                    values[_Slot(id(owner), name)] = _mapped(lambda leaf: leaf, value)
                    pending += [(x, f"{path}.{name}") for x in _leaves(value) if _may_hold_state(x)]
        return values

    def write(self, values: _Values) -> None:
        for slot, value in values.items():
            attributes = vars(self.owners[slot.owner][0])
            if value is _ABSENT:
                attributes.pop(slot.name, None)
            else:
                attributes[slot.name] = _mapped(lambda leaf: leaf, value)

    def call(self) -> _Call:
        """It looks from within the trace, since `torch.export` undoes some changes itself."""
        seen: list[_Values] = []

        def look(*_: Any) -> None:
            seen.append(self.read())

        with self.module.register_forward_pre_hook(look), self.module.register_forward_hook(look):
            exported = self.trace()
        before, after = (seen[0], seen[-1]) if seen else ({}, {})
        old = {slot: before.get(slot, _ABSENT) for slot in before | after}
        new = {slot: after.get(slot, _ABSENT) for slot in old}
        changed = [slot for slot in old if _content(old[slot]) != _content(new[slot])]
        return _Call(exported, {s: old[s] for s in changed}, {s: new[s] for s in changed})

    def later_call(self, values: _Values) -> _Call | None:
        """None if the module cannot be traced with these attributes."""
        self.write(values)
        try:
            return self.call()
        except Exception:  # the module's own code runs here
            return None

    def path(self, slot: _Slot) -> str:
        owner, path = self.owners[slot.owner]
        return f"{path}.{slot.name}" if owner is self.module else f"{slot.name} of {path}"


def export_without_state(module: Any, trace: Callable[[], Any]) -> Any:
    """What `trace` exports of the module, if that is right for later calls too."""
    watcher = _Watcher(module, trace)
    first = watcher.call()
    if all(_is_scratch(first, slot) for slot in first.old):
        return first.exported
    left = watcher.read()
    try:
        state = _state(watcher, first)
    finally:
        watcher.write({slot: left.get(slot, _ABSENT) for slot in first.old})
    if not state:
        return first.exported
    watcher.write(first.old)
    names = ", ".join(dict.fromkeys(map(watcher.path, state)))
    raise CompileError(
        f"this {type(module).__name__} keeps state in Python: each call changes {names}, and the "
        "next call depends on it, but a compiled program would keep the first value. Hold it in a "
        "tensor that is registered as a buffer, or pass it as an input"
    )


def _is_scratch(call: _Call, slot: _Slot) -> bool:
    """Whether it is a tensor that is replaced without being read."""
    is_tensor = all(isinstance(values[slot], torch.Tensor) for values in (call.old, call.new))
    return is_tensor and not _reads(call, slot)


def _reads(call: _Call, slot: _Slot) -> bool:
    constants = _tensors(list(call.exported.constants.values()))
    return any(x is y or x.is_set_to(y) for x in _tensors(call.old[slot]) for y in constants)


def _state(watcher: _Watcher, first: _Call) -> list[_Slot]:
    """The attributes through which one call changes what a later one computes."""
    changed = [slot for slot in first.new if not _is_scratch(first, slot)]
    values = {slot: _mapped(_real, first.new[slot]) for slot in changed}
    second = watcher.later_call(values)
    fills_tensors = any(_tensors(value) for value in values.values())
    if not fills_tensors and not _same(first, second):
        return changed
    if second is None:
        return []
    again = [slot for slot in changed if slot in second.new]
    if carried := [slot for slot in again if _reads(second, slot)]:
        return carried
    counters = [slot for slot in again if not _tensors(second.new[slot])]
    for ahead in _later_values(second, counters) if counters else ():
        if not _same(second, watcher.later_call(values | ahead)):
            return counters
    return []


def _later_values(call: _Call, counters: list[_Slot]) -> Iterator[_Values]:
    def far_ahead(leaf: Any) -> Any:
        return leaf + _FAR_AHEAD if type(leaf) in (int, float) else leaf

    yield {slot: call.new[slot] for slot in counters}
    yield {slot: _mapped(far_ahead, call.new[slot]) for slot in counters}


def _same(call: _Call, other: _Call | None) -> bool:
    if other is None:
        return False
    programs = call.exported, other.exported
    texts = {program.graph_module.print_readable(print_output=False) for program in programs}
    ours, theirs = (_tensors(list(program.constants.values())) for program in programs)
    return len(texts) == 1 and all(
        x is y or torch.allclose(x, y, 0, 0, equal_nan=True)
        for x, y in zip(ours, theirs, strict=True)
    )
