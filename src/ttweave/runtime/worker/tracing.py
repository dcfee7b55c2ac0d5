"""Replays a steady call as a TT-NN trace, which spares the host every dispatch.

A trace reuses the addresses that it was captured with, including those of freed intermediates. So
it reads its inputs from buffers of its own.
"""

from collections.abc import Callable
from typing import Any

import ttnn


def _copied(tensor: Any) -> Any:
    twin = ttnn.empty_like(tensor)
    ttnn.copy(tensor, twin)
    return twin


class Trace:
    """Runs the first call as usual, captures the second, and from then on replays it. It serves the
    calls whose inputs are those `kept`, but for the slots that are `varying`."""

    def __init__(
        self, device: Any, forward: Callable[..., Any], kept: int, varying: list[int]
    ) -> None:
        self.device, self.forward, self.kept, self.varying = device, forward, kept, set(varying)
        self.trace: Any = None
        self.release()

    def release(self) -> None:
        if self.trace is not None:
            ttnn.release_trace(self.device, self.trace)
        self.warm, self.trace = False, None
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def __call__(self, inputs: list[Any], prepared: Any) -> Any:
        """Puts its own buffers in `inputs`, as the tensors there may not outlast the replay."""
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

    def _capture(self, inputs: list[Any], prepared: Any) -> None:
        """Every program must have been loaded before, those that copy the inputs too."""
        own = [_copied(x) if slot in self.varying else x for slot, x in enumerate(inputs)]
        self.trace = ttnn.begin_trace_capture(self.device, cq_id=0)
        try:
            self.outputs, self.inputs = self.forward(self.device, own, prepared), own
        finally:
            ttnn.end_trace_capture(self.device, self.trace, cq_id=0)
            if self.inputs is not own:
                self.release()
