"""Reads a file of named arrays, and binds them to a graph's arguments. No code in it ever runs."""

import json
import mmap
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from tokenize import TokenError

import numpy as np
from safetensors import SafetensorError, safe_open

from ttweave.canonical_ir import Graph, Role, Value
from ttweave.canonical_ir.types import BF16, DTYPES, Array, dtype_of
from ttweave.errors import CompileError
from ttweave.files import read_bytes, reporting
from ttweave.frontends.torch_archive import read_archive
from ttweave.mapped_files import MappedFile

FORGE_GROUPS = ("post_const_eval_parameters", "post_const_eval_constants")
_GROUPS = (*FORGE_GROUPS, "state_dict", "model_state_dict", "model")
_SAFETENSORS_TYPES = {name.upper().replace("UI", "U"): dtype for name, dtype in DTYPES.items()}
_SAFETENSORS_TYPES["BOOL"] = _SAFETENSORS_TYPES.pop("I1")
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, SafetensorError, EOFError, ValueError, NotImplementedError,
    RuntimeError, MemoryError, OverflowError, SyntaxError, TokenError, TypeError,
)  # fmt: skip

type Loaders = dict[str, Callable[[], Array]]


class Weights(Mapping[str, Array]):
    """Arrays by name, each mapped or read when it is first asked for.

    `groups` are the wrappers that held them, such as a checkpoint's "state_dict".
    `is_state_dict` says that the file shows it came from `Module.state_dict()`.
    """

    def __init__(self, path: Path, loaders: Loaders, *, is_state_dict: bool = False) -> None:
        self.path = path
        self.is_state_dict = is_state_dict
        self.groups: set[str] = set()
        self._loaders: Loaders = {}
        for name, loader in loaders.items():
            group, slash, rest = name.partition("/")
            if slash and group in _GROUPS:
                self.groups.add(group)
                name = rest
            self._loaders[name] = cache(loader)

    def __getitem__(self, name: str) -> Array:
        try:
            with reporting("read", self.path):
                return self._loaders[name]()
        except _DAMAGE as error:
            raise CompileError(f"cannot read {name} from {self.path}: {error}") from None

    def __contains__(self, name: object) -> bool:
        return name in self._loaders

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)


def read_weights(path: Path) -> Weights:
    """Reads safetensors, `.npz` or `torch.save`'s archive, whatever the file is called."""
    start = read_bytes(path, 9)
    try:
        with reporting("read", path):
            content = MappedFile.open(path)
            if start[8:] == b"{" and not start.startswith(b"PK\3\4"):
                return Weights(path, _safetensors(path, content))
            if start.startswith(b"PK"):
                return _zipped(path, zipfile.ZipFile(path), content)
    except _DAMAGE as error:
        raise CompileError(f"{path} is damaged or cut short: {error}") from None
    if start.startswith(b"\x80"):
        raise CompileError(
            f"{path} is a bare pickle, as Torch wrote before 1.6; load it and save it again"
        )
    raise CompileError(f"{path} is not a safetensors, .npz or torch.save file")


def _safetensors(path: Path, content: mmap.mmap) -> Loaders:
    with safe_open(path, "np"):  # checks the header; its own reader would copy each array
        start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])

    def load(name: str) -> Array:
        entry = header[name]
        if entry["dtype"] not in _SAFETENSORS_TYPES:
            raise ValueError(f"element type {entry['dtype']} is not supported")
        dtype = _SAFETENSORS_TYPES[entry["dtype"]].numpy
        return np.ndarray(entry["shape"], dtype, content, start + entry["data_offsets"][0])

    return {name: partial(load, name) for name in header if name != "__metadata__"}


def _zipped(path: Path, archive: zipfile.ZipFile, content: mmap.mmap) -> Weights:
    members = archive.namelist()
    if any(member.endswith("/data.pkl") for member in members):
        try:
            loaders, is_state_dict = read_archive(archive, content)
        except CompileError as error:
            raise CompileError(f"cannot read {path}: {error.reason}") from None
        return Weights(path, loaders, is_state_dict=is_state_dict)

    def load(member: str) -> Array:
        with archive.open(member) as file:
            array: Array = np.lib.format.read_array(file, allow_pickle=False)
        if array.dtype == np.dtype("V2"):  # how NumPy saves bfloat16
            return array.view(BF16.numpy)
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    arrays = [member for member in members if member.endswith(".npy")]
    return Weights(path, {member.removesuffix(".npy"): partial(load, member) for member in arrays})


def bind_weights(graph: Graph, weights: Weights) -> None:
    """Gives each argument without data the array of its name. An input becomes a parameter.

    Arguments that the file lacks stay arguments of `run`, and arrays that the graph lacks are
    left out. A file that names no such argument is refused.
    """
    unbound = {a.attrs["argument"].name: a for a in graph.arguments if _lacks_data(a)}
    if not (matched := [name for name in unbound if name in weights]):
        raise CompileError(
            f"no array in {weights.path} is named like an argument that needs a value: "
            f"the file has {_some(weights)}, and the model has {_some(unbound)}"
        )
    for name in matched:
        bind(unbound[name], weights)


def bind(value: Value, weights: Weights) -> None:
    """Gives one argument the array of its name."""
    argument = value.attrs["argument"]
    argument.data = _fitted(weights[argument.name], value, f"{argument.name} in {weights.path}")
    if argument.role is Role.INPUT:
        argument.role = Role.PARAMETER
        _make_static(value)


def _lacks_data(value: Value) -> bool:
    return value.attrs["argument"].data is None


def _some(names: Mapping[str, object]) -> str:
    listed = list(names)
    more = f" and {len(listed) - 4} more" if listed[4:] else ""
    return ", ".join(listed[:4]) + more if listed else "none"


def _fitted(array: Array, value: Value, what: str) -> Array:
    """The array in the argument's own type. Only conversions that change no value are made."""
    if array.shape != value.shape and not array.size == value.size == 1:
        hint = "; transpose it" if array.shape == value.shape[::-1] else ""
        raise CompileError(
            f"{what} has shape {list(array.shape)}, but the model needs {list(value.shape)}{hint}"
        )
    try:
        given, needed = dtype_of(array.dtype), value.dtype
    except CompileError as error:
        raise CompileError(f"{what}: {error.reason}") from None
    if given.is_float or needed.is_float:
        exact = given.is_float and needed.is_float and given.bits < needed.bits
    else:
        exact = given is needed or not array.size
        exact = exact or needed.lowest <= int(array.min()) <= int(array.max()) <= needed.highest
    if given is not needed and not exact:
        raise CompileError(
            f"{what} has element type {given}, but the model needs {needed}; convert it"
        )
    return array.astype(needed.numpy, copy=False).reshape(value.shape)


def _make_static(value: Value) -> None:
    value.static = True
    pending = [value]
    while pending:
        for user in pending.pop().users:
            if user.op.pure and not user.static and all(each.static for each in user.operands):
                user.static = True
                pending.append(user)
