"""Finds the tensors in a file from `torch.save`, without Torch and without unpickling.

The pickle's opcodes are followed by a small machine that can build numbers, strings, containers
and tensors. It imports nothing and calls nothing that the file names.
"""

import mmap
import pickletools
import struct
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ttweave.canonical_ir import types
from ttweave.canonical_ir.types import Array, DType
from ttweave.errors import CompileError
from ttweave.frontends.limits import MAX_NESTING, MAX_OPERATIONS, within

_MAX_PICKLE_BYTES = 1 << 26
_ELEMENT_TYPES = {
    "BoolStorage": types.BOOL, "ByteStorage": types.U8, "CharStorage": types.I8,
    "ShortStorage": types.I16, "IntStorage": types.I32, "LongStorage": types.I64,
    "HalfStorage": types.F16, "BFloat16Storage": types.BF16, "FloatStorage": types.F32,
    "DoubleStorage": types.F64, "storage.UntypedStorage": types.U8, "uint16": types.U16,
    "uint32": types.U32, "uint64": types.U64,
}  # fmt: skip
_PUSH_ARGUMENT = {
    "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE",
}  # fmt: skip
_PUSH_NEW: dict[str, Callable[[], object]] = {
    "NONE": lambda: None, "NEWTRUE": lambda: True, "NEWFALSE": lambda: False, "EMPTY_TUPLE": tuple,
    "EMPTY_LIST": list, "EMPTY_DICT": dict,
}  # fmt: skip
_POPPED = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}


class _Storage(NamedTuple):
    data: memoryview
    dtype: DType


@dataclass(frozen=True)
class _Tensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType

    def load(self) -> Array:
        """A view of the file."""
        size = self.dtype.numpy.itemsize
        strides = [stride * size for stride in self.strides]
        reach = sum((n - 1) * stride for n, stride in zip(self.shape, strides, strict=True))
        if all(self.shape) and self.offset * size + reach + size > len(self.storage.data):
            raise ValueError("it reaches past the end of its data")
        data = self.storage.data
        return np.ndarray(self.shape, self.dtype.numpy, data, self.offset * size, strides)


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any, *rest: Any) -> _Tensor:
    """`rest` is requires_grad, hooks, and then a newer element type or flags such as `neg`."""
    dtype = rest[2] if len(rest) > 2 and isinstance(rest[2], DType) else storage.dtype
    numbers = all(type(n) is int and n >= 0 for n in (offset, *shape, *strides))
    flags = [each for each in rest[2:] if isinstance(each, dict) and any(each.values())]
    if not isinstance(storage, _Storage) or not numbers or flags:
        raise ValueError("a tensor is not a plain view of its data")
    return _Tensor(storage, offset, tuple(shape), tuple(strides), dtype)


_BUILDERS: dict[str, Callable[..., object]] = {
    "collections.OrderedDict": lambda: {},
    "torch.Size": lambda sizes: sizes,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
}


def _global(name: str) -> object:
    found = _BUILDERS.get(name) or _ELEMENT_TYPES.get(name.removeprefix("torch."))
    if found is None:
        raise CompileError(
            f"it holds an object of {name}, and loading that would run code; "
            "save tensors alone, as torch.save(model.state_dict(), path) does"
        )
    return found


class _Machine:
    def __init__(self, storage: Callable[[str], memoryview]) -> None:
        self.storage = storage
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}
        self.saw_state_dict = False

    def pop(self, opcode: str) -> list[Any]:
        start = len(self.stack) - _POPPED[opcode] if opcode in _POPPED else self.marks.pop()
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        if opcode in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            self.memo[len(self.memo) if argument is None else argument] = stack[-1]
        elif opcode in _PUSH_ARGUMENT:
            stack.append(argument)
        elif opcode in _PUSH_NEW:
            stack.append(_PUSH_NEW[opcode]())
        elif opcode in ("BINGET", "LONG_BINGET"):
            stack.append(self.memo[argument])
        elif opcode == "MARK":
            self.marks.append(len(stack))
        elif opcode.startswith("TUPLE"):
            stack.append(tuple(self.pop(opcode)))
        elif opcode.startswith("APPEND"):
            items = self.pop(opcode)
            stack[-1].extend(items)
        elif opcode.startswith("SETITEM"):
            items = self.pop(opcode)
            pairs = zip(items[::2], items[1::2], strict=True)
            stack[-1].update((key, item) for key, item in pairs if isinstance(key, str | int))
        elif opcode == "GLOBAL":
            stack.append(_global(argument.replace(" ", ".")))
        elif opcode == "STACK_GLOBAL":
            stack.append(_global(".".join(self.pop("TUPLE2"))))
        elif opcode == "REDUCE":
            builder, arguments = self.pop("TUPLE2")
            stack.append(builder(*arguments))  # only `_global` puts callables on the stack
        elif opcode == "BINPERSID":
            _, dtype, key, *_ = stack.pop()
            if not isinstance(dtype, DType):
                raise ValueError("a storage has no element type")
            stack.append(_Storage(self.storage(key), dtype))
        elif opcode == "BUILD":
            self.saw_state_dict |= "_metadata" in stack.pop()
        elif opcode not in ("PROTO", "FRAME", "STOP"):
            raise CompileError(f"its pickle uses {opcode}, which a file of tensors does not need")


def read_archive(
    archive: zipfile.ZipFile, content: mmap.mmap
) -> tuple[dict[str, Callable[[], Array]], bool]:
    """A loader for each tensor, and whether they are a module's `state_dict()`.

    The keys of nested dictionaries are joined with a slash.
    """
    index = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
    folder = index.removesuffix("data.pkl")

    def stored(member: str) -> memoryview:
        info = archive.getinfo(folder + member)
        if info.compress_type != zipfile.ZIP_STORED:
            raise CompileError("it was compressed after saving; load it and save it again")
        start = info.header_offset + 30
        start += sum(struct.unpack("<HH", content[start - 4 : start]))
        return memoryview(content)[start : start + info.file_size]

    machine = _Machine(lambda key: stored("data/" + key))
    try:
        if folder + "byteorder" in archive.namelist() and bytes(stored("byteorder")) != b"little":
            raise CompileError("it was saved on a big-endian machine")
        within(archive.getinfo(index).file_size, _MAX_PICKLE_BYTES, "its index's size in bytes")
        for opcode, argument, _ in pickletools.genops(archive.read(index)):
            machine.step(opcode.name, argument)
        root = machine.stack.pop()
    except (LookupError, AttributeError, TypeError, struct.error) as error:
        raise CompileError(f"its index of tensors is damaged ({error})") from None
    if not isinstance(root, dict):
        raise CompileError("it holds no dictionary of tensors; save model.state_dict()")
    return _flattened(root), machine.saw_state_dict


def _flattened(root: dict[Any, Any]) -> dict[str, Callable[[], Array]]:
    loaders, pending, seen = {}, [("", root)], 0
    while pending:
        prefix, group = pending.pop()
        seen += len(group)
        within(seen, MAX_OPERATIONS, "the count of its entries")
        within(prefix.count("/"), MAX_NESTING, "the depth of its dictionaries")
        for key, item in group.items():
            if isinstance(item, _Tensor):
                loaders[f"{prefix}{key}"] = item.load
            elif isinstance(item, dict):
                pending.append((f"{prefix}{key}/", item))
    return dict(loaders)
