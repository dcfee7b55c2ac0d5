"""Reads an FX graph of ATen calls, and the `ExportedProgram` around one."""

import math
from functools import lru_cache
from typing import Any

import torch

from ttweave.errors import Location
from ttweave.frontends.torch.program import (
    Block,
    Input,
    Kind,
    Node,
    Output,
    Program,
    Recorded,
    Ref,
    Size,
    place,
)  # fmt: skip
from ttweave.frontends.torch.signatures import (
    Tree,
    output_names,
    tree_of,
    update_targets,
    with_paths,
)

_expression_text = lru_cache(4096)(str)


def size_text(size: Any) -> Size:
    return size if isinstance(size, int) else _expression_text(size.node.expr)


def record(tensor: Any) -> Recorded:
    shape = [size_text(size) for size in tensor.shape]
    if tensor.layout is not torch.strided:
        return Recorded(tensor.dtype, shape)
    strides = [size_text(stride) for stride in tensor.stride()]
    return Recorded(tensor.dtype, shape, strides, size_text(tensor.storage_offset()))


@lru_cache(4096)
def target_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    module = getattr(target, "__module__", None)
    python = module in ("_operator", "builtins", "math", "torch")
    return f"{'operator' if python else module}.{getattr(target, '__name__', target)}"


def _argument(argument: Any, attributes: dict[str, Any]) -> Any:
    if isinstance(argument, torch.fx.Node):
        return attributes[argument.name] if argument.op == "get_attr" else Ref(argument.name)
    if isinstance(argument, list | tuple):
        return [_argument(item, attributes) for item in argument]
    return str(argument) if isinstance(argument, torch._ops.OpOverload) else argument


def read_block(module: Any) -> Block:
    """A tensor that the module holds becomes the argument of a `constant` node."""
    block, attributes = Block(), dict[str, Any]()
    for node in module.graph.nodes:
        name, meta = node.name, node.meta
        if isinstance(value := meta.get("val"), torch.Tensor):
            block.recorded[name] = record(value)
        if node.op == "placeholder":
            block.inputs.append(name)
        elif node.op == "output":
            outputs = _argument(node.args[0], attributes)
            block.outputs = outputs if isinstance(outputs, list) else [outputs]
        elif node.op == "get_attr":
            held = torch.fx.graph_module._get_attr(module, node.target)
            attributes[name] = read_block(held) if hasattr(held, "graph") else Ref(name)
            if isinstance(held, torch.Tensor):
                block.nodes.append(Node(Location("constant", name), [held], {}, name))
        else:
            path = next(reversed(meta.get("nn_module_stack", {}).values()), ("",))[0]
            where = place(path, name, meta.get("stack_trace") or "")
            args = _argument(node.args, attributes)
            kwargs = {key: _argument(value, attributes) for key, value in node.kwargs.items()}
            block.nodes.append(Node(Location(target_name(node.target), where), args, kwargs, name))
    return block


def _tree(spec: Any) -> Tree | None:
    if spec is None or spec.is_leaf():
        return None
    fields = getattr(spec.context, "_fields", None)
    return tree_of(fields or spec.context, [_tree(c) for c in spec.children()], bool(fields))


def read_exported(exported: Any) -> Program:
    """The program without a new trace: its graph is taken as it stands, in-place ops and all."""
    block, signature = read_block(exported.graph_module), exported.graph_signature
    values = [node.meta.get("val") for node in exported.graph.find_nodes(op="placeholder")]
    held = {**exported.state_dict, **exported.constants}
    inputs = []
    for spec, value in zip(signature.input_specs, values, strict=True):
        if spec.kind.name == "TOKEN":
            inputs.append(Input("", Kind.FIXED))
        elif spec.kind.name != "USER_INPUT":
            is_buffer = spec.kind.name == "BUFFER"
            inputs.append(Input(spec.target, Kind.WEIGHT, held[spec.target], is_buffer=is_buffer))
        else:
            inputs.append(_user_input(spec.arg, value))
    positions = update_targets(inputs)
    parameters = exported.module_call_graph[0].signature.forward_arg_names
    inputs = with_paths(inputs, _tree(exported.call_spec.in_spec), parameters or ())
    names = iter(output_names(_tree(exported.call_spec.out_spec)))
    outputs = []
    for spec in signature.output_specs:
        kind = spec.kind.name
        if kind.endswith("MUTATION"):
            outputs.append(Output(updates=positions[kind.startswith("USER"), spec.target]))
        else:
            outputs.append(Output(next(names, None) if kind == "USER_OUTPUT" else None))
    program = Program(block, inputs, outputs, guards=exported._guards_code, is_live=True)
    for expression, bounds in exported.range_constraints.items():
        low, high = (int(b) if b.is_Integer else math.inf for b in (bounds.lower, bounds.upper))
        program.ranges[str(expression)] = (0 if low == math.inf else low, high)
    program.examples = lambda: torch.utils._pytree.tree_leaves(exported.example_inputs)
    _name_symbols(program, values)
    return program


def _user_input(argument: Any, value: Any) -> Input:
    if isinstance(value, torch.Tensor):
        return Input(argument.name, Kind.TENSOR)
    if isinstance(value, torch.SymInt):
        return Input(argument.name, Kind.SIZE, size_text(value))
    return Input(argument.name, Kind.FIXED, getattr(argument, "value", value))


def _name_symbols(program: Program, values: list[Any]) -> None:
    """Torch keeps the names of `Dim`s only beside the trace, so an archive has lost them."""
    for given, value in zip(program.inputs, values, strict=True):
        if given.kind is Kind.SIZE:
            program.symbols[given.data] = given.name
        for size in value.shape if given.kind is Kind.TENSOR else ():
            if isinstance(size, int):
                continue
            scope = size.node.shape_env
            for symbol in size.node.expr.free_symbols:
                if symbol == size.node.expr and size.node.hint is not None:
                    program.traced[str(symbol)] = size.node.hint
                for source in scope.var_to_sources.get(symbol, ()):
                    name = scope.source_name_to_debug_name.get(source.name, source.name)
                    if name.isidentifier():
                        program.symbols[str(symbol)] = name
