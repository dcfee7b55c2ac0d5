"""`torch.compile(model, backend="ttweave", options={"device": "host"})`.

AOTAutograd hands over functional ATen graphs, and itself takes care of writes to inputs, of
results that alias, and of gradients. Each graph is compiled for the sizes of its first call, and
again for others. A graph that needs none of that is recorded instead, which is much quicker.
All these programs hold one copy of each weight, and of what is prepared from it.
"""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
import xxhash
from torch._dynamo.backends.common import aot_autograd

from ttweave.compiler import compile_graph, read_graph
from ttweave.errors import CompileError
from ttweave.frontends.torch.arrays import to_array, to_tensor
from ttweave.frontends.torch.expressions import symbol
from ttweave.frontends.torch.fx import read_block, size_text
from ttweave.frontends.torch.program import Block, Input, Kind, Output, Program
from ttweave.integrations.dynamo_graphs import functional
from ttweave.lowering.linking import regroup_cached
from ttweave.options import Options, parse_options
from ttweave.runtime import Model
from ttweave.runtime.store import Store

_KEPT_PROGRAMS = 16
_WEIGHTS: Store = WeakValueDictionary()
"""Dynamo makes a new graph when a size first changes, so all graphs share their weights."""


def backend(
    module: Any,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    **modes: Any,
) -> Callable[..., Any]:
    """The options are `device`, `frozen` and those of `ttweave.compile`. `frozen` promises that
    parameters never change, which saves hashing them in each call."""
    if modes:
        raise CompileError(f"the ttweave backend takes options={{...}}, not {', '.join(modes)}")
    settings = dict(options or {})
    device, frozen = settings.pop("device", "host"), settings.pop("frozen", False)
    if device not in ("host", "ttnn"):
        raise CompileError(f"device must be 'host' or 'ttnn', got {device!r}")
    target = device, frozen, parse_options(**settings).for_each_call("torch.compile")

    if simple := functional(module, example_inputs):
        compiled = _CompiledGraph(simple.block, [], simple.results, simple.weights, *target)
        return simple.wrapping(compiled)

    def compiler(graph: Any, _examples: Sequence[Any], *, inference: bool = False) -> Any:
        context = torch._guards.TracingContext.try_get()
        weights = context.fw_metadata.static_input_indices if inference and context else ()
        traced = [node.meta.get("val") for node in graph.graph.find_nodes(op="placeholder")]
        results = [getattr(r, "meta", {}).get("val") for r in graph.graph.output_node().args[0]]
        return _CompiledGraph(read_block(graph), traced, results, set(weights), *target)

    autograd = aot_autograd(
        fw_compiler=compiler,
        inference_compiler=partial(compiler, inference=True),
        keep_inference_input_mutations=False,
    )
    return autograd(module, example_inputs)  # type: ignore[no-any-return]


class _CompiledGraph:
    """Parameters and buffers are compiled in as weights, until one is seen to change.
    `traced` and `results` stand for the block's arguments and results, and may have symbolic sizes.
    """

    def __init__(
        self,
        block: Block,
        traced: Sequence[Any],
        results: Sequence[Any],
        weights: set[int],
        device: str,
        frozen: bool,
        options: Options,
    ) -> None:
        self._boxed_call = True  # tells AOTAutograd to pass the arguments as one list
        self.block, self.traced, self.results = block, traced, results
        self.digests: dict[int, Any] = dict.fromkeys(weights)
        self.device, self.frozen, self.options = device, frozen, options
        self.programs: OrderedDict[tuple[Any, ...], Any] = OrderedDict()

    def __call__(self, arguments: list[Any]) -> list[Any]:
        self._watch_weights(arguments)
        key = tuple(map(_key, arguments))
        if key not in self.programs:
            self.programs[key] = self._loaded(arguments)
            if len(self.programs) > _KEPT_PROGRAMS:
                self.programs.popitem(last=False)
        self.programs.move_to_end(key)
        kinds = zip(arguments, self._kinds(arguments), strict=True)
        program = self.programs[key]
        arrays = program.run(*(to_array(a) for a, kind in kinds if kind is Kind.TENSOR))
        results = [None] * len(self.results)  # which stays for a missing gradient or a token
        for port, array in zip(program.outputs, arrays, strict=True):
            results[int(port.name)] = _as_traced(array, self.results[int(port.name)])
        return results

    def _loaded(self, arguments: list[Any]) -> Model:
        """Unlike `compile`, this does not copy the weights, which are watched instead."""
        graph = read_graph(self._program(arguments), (), "torch", self.options)
        executable = compile_graph(graph, self.options)
        regroup_cached(executable.module, [executable.module], singly=True)
        return executable.load(self.device, store=_WEIGHTS)

    def _watch_weights(self, arguments: list[Any]) -> None:
        for position, before in list(self.digests.items()):
            weight = arguments[position]
            if not torch.is_tensor(weight):
                continue
            now = weight.data_ptr(), None if self.frozen else _digest(weight)
            self.digests[position] = now
            if before not in (None, now):
                del self.digests[position]
                self.programs.clear()

    def _kinds(self, arguments: list[Any]) -> list[Kind]:
        return [
            Kind.FIXED if not torch.is_tensor(argument)
            else Kind.WEIGHT if position in self.digests or _is_float(argument)
            else Kind.TENSOR
            for position, argument in enumerate(arguments)
        ]  # fmt: skip

    def _program(self, arguments: list[Any]) -> Program:
        inputs = [
            Input(name, kind, None if kind is Kind.TENSOR else argument)
            for name, kind, argument in zip(
                self.block.inputs, self._kinds(arguments), arguments, strict=True
            )
        ]
        program = Program(self.block, inputs, [Output(str(i)) for i in range(len(self.results))])
        for traced, argument in zip(self.traced, arguments, strict=False):
            for size, actual in zip(_sizes(traced), _sizes(argument), strict=False):
                if name := symbol(size_text(size)):
                    program.sizes[name] = actual
        return program


def _is_float(tensor: Any) -> bool:
    """Dynamo passes a Python float that has changed as such a tensor. The device has no float64,
    so it is compiled in."""
    return tensor.dtype is torch.float64 and not tensor.ndim


def _key(argument: Any) -> Any:
    if not torch.is_tensor(argument):
        return repr(argument)
    return repr(argument.item()) if _is_float(argument) else (argument.shape, argument.stride())


def _sizes(value: Any) -> list[Any]:
    if torch.is_tensor(value):
        return [*value.shape, *value.stride(), value.storage_offset()]
    return [value] if isinstance(value, int | torch.SymInt) else []


def _digest(tensor: Any) -> int:
    return xxhash.xxh3_64_intdigest(
        np.ascontiguousarray(to_array(tensor)).reshape(-1).view(np.uint8).data
    )


def _as_traced(array: Any, traced: Any) -> Any:
    """A result of the kind and in the memory order that the code after the graph expects."""
    if not torch.is_tensor(traced):
        return array.item()
    hint = torch.fx.experimental.symbolic_shapes.optimization_hint
    order = sorted(range(traced.ndim), key=lambda axis: -hint(traced.stride(axis), fallback=1))
    dense = to_tensor(array.transpose(order))
    return (
        dense.permute(np.argsort(order).tolist())
        .detach()
        .to("cpu" if traced.is_meta else traced.device)
    )
