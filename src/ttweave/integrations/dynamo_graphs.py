"""Makes a graph of Dynamo's functional by recording it, where that is all that it needs.

AOTAutograd can do so for any graph, but takes several times as long as Dynamo itself. A graph of
fixed sizes that needs no gradients, and whose tensors do not overlap, can do without.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ttweave.frontends.torch.program import Block
from ttweave.frontends.torch.recording import Recording, memory_of

_CHANGING_MODES = ("torch._C", "torch.amp.autocast_mode", "torch.autograd.grad_mode")


@dataclass
class Functional:
    """`block` gives the `results`, which end with the new values of the `written` arguments.
    `returned` has the place of each of the graph's outputs among the arguments and the results."""

    block: Block
    results: list[Any]
    weights: set[int]
    written: list[int]
    returned: list[int | None]

    def wrapping(self, run: Callable[[list[Any]], list[Any]]) -> Callable[..., list[Any]]:
        """What Dynamo calls in the graph's place, given what runs the block."""
        written, returned = self.written, self.returned

        def call(*arguments: Any) -> list[Any]:
            results = run(list(arguments))
            for position, new in zip(written, results[len(results) - len(written) :], strict=True):
                arguments[position].copy_(new)
            every = [*arguments, *results]
            return [None if place is None else every[place] for place in returned]

        return call


def functional(module: Any, arguments: Sequence[Any]) -> Functional | None:
    """None if the graph is one for AOTAutograd. The arguments are left as they were."""
    if not (_is_plain_graph(module.graph) and _are_plain(arguments)):
        return None
    named = {f"argument_{position}": x for position, x in enumerate(arguments)}
    parameters = [x for x in arguments if isinstance(x, torch.nn.Parameter)]
    recording = Recording(named, {}, read_only=parameters)
    try:
        with recording.running():
            own = [x if isinstance(x, torch.nn.Parameter) else x.clone() for x in arguments]
            outputs = module(*own)
    except Exception:  # AOTAutograd takes more, and reports the rest as it always does
        return None
    places = {id(x): position for position, x in enumerate(own)}
    results = list({id(y): y for y in outputs if y is not None and id(y) not in places}.values())
    places |= {id(y): len(own) + position for position, y in enumerate(results)}
    written = [position for position, x in enumerate(own) if recording.has_written(x)]
    if not all(map(torch.is_tensor, results)) or _overlap(results, [*own, *results]):
        return None
    if _overlap([arguments[position] for position in written], arguments):
        return None
    results += [own[position] for position in written]
    program = recording.program({str(position): y for position, y in enumerate(results)})
    reads_addresses = any("as_strided" in node.location.op for node in program.block.nodes)
    if reads_addresses or len(program.inputs) > len(arguments):
        return None
    nodes = module.graph.find_nodes(op="placeholder")
    weights = {i for i, pair in enumerate(zip(arguments, nodes, strict=True)) if _is_weight(*pair)}
    layouts = [y.to("meta") for y in results]
    returned = [None if y is None else places[id(y)] for y in outputs]
    return Functional(program.block, layouts, weights - {*written}, written, returned)


def _is_plain_graph(graph: Any) -> bool:
    """Its sizes are fixed, and running it has no effect but on tensors."""
    for node in graph.nodes:
        sizes = getattr(node.meta.get("example_value"), "shape", ())
        if any(isinstance(size, torch.SymInt) for size in sizes):
            return False
        is_call = node.op == "call_function" and node.target is not torch._C._log_api_usage_once
        if is_call and (
            isinstance(node.target, torch._ops.HigherOrderOperator)
            or getattr(node.target, "__module__", None) in _CHANGING_MODES
            or "print" in str(node.target)
        ):
            return False
    return not torch.is_autocast_enabled("cpu")


def _are_plain(arguments: Sequence[Any]) -> bool:
    """Each is a dense tensor on the CPU that needs no gradient, and that a clone can stand for."""
    return all(
        type(x) in (torch.Tensor, torch.nn.Parameter)
        and x.is_cpu
        and x.layout is torch.strided
        and not (x.requires_grad and torch.is_grad_enabled())
        and (x.is_contiguous() or x.to("meta").stride() == x.stride())
        for x in arguments
    ) and len(set(map(id, arguments))) == len(arguments)


def _overlap(some: Sequence[Any], every: Sequence[Any]) -> bool:
    """Whether one of `some` shares its memory with another of `every`, which includes them."""
    memories = [memory_of(x) for x in every]
    return any(memories.count(memory_of(x)) > 1 for x in some)


def _is_weight(argument: Any, node: Any) -> bool:
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return isinstance(argument, torch.nn.Parameter) or bool(is_static)
