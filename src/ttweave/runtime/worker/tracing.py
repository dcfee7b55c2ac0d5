"""Replays a steady call as a TT-NN trace, which spares the host every dispatch.

A trace reuses the addresses that it was captured with, including those of freed intermediates. So
it reads its inputs from buffers of its own.
"""

from collections.abc import Callable
from typing import Any

import ttnn


def write_entry(device: Any, cache: Any, entry: Any, position: Any) -> None:
    """The kernel takes the heads of each batch row from a core of their own."""
    batch, heads, _, size = cache.shape
    cores = ttnn.num_cores_to_corerangeset(batch, device.compute_with_storage_grid_size(), True)
    height = -(-heads // ttnn.TILE_SIZE) * ttnn.TILE_SIZE
    shard = ttnn.ShardSpec(cores, [height, size], ttnn.ShardOrientation.ROW_MAJOR)
    sharded = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.HEIGHT_SHARDED, ttnn.BufferType.L1, shard)
    rows = ttnn.to_memory_config(ttnn.permute(entry, (0, 2, 1, 3)), sharded)
    positions = ttnn.repeat(ttnn.to_layout(position, ttnn.TILE_LAYOUT), [1, 1, 1, batch])
    positions = ttnn.to_layout(
        positions, ttnn.ROW_MAJOR_LAYOUT, memory_config=ttnn.DRAM_MEMORY_CONFIG
    )
    ttnn.experimental.paged_update_cache(
        cache, rows, update_idxs_tensor=ttnn.reshape(positions, [batch])
    )


def _copied(tensor: Any) -> Any:
    twin = ttnn.empty_like(tensor)
    ttnn.copy(tensor, twin)
    return twin


class Trace:
    """Runs the first call as usual, captures the second, and from then on replays it."""

    def __init__(self, device: Any, forward: Callable[..., Any], varying: list[int]) -> None:
        self.device, self.forward, self.varying = device, forward, set(varying)
        self.trace: Any = None
        self.release()

    def release(self) -> None:
        if self.trace is not None:
            ttnn.release_trace(self.device, self.trace)
        self.warm, self.trace = False, None
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def __call__(self, inputs: list[Any], prepared: list[Any]) -> Any:
        """Puts its own buffers in `inputs`, as the tensors there may not outlast the replay."""
        kept = (slot for slot in range(len(self.inputs)) if slot not in self.varying)
        if any(inputs[slot] is not self.inputs[slot] for slot in kept):
            self.release()
        if not self.warm:
            outputs = self.forward(self.device, inputs, prepared)
            self.warm = True
            return outputs
        if self.trace is None:
            self._capture(inputs, prepared)
        self._refill(inputs)
        ttnn.execute_trace(self.device, self.trace, cq_id=0, blocking=False)
        return self.outputs

    def _refill(self, inputs: list[Any]) -> None:
        """State that was written in place is already there. State that only changed places is in
        another of our buffers, and is saved before any is overwritten."""
        owners = {self.inputs[slot].buffer_address(): slot for slot in self.varying}
        sources = {
            slot: inputs[slot] if owner is None else _copied(inputs[slot])
            for slot in self.varying
            if (owner := owners.get(inputs[slot].buffer_address())) != slot
        }
        for slot, source in sources.items():
            ttnn.copy(source, self.inputs[slot])
        for slot in self.varying:
            inputs[slot] = self.inputs[slot]

    def _capture(self, inputs: list[Any], prepared: list[Any]) -> None:
        """Every program must have been loaded before, those that copy the inputs too."""
        own = [_copied(x) if slot in self.varying else x for slot, x in enumerate(inputs)]
        self.trace = ttnn.begin_trace_capture(self.device, cq_id=0)
        try:
            self.outputs, self.inputs = self.forward(self.device, own, prepared), own
        finally:
            ttnn.end_trace_capture(self.device, self.trace, cq_id=0)
            if self.inputs is not own:
                self.release()
