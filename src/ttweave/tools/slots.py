"""The inputs and outputs that a caller of tt-mlir's runtime sees, and what each one holds."""

from collections.abc import Sequence
from typing import NamedTuple

from ttweave.binary.traces import staged_inputs
from ttweave.device_ir.program import HOST, STORAGES, Module, Port, Program, Spec

_RETURNED = {"output": "result", "state": "next state", "print": "print", "assert": "assertion"}


class Slot(NamedTuple):
    """A row of the table. A `stored` slot is filled from the weights file."""

    slot: str
    tensor: str
    layout: str
    holds: str
    stored: bool = False


HEADS = Slot("slot", "tensor", "layout", "what it holds")


def _holds(port: Port, spec: Spec, *, is_input: bool) -> str:
    """With the source's type, where the slot's is another."""
    word = port.kind if is_input else _RETURNED[port.kind]
    parts = [f"{word} {port.name}"]
    if port.stored:
        parts = [f"{word.replace('parameter', 'weight')} {port.name}, from the weights file"]
    if (port.shape, port.dtype) != (spec.shape, STORAGES[spec.storage].dtype):
        converted = "converted from" if is_input else "to convert to"
        how = "the bits of" if port.bits else "a chip's part of" if port.cuts else converted
        parts.append(f"{how} {'x'.join(map(str, (*port.shape, port.dtype)))}")
    return ", ".join(parts)


def _side(side: str, specs: list[Spec], ports: list[Port]) -> list[Slot]:
    held: list[list[Port]] = [[] for _ in specs]
    for port in ports:
        if port.slot is not None:
            held[port.slot].append(port)
    return [
        Slot(
            f"{side} {index}",
            "x".join(map(str, (*spec.shape, STORAGES[spec.storage].dtype))),
            f"{'tiles' if spec.tiled else 'rows'}, {spec.memory.replace(HOST, 'host')}",
            "; ".join(_holds(port, spec, is_input=side == "in") for port in own),
            any(port.stored for port in own),
        )
        for index, (spec, own) in enumerate(zip(specs, held, strict=True))
    ]


def slots_of(module: Module, entry: Program) -> list[Slot]:
    staged = set(staged_inputs(entry) if module.traced else ())
    inputs = [t.spec._replace(memory=HOST) if t in staged else t.spec for t in entry.inputs]
    outputs = [tensor.spec for tensor in entry.outputs]
    return _side("in", inputs, entry.arguments) + _side("out", outputs, entry.results)


def table(slots: Sequence[Slot], most_weights: int | None = None) -> list[str]:
    """Lines with aligned columns."""
    weights = [slot for slot in slots if slot.stored]
    left_out = set() if most_weights is None else set(weights[most_weights:])
    rows = [HEADS, *(slot for slot in slots if slot not in left_out)]
    widths = [max(map(len, column)) for column in zip(*(row[:3] for row in rows), strict=True)]
    lines = ["  ".join([*map(str.ljust, row[:3], widths, strict=True), row.holds]) for row in rows]
    return lines + [f"and {len(left_out)} more weights, which --slots lists"] * bool(left_out)
