"""Holds the device, the models' functions and their tensors, each under the caller's number."""

import hashlib
import mmap
import traceback
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np
import ttnn

from . import checking, support
from .tracing import Traces, assign

_FILE = "<ttweave program>"


@cache
def _placement(text: str) -> Any:
    return eval(text, {"ttnn": ttnn})


class Server:
    """Each public method but `answer` and `close` is a command."""

    def __init__(self, memory_file: int) -> None:
        self.memory_file, self.memory = memory_file, mmap.mmap(memory_file, 0)
        self.device: Any = None
        self.objects: dict[int, Any] = {}
        self.traces = Traces()

    def answer(self, memory_size: int, commands: list[list[Any]]) -> dict[str, Any]:
        """The last command's result, or the first error and the line of the calls that raised it.
        After an error, only objects are dropped."""
        if memory_size != len(self.memory):
            self.memory = mmap.mmap(self.memory_file, memory_size)
        answer: dict[str, Any] = {}
        for name, *arguments in commands:
            if name == "drop":
                self.drop(*arguments)
            elif "error" not in answer:
                try:
                    answer = {"result": getattr(self, name)(*arguments)}
                except Exception as error:
                    frames = traceback.extract_tb(error.__traceback__)
                    line = next((f.lineno for f in frames if f.filename == _FILE), None)
                    answer = {"error": str(error), "command": name, "line": line}
        return answer

    def close(self) -> None:
        self.traces.forget()
        self.objects.clear()
        if self.device is not None:
            ttnn.close_mesh_device(self.device)

    def open(self, mesh: list[int], fabric: bool, l1_small_size: int) -> None:
        if fabric:
            ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D)
        if mesh == [1, 1]:
            self.device = ttnn.open_device(device_id=0, l1_small_size=l1_small_size)
        else:
            self.device = ttnn.open_mesh_device(ttnn.MeshShape(*mesh), l1_small_size=l1_small_size)

    def require_chip(self, arch: str, columns: int, rows: int) -> None:
        support.require_chip(self.device, arch, columns, rows)

    def define(self, model: int, text: str) -> None:
        names = vars(support) | {"expect": checking.expect}
        exec(compile(text, _FILE, "exec"), names)
        self.objects[model] = names["PROGRAMS"]

    def drop(self, number: int) -> None:
        self.traces.drop(number)
        self.objects.pop(number, None)

    def upload(self, tensor: int, parts: list[Any], placement: str, lasting: bool) -> None:
        if lasting:
            self.traces.forget()
        arrays = [support.from_bytes(self.memory, dtype, count, at) for at, dtype, count in parts]
        array = arrays if len(arrays) > 1 else arrays[0]
        self.objects[tensor] = support.upload(self.device, array, *_placement(placement))

    def blank(self, tensor: int, placement: str) -> None:
        self.objects[tensor] = checking.blank(self.device, *_placement(placement))

    def download(self, tensor: int, parts: list[Any]) -> None:
        """A tensor that is the same on all chips may be held as a single part."""
        arrays = support.download_parts(self.objects[tensor], len(parts))
        for (offset, dtype, count), array in zip(parts, cycle(arrays)):
            if dtype == "bfloat16":  # it came as float32, whose lower halves are zero
                halves = np.frombuffer(self.memory, np.uint16, count, offset)
                np.right_shift(array.reshape(-1).view(np.uint32), 16, out=halves, casting="unsafe")
            else:
                np.frombuffer(self.memory, dtype, count, offset)[:] = array.reshape(-1)

    def hold(self, number: int, tensors: list[int | None]) -> None:
        self.objects[number] = [None if each is None else self.objects[each] for each in tensors]

    def assign(self, pairs: list[list[int]]) -> None:
        assign([(self.objects[target], self.objects[source]) for target, source in pairs])

    def digest(self, number: int) -> str:
        """Equal for tensors that can stand for each other."""
        tensor = self.objects[number]
        form = (
            tensor.shape,
            tensor.padded_shape,
            tensor.dtype,
            tensor.layout,
            tensor.memory_config(),
        )
        digest = hashlib.blake2b(repr(form).encode())
        for part in support.download_parts(tensor):
            digest.update(np.ascontiguousarray(part).data)
        return digest.hexdigest()

    def call(
        self,
        model: int,
        name: str,
        kept: int,
        slots: list[int],
        fresh: int,
        cached: dict[str, int],
        results: list[int],
        varying: list[int] | None,
    ) -> None:
        """A program's inputs are those `kept`, but for the `fresh` ones in `slots`, which the call
        takes over. With `varying`, it is traced, and only those slots change between calls."""
        objects, function = self.objects, self.objects[model][name]
        inputs, given = objects[kept].copy(), objects.pop(fresh)
        for slot in reversed(slots):
            inputs[slot] = given.pop()
        prepared = {callee: objects[number] for callee, number in cached.items()}
        if varying is None:
            self.traces.forget()
            outputs = function(self.device, inputs, prepared)
        else:
            outputs = self.traces.call(self.device, kept, function, inputs, prepared, varying)
        objects.update(zip(results, outputs, strict=True))

    def capture(self, build_kernels: bool, name: str, *arguments: Any) -> list[Any]:
        """Runs another command, and gives TT-NN's record of what it did."""
        return checking.captured(build_kernels, lambda: getattr(self, name)(*arguments))
