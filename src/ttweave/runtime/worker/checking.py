"""What `ttweave check` needs on the mock device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import ttnn

from .support import upload


def blank(device: Any, shape: Any, dtype: Any, layout: Any, memory: Any) -> Any:
    if memory is None:
        return upload(device, np.zeros(shape, np.float32), shape, dtype, layout, None)
    return ttnn.allocate_tensor_on_device(ttnn.Shape(shape), dtype, layout, device, memory)


def _essentials(memory: Any) -> Any:
    return memory and (memory.buffer_type, memory.memory_layout, memory.shard_spec)


def expect(tensor: Any, shape: list[int] | None, *placement: Any, flat: bool = False) -> None:
    """tt-mlir's debug runtime insists that each result is as the binary declares it. With `flat`,
    its rows may be grouped in any way."""
    dtype, layout, memory = placement
    sizes = list(tensor.shape)
    if flat and shape:
        sizes, shape = ([math.prod(each), each[-1]] for each in (sizes, shape))
    place = tensor.memory_config() if ttnn.is_tensor_storage_on_device(tensor) else None
    found = [None if shape is None else sizes, tensor.dtype, tensor.layout, _essentials(place)]
    declared = [shape, dtype, layout, _essentials(memory)]
    if found != declared:
        raise ValueError(f"the result is {found}, but the binary declares {declared}")


def captured(build_kernels: bool, function: Callable[[], object]) -> list[Any]:
    """The kind, parameters and connections of each call, buffer and circular buffer."""
    graph = ttnn._ttnn.graph
    graph.begin_graph_capture(graph.RunMode.NORMAL if build_kernels else graph.RunMode.NO_DISPATCH)
    try:
        function()
    finally:
        nodes = graph.end_graph_capture()
    return [(node["node_type"], node["params"], node["connections"]) for node in nodes]
