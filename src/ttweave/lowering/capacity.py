"""Refuses a module that a chip's DRAM cannot hold."""

from collections.abc import Iterator

from ttweave.device_ir.memory import Footprint, footprint, in_units
from ttweave.device_ir.program import Module
from ttweave.errors import CompileError
from ttweave.options import Options


def require_room(module: Module, options: Options) -> None:
    needed = footprint(module)
    if needed.capacity and needed.total > needed.capacity:
        raise CompileError(
            f"the model needs {in_units(needed.total)} of DRAM, but a {module.chip[0]} chip has "
            f"{in_units(needed.capacity)}: {needed}. You can:\n  "
            + "\n  ".join(_ways_out(needed, module, options))
        )


def _ways_out(needed: Footprint, module: Module, options: Options) -> Iterator[str]:
    """Those that bear on a part which is large enough to matter."""
    excess, weights = needed.total - needed.capacity, needed.weights + needed.prepared
    least = min(excess, needed.total // 4)
    if not options.narrows and weights + needed.activations >= least:
        yield "halve float32 weights and activations with --precision bf16"
    if options.precision != "bfp8" and weights >= least:
        yield "hold the weights of matmuls in 8 bits with --precision bfp8"
    if needed.activations >= least:
        yield "compile for smaller inputs, such as a smaller batch"
    if needed.state >= least:
        yield "make the state smaller, for example with a shorter or a bfloat16 cache"
    if module.entries[1:]:
        yield "put fewer sizes or entry points into one binary"
    if weights >= least:
        yield "shard the weights over more chips, with the source's own sharding and --mesh"
    else:
        yield "split the batch over more chips with --mesh"
    if module.chip[0] != "Blackhole":
        yield "compile for a card with more DRAM, with --arch blackhole"
