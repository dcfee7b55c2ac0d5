# What the calls need beside `ttnn`. `ttweave --emit python` copies this text into its scripts.

import ctypes
from typing import Any

import numpy as np
import ttnn

NUMPY_TYPES = {ttnn.int32: np.int32, ttnn.uint32: np.uint32, ttnn.uint16: np.uint16}


class Bfloat16:
    """Offers an array's bits through DLPack. As float32, it would lose the signs of its NaNs."""

    TYPE_CODE_AT, BFLOAT = 20, 4  # in DLPack's DLTensor

    def __init__(self, halves: Any) -> None:
        self.bits = halves.view(np.uint16)

    def __dlpack__(self, **_: Any) -> Any:
        capsule = self.bits.__dlpack__()
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint8.from_address(address + self.TYPE_CODE_AT).value = self.BFLOAT
        return capsule


def upload(device: Any, array: Any, shape: Any, dtype: Any, layout: Any, memory: Any) -> Any:
    """An array as a TT-NN tensor. On a mesh, a list gives each chip an array of its own, row by
    row. Without a memory config, the tensor stays on the host."""
    if isinstance(array, list):
        parts = [upload(device, part, shape, dtype, layout, None) for part in array]
        tensor = ttnn.from_host_shards(parts, device.shape)
    else:
        is_bfloat16 = array.dtype.kind == "V"
        held = array.dtype if is_bfloat16 else NUMPY_TYPES.get(dtype, np.float32)
        array = np.asarray(array, held, order="C").reshape(shape)
        # A row-major tensor would share the array's memory, and TT-NN takes none that is read-only.
        if layout == ttnn.ROW_MAJOR_LAYOUT or not array.flags.writeable:
            array = array.copy()
        offered = Bfloat16(array) if is_bfloat16 else array
        tensor = ttnn.Tensor(tensor=offered, data_type=dtype, layout=layout)
    return tensor if memory is None else ttnn.to_device(tensor, device, memory_config=memory)


def download_parts(tensor: Any, chips: int | None = None) -> list[Any]:
    """The array of each chip, or of the first few. bfloat16 comes as float32."""
    parts = [
        part.cpu().to(ttnn.ROW_MAJOR_LAYOUT) for part in ttnn.get_device_tensors(tensor)[:chips]
    ]
    if tensor.dtype == ttnn.bfloat16:
        parts = [ttnn.to_dtype(part, ttnn.float32) for part in parts]
    return [part.to_numpy() for part in parts]


def download(tensor: Any) -> Any:
    return download_parts(tensor, 1)[0]


def copied(tensor: Any) -> Any:
    twin = ttnn.empty_like(tensor)
    ttnn.copy(tensor, twin)
    return twin


def from_bytes(content: Any, dtype: str, count: int = -1, offset: int = 0) -> Any:
    """NumPy has no bfloat16, so that comes as pairs of bytes."""
    return np.frombuffer(content, "V2" if dtype == "bfloat16" else dtype, count, offset)


class Launch:
    """Kernels of our own. Calling it makes their results, and runs them.

    A kernel is (role, source, arguments), where an argument of ~n stands for the address of tensor
    n. A circular buffer is (type, bytes of a page, pages, whether it is unpacked to the registers,
    the number of the tensor whose shard it is or None).
    """

    def __init__(
        self, cores: Any, kernels: Any, buffers: Any, results: Any, semaphores: int, all_tiles: bool
    ) -> None:
        corners = ((ttnn.CoreCoord(*c[:2]), ttnn.CoreCoord(*c[2:])) for c in cores)
        self.cores = cores = ttnn.CoreRangeSet([ttnn.CoreRange(*pair) for pair in corners])
        compute = ttnn.ComputeConfigDescriptor(fp32_dest_acc_en=True, dst_full_sync_en=all_tiles)
        modes = ttnn.UnpackToDestMode.Default, ttnn.UnpackToDestMode.UnpackToDestFp32
        compute.unpack_to_dest_mode = [modes[n < len(buffers) and buffers[n][3]] for n in range(64)]
        configs = {"Reader": ttnn.ReaderConfigDescriptor(), "Writer": ttnn.WriterConfigDescriptor()}
        self.kernels = [(configs.get(role, compute), *rest) for role, *rest in kernels]
        self.buffers = [
            ttnn.CBDescriptor(size * pages, cores, [ttnn.CBFormatDescriptor(index, dtype, size)])
            for index, (dtype, size, pages, *_) in enumerate(buffers)
        ]
        self.shards = [tensor for *_, tensor in buffers]
        self.semaphores = [
            ttnn.SemaphoreDescriptor(id=index, core_ranges=cores, initial_value=0)
            for index in range(semaphores)
        ]
        self.results = results

    def __call__(self, device: Any, *inputs: Any) -> Any:
        results = [ttnn.empty(*result[:3], device, result[3]) for result in self.results]
        tensors = [*inputs, *results]
        kernels = [
            ttnn.KernelDescriptor(
                kernel_source=source,
                source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
                core_ranges=self.cores,
                common_runtime_args=[n if n >= 0 else tensors[~n].buffer_address() for n in given],
                config=config,
            )
            for config, source, given in self.kernels
        ]
        buffers = [
            buffer if n is None else ttnn.cb_descriptor_from_sharded_tensor(index, tensors[n])
            for index, (buffer, n) in enumerate(zip(self.buffers, self.shards, strict=True))
        ]
        ttnn.generic_op(tensors, ttnn.ProgramDescriptor(kernels, self.semaphores, buffers))
        return results[0] if len(results) == 1 else results


def require_chip(device: Any, arch: str, columns: int, rows: int) -> None:
    """A program is planned for one kind of chip, and may use each core of its grid."""
    found, grid = device.arch().name.capitalize(), device.compute_with_storage_grid_size()
    if found != arch or grid.x < columns or grid.y < rows:
        raise ValueError(
            f"the model was compiled for a {arch} with {columns}x{rows} cores, but the device is "
            f"a {found} with {grid.x}x{grid.y}; compile it again with this card's --arch or "
            "--system-desc"
        )
