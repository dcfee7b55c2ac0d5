"""A device program of our own: its kernels' source, its circular buffers and its cores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import xxhash

from ttweave.device_ir.program import DRAM, Cores, Spec
from ttweave.device_ir.region import Region
from ttweave.device_ir.timing import Cycles

READER, WRITER, COMPUTE = "Reader", "Writer", "Compute"
MOST_BUFFERS = 64


class Kernel(NamedTuple):
    """TT-NN builds it once for each source and set of buffer types, so sizes go in `arguments`.
    These are the same on each core. A data mover gets the `tensor_arguments` before them."""

    role: str
    source: str
    arguments: tuple[int, ...]


class Buffer(NamedTuple):
    """A circular buffer on each core. Its number is its position. A `direct` one is unpacked to the
    vector unit's registers with all its 32 bits, and the matrix unit cannot read it. One that names
    a sharded `tensor` is that tensor's shard, and takes no L1 of its own."""

    storage: str
    page_bytes: int
    pages: int
    direct: bool = False
    tensor: int | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Launch:
    """Semaphores are numbered from 0, and start at 0.

    The compute kernel has 32-bit registers: four tiles, while the packer empties four others, or
    with `all_registers` eight.

    `cycles` is the writer's estimate. It leaves out `dram`, and the bytes that other cores fetch
    from a core's L1, because the tensors are placed later. Those follow from `passes`: how much of
    each input and result crosses the NoC, where 1, the default, is all of it once.
    `multiply_adds` are those of its matrix products, as the source has them.

    The planner may shard the tensors of a launch that has `for_shards`, all alike. Given their
    specs, that function makes the launch which then runs. It is not saved.
    """

    region: Region
    cores: Cores
    kernels: tuple[Kernel, ...]
    buffers: tuple[Buffer, ...]
    semaphores: int = 0
    all_registers: bool = False
    cycles: Cycles | None = None
    passes: tuple[float, ...] = ()
    multiply_adds: int = 0
    for_shards: Callable[[tuple[Spec, ...]], Launch] | None = None

    @cached_property
    def _digest(self) -> str:
        content = self.region, self.cores, self.kernels, self.buffers, self.semaphores
        return xxhash.xxh3_128_hexdigest(repr((*content, self.all_registers)).encode())

    def __repr__(self) -> str:
        return f"<launch {self._digest}>"

    @property
    def l1_bytes(self) -> int:
        return sum(b.page_bytes * b.pages for b in self.buffers if b.tensor is None)


class Address(NamedTuple):
    """An argument that the runtime fills in: where one of the op's tensors starts."""

    tensor: int


def tensor_arguments(specs: Sequence[Spec]) -> list[int | Address]:
    """The count of tensors, and for each its address and whether it is in DRAM."""
    pairs = ((Address(index), int(spec.memory == DRAM)) for index, spec in enumerate(specs))
    return [len(specs), *(item for pair in pairs for item in pair)]


def all_arguments(kernel: Kernel, specs: Sequence[Spec]) -> list[int | Address]:
    return [*(() if kernel.role == COMPUTE else tensor_arguments(specs)), *kernel.arguments]
