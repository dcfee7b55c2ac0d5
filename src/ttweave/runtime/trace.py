"""Replays a steady call as a TT-NN trace, which spares the host every dispatch.

A trace reuses the addresses that it was captured with, its freed intermediates' included. So it
reads its inputs from buffers of its own, and is dropped as soon as another model uses the device,
since that model's tensors might be put where a replay writes.
"""

import os
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ttweave.device_ir import ops
from ttweave.device_ir.program import HOST, TILE, Module, tiles
from ttweave.errors import CompileError
from ttweave.runtime.calls import CALLS
from ttweave.runtime.device import DeviceExecutor

# `update_cache` takes its position as a number, which a trace would keep for ever.
_CALLS = CALLS | {ops.UPDATE_CACHE: lambda c: f"write_entry({', '.join(c.inputs)})"}


def _refuse_untraceable(module: Module) -> None:
    for name in ("TT_METAL_SLOW_DISPATCH_MODE", "TT_METAL_MOCK_CLUSTER_DESC_PATH"):
        if name in os.environ:
            raise CompileError(
                f"TT-NN cannot capture a trace while {name} is set, as it is on the simulator "
                "for a model loaded without trace, and for those that share its state"
            )
    for step in module.main.instructions:
        on_host = any(tensor.spec.memory == HOST for tensor in (*step.inputs, *step.outputs))
        if on_host and step.op is not ops.LOAD_CACHED:
            raise CompileError(
                f"a trace cannot hold {step.op}, which goes through the host in every call; "
                "load the model without trace",
                step.location,
            )


def _write_entry(ttnn: Any, device: Any, cache: Any, entry: Any, position: Any) -> None:
    """The kernel takes the heads of each batch row from a core of their own."""
    batch, heads, _, size = cache.shape
    cores = ttnn.num_cores_to_corerangeset(batch, device.compute_with_storage_grid_size(), True)
    shard = ttnn.ShardSpec(cores, [tiles(heads) * TILE, size], ttnn.ShardOrientation.ROW_MAJOR)
    sharded = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.HEIGHT_SHARDED, ttnn.BufferType.L1, shard)
    rows = ttnn.to_memory_config(ttnn.permute(entry, (0, 2, 1, 3)), sharded)
    positions = ttnn.repeat(ttnn.to_layout(position, ttnn.TILE_LAYOUT), [1, 1, 1, batch])
    positions = ttnn.to_layout(
        positions, ttnn.ROW_MAJOR_LAYOUT, memory_config=ttnn.DRAM_MEMORY_CONFIG
    )
    ttnn.experimental.paged_update_cache(
        cache, rows, update_idxs_tensor=ttnn.reshape(positions, [batch])
    )


class TracingExecutor(DeviceExecutor):
    """Runs a call as usual, captures it if the next use of the device is the same call, and from
    then on replays it."""

    def __init__(self, module: Module) -> None:
        _refuse_untraceable(module)
        super().__init__(module, calls=_CALLS)
        self.names["write_entry"] = partial(_write_entry, self.ttnn, self.device)
        self.varying = {
            port.slot
            for port in module.arguments
            if port.kind != "parameter" and port.slot is not None
        }
        self.warm = False
        self.trace: Any = None
        self.release: Callable[[], object] = lambda: None
        self.inputs: list[Any] = []
        self.outputs: Sequence[Any] = ()

    def give_way(self) -> None:
        self.release()
        self.warm, self.trace, self.inputs, self.outputs = False, None, [], ()

    def cached(self, inputs: Sequence[Any]) -> Any:
        self.give_way()
        return super().cached(inputs)

    def main(self, inputs: list[Any], prepared: Sequence[Any]) -> Any:
        """Puts its own buffers in `inputs`, as the tensors there may not outlast the replay."""
        self.take_device()
        kept = (slot for slot in range(len(self.inputs)) if slot not in self.varying)
        if any(inputs[slot] is not self.inputs[slot] for slot in kept):
            self.give_way()
        if not self.warm:
            outputs = super().main(inputs, prepared)
            self.warm = True
            return outputs
        if self.trace is None:
            self.capture(inputs, prepared)
        self.refill(inputs)
        self.ttnn.execute_trace(self.device, self.trace, cq_id=0, blocking=False)
        return self.outputs

    def refill(self, inputs: list[Any]) -> None:
        """State that was written in place is already there. State that only changed places is in
        another of our buffers, and is saved before any is overwritten."""
        owners = {self.inputs[slot].buffer_address(): slot for slot in self.varying}
        sources = {
            slot: inputs[slot] if owner is None else self.copied(inputs[slot])
            for slot in self.varying
            if (owner := owners.get(inputs[slot].buffer_address())) != slot
        }
        for slot, source in sources.items():
            self.ttnn.copy(source, self.inputs[slot])
        for slot in self.varying:
            inputs[slot] = self.inputs[slot]

    def capture(self, inputs: list[Any], prepared: Sequence[Any]) -> None:
        """Every program must have been loaded before, those that copy the inputs too."""
        own = [self.copied(x) if slot in self.varying else x for slot, x in enumerate(inputs)]
        trace = self.ttnn.begin_trace_capture(self.device, cq_id=0)
        self.release = weakref.finalize(self, self.ttnn.release_trace, self.device, trace)
        try:
            self.outputs = super().main(own, prepared)
            self.trace, self.inputs = trace, own
        finally:
            self.ttnn.end_trace_capture(self.device, trace, cq_id=0)
            if self.trace is None:
                self.give_way()

    def copied(self, tensor: Any) -> Any:
        twin = self.ttnn.empty_like(tensor)
        self.ttnn.copy(tensor, twin)
        return twin
