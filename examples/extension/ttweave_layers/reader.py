"""A frontend for a toy format with one layer a line; `model.layers` shows them all."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ttweave.extend import (
    CompileError,
    Declared,
    Graph,
    Location,
    Options,
    Role,
    Value,
    bind_inputs,
    dtype_of,
    read_text,
    tensor_type,
    tt,
)
from ttweave_layers.snake import snake

F32 = dtype_of("float32")


def read(model: Path, example_inputs: Sequence[Any], options: Options) -> Graph:
    graph, x = Graph(), None
    for number, line in enumerate(read_text(model).splitlines(), 1):
        if not (words := line.split()):
            continue
        graph.location = Location(words[0], f"{model.name}:{number}")
        try:
            match words:
                case ["input", width] if not x:
                    declared = Declared("x", ["batch", int(width)], F32)
                    x = graph.argument("x", *bind_inputs([declared], example_inputs, options))
                case ["linear", name, width] if x:
                    x = linear(x, name, int(width))
                case ["snake", alpha] if x:
                    x = snake(x, float(alpha))
                case _:
                    raise CompileError("expected one input, and then linear or snake layers")
        except (CompileError, ValueError) as error:
            raise CompileError(str(error), graph.location) from None
    if not x:
        raise CompileError(f"{model} has no input line")
    graph.output(x, "y")
    return graph


def linear(x: Value, name: str, width: int) -> Value:
    """A parameter gets its value from `--weights`, by name, or else is an argument of `run`."""
    weight = x.graph.argument(name, tensor_type((x.shape[-1], width), F32), Role.PARAMETER)
    return tt.matmul(x, weight)
