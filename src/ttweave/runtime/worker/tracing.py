"""Replays steady calls as TT-NN traces, which spares the host every dispatch.

A replay writes to the addresses that it was captured with, including those of freed intermediates.
So whatever must outlast a replay has to be older than every trace. State therefore stays in its
buffers, and new values are copied there. Each trace reads its inputs from buffers of its own, which
are filled just before it runs, and its results are used before another trace runs. Anything else
that lasts, such as a new weight or a newly loaded kernel, ends all traces.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import ttnn

from .support import copied


def assign(pairs: list[tuple[Any, Any]]) -> None:
    """Copies each source into its target, unless it is there already. A source that is another
    pair's target is saved before any is overwritten."""
    pairs = [(to, source) for to, source in pairs if to.buffer_address() != source.buffer_address()]
    targets = {target.buffer_address() for target, _ in pairs}
    pairs = [(to, copied(x) if x.buffer_address() in targets else x) for to, x in pairs]
    for target, source in pairs:
        ttnn.copy(source, target)


class _Trace(NamedTuple):
    device: Any
    number: Any
    inputs: list[Any]
    outputs: list[Any]


class Traces:
    """A call runs as usual the first time, which loads its kernels. It is captured the second time,
    and from then on replayed. Calls are told apart by a key, the number of their parameters."""

    def __init__(self) -> None:
        self.warm: set[int] = set()
        self.captured: dict[int, _Trace] = {}
        self.kernels = 0

    def drop(self, key: int) -> None:
        self.warm.discard(key)
        self._release(key)

    def forget(self) -> None:
        """For when a lasting tensor is made. If that happens in each round of calls, capturing
        would be wasted, so calls start over."""
        for key in list(self.warm):
            self.drop(key)

    def _release(self, key: int) -> None:
        if trace := self.captured.pop(key, None):
            ttnn.release_trace(trace.device, trace.number)

    def call(
        self,
        device: Any,
        key: int,
        forward: Callable[..., Any],
        inputs: list[Any],
        prepared: Any,
        varying: list[int],
    ) -> Any:
        if (kernels := device.num_program_cache_entries()) != self.kernels:
            self.kernels = kernels
            for each in self.warm:
                self._release(each)
        if trace := self.captured.get(key):
            for slot in varying:
                ttnn.copy(inputs[slot], trace.inputs[slot])
        else:
            for slot in varying:  # in the first call too, which must load the kernels that copy
                inputs[slot] = copied(inputs[slot])
            if key not in self.warm:
                outputs = forward(device, inputs, prepared)
                self.warm.add(key)
                return outputs
            trace = self.captured[key] = _capture(device, forward, inputs, prepared)
        ttnn.execute_trace(device, trace.number, cq_id=0, blocking=False)
        return trace.outputs


def _capture(device: Any, forward: Callable[..., Any], inputs: list[Any], prepared: Any) -> _Trace:
    number, outputs = ttnn.begin_trace_capture(device, cq_id=0), None
    try:
        outputs = forward(device, inputs.copy(), prepared)
    finally:
        ttnn.end_trace_capture(device, number, cq_id=0)
        if outputs is None:
            ttnn.release_trace(device, number)
    return _Trace(device, number, inputs, outputs)
