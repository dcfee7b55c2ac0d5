"""Runs a `Program` with Torch's own kernels, as the reference for `ttweave verify`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from ttweave.canonical_ir import Graph, Role
from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.frontends.torch import dimensions, operators
from ttweave.frontends.torch.arrays import to_array, to_tensor
from ttweave.frontends.torch.expressions import FUNCTIONS
from ttweave.frontends.torch.importer import has_values
from ttweave.frontends.torch.interpreter import MALFORMED
from ttweave.frontends.torch.program import Block, Kind, Node, Program
from ttweave.frontends.weights import read_weights
from ttweave.options import Options


def run(
    program: Program,
    graph: Graph,
    examples: Sequence[Any],
    options: Options,
    arrays: Sequence[Array],
) -> list[Array]:
    """`graph` is the program as imported: it says which inputs are state, and how they start."""
    known = dict(read_weights(options.weights)) if options.weights else {}
    declared = [value.attrs["argument"] for value in graph.arguments]
    unbound = [
        a.name
        for a in declared
        if a.data is None and not (a.role is Role.PARAMETER and a.name in known)
    ]
    known |= {a.name: a.data for a in declared if a.role is Role.STATE}
    known |= dict(zip(unbound, arrays, strict=True))
    sizes = dimensions.bind(program, examples, options)[1]
    arguments = []
    for (name, kind, data, *_), key in zip(program.inputs, program.block.inputs, strict=True):
        if kind is Kind.SIZE:
            data = dimensions.size_of(data, sizes)
        elif kind is not Kind.FIXED and name in known:
            data = to_tensor(known[name]).to(program.block.recorded[key].dtype)
        elif kind is Kind.WEIGHT and has_values(data):
            data = to_tensor(data) if isinstance(data, np.ndarray) else data.detach()
        arguments.append(data)
    try:
        with torch.no_grad():
            results = run_block(program.block, *arguments)
    except MALFORMED as error:
        raise CompileError(f"Torch cannot run the model on these inputs: {error}") from error
    return [
        np.array(to_array(torch.as_tensor(result)))
        for result, output in zip(results, program.outputs, strict=True)
        if result is not None and output.updates is None
    ]


def run_block(block: Block, *arguments: Any) -> list[Any]:
    return block.run(arguments, _step)


def _step(node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return _call(node.location.op, *args, **kwargs)


def _call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    if operator := operators.find(name):
        return operator.call(operator.overload, operator.bind(args, kwargs))
    match name.rpartition(".")[2], args:
        case "constant", [held]:
            return held.clone()
        case "list", _:
            return list(args)
        case "getitem", [items, position]:
            return items[position]
        case "cond", [predicate, yes, no, operands]:
            return run_block(yes if predicate else no, *operands)
        case "with_effects", [_, inner, *operands]:
            result = _call(inner, *operands, **kwargs)
            return [None, *result] if isinstance(result, list | tuple) else [None, result]
        case function, _ if name.startswith("operator."):
            return FUNCTIONS[function](*args)
        case function, _:
            callables = [partial(run_block, a) if isinstance(a, Block) else a for a in args]
            return getattr(torch.ops.higher_order, function)(*callables, **kwargs)
