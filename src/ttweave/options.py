"""The options of a compile. The API's keywords are the CLI's long options."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from ttweave.canonical_ir.types import DTYPES, DType, Shape, dtype_of
from ttweave.errors import CompileError

_DTYPE_NAMES = {
    **DTYPES,
    **{dtype.numpy_name: dtype for dtype in DTYPES.values()},
    **{name.replace("ui", "u"): dtype for name, dtype in DTYPES.items()},
}


class InputSpec(NamedTuple):
    """What `--input` says of one input. Without a `dtype`, the model's own holds."""

    shape: Shape
    dtype: DType | None


@dataclass(frozen=True)
class Options:
    """`dim` has the dimensions of one size, and `sizes` those of several, in rising order."""

    opt_level: int = 2
    precision: str = "source"
    arch: str | None = None
    system_desc: Path | None = None
    mesh: tuple[int, int] | None = None
    schema: Path | None = None
    schema_hash: str | None = None
    dim: Mapping[str, int] = field(default_factory=dict)
    pad: Mapping[str, float] = field(default_factory=dict)
    input: Mapping[str, InputSpec] = field(default_factory=dict)
    weights: Path | None = None
    embed_trace: bool = False
    dump_ir: Path | None = None
    progress: Callable[[str], None] = lambda _stage: None
    _: KW_ONLY  # the rest are no keywords of `compile`
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    linked: bool = False
    """The program will share a binary with others."""
    state: frozenset[str] = frozenset()
    """The buffers that the model only reads, but that another entry point writes."""
    donated: frozenset[int] = frozenset()
    """The positions of the arguments whose place the next call gives to a result of this one."""

    @property
    def narrows(self) -> bool:
        """Whether activations are to be bfloat16."""
        return self.precision in ("bf16", "bfp8")

    def for_each_call(self, caller: str) -> Options:
        """Refuses what means nothing where the sizes are those of each call."""
        if self.sizes or self.pad:
            raise CompileError(
                f"{caller} compiles for the sizes that it meets; for lists of sizes and for pad, "
                "use ttweave.compile"
            )
        return self


_CHOICES = {
    "opt_level": (0, 1, 2),
    "precision": ("source", "highest", "tf32", "bf16", "bfp8"),
    "arch": ("blackhole", "wormhole"),
    "embed_trace": (False, True),
}


def parse_options(**given: Any) -> Options:
    """Checks and converts the keywords of `compile`. None stands for the default."""
    known = [option.name for option in fields(Options) if not option.kw_only]
    for name in given.keys() - known:
        raise CompileError(f"unknown option {name!r}; the options are {', '.join(known)}")
    given = {name: value for name, value in given.items() if value is not None}
    for name, choices in _CHOICES.items():
        if name in given and given[name] not in choices:
            raise CompileError(f"{name} must be one of {list(choices)}, got {given[name]!r}")
    if "arch" in given and "system_desc" in given:
        raise CompileError("give arch or system_desc, not both: a descriptor names its own chip")
    for name in given.keys() & {"system_desc", "schema", "weights", "dump_ir"}:
        given[name] = Path(given[name])
    if "schema_hash" in given:
        given["schema_hash"] = str(given["schema_hash"]).strip().lower()
        if "schema" not in given or not re.fullmatch("[0-9a-f]{64}", given["schema_hash"]):
            raise CompileError("schema_hash must be 64 hexadecimal digits, and needs schema too")
    sizes = {name: _sizes(name, each) for name, each in _pairs(given.get("dim", ()))}
    given["dim"] = {name: each[0] for name, each in sizes.items() if len(each) == 1}
    given["sizes"] = {name: each for name, each in sizes.items() if len(each) > 1}
    given["pad"] = {name: _fill(name, fill) for name, fill in _pairs(given.get("pad", ()))}
    given["input"] = {name: _input(name, spec) for name, spec in _pairs(given.get("input", ()))}
    if "mesh" in given:
        given["mesh"] = _mesh(given["mesh"])
    return Options(**given)


def _mesh(given: Any) -> tuple[int, int]:
    """Takes "1x2" or (1, 2)."""
    text = "x".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
    if not (found := re.fullmatch(r"([1-9][0-9]?)x([1-9][0-9]?)", text.lower().replace(" ", ""))):
        raise CompileError(f"mesh must be rows and columns of chips, such as 1x2; got {given!r}")
    return int(found[1]), int(found[2])


def _pairs(given: Mapping[str, Any] | Iterable[str]) -> list[tuple[str, Any]]:
    if isinstance(given, Mapping):
        return list(given.items())
    pairs: dict[str, str] = {}
    for text in [given] if isinstance(given, str) else given:
        name, _, value = (part.strip() for part in text.rpartition("="))
        if not name:
            raise CompileError(f"expected NAME=VALUE, got {text!r}")
        if pairs.setdefault(name, value) != value:
            raise CompileError(f"{name} is given twice, as {pairs[name]} and as {value}")
    return list(pairs.items())


def _size(name: str, size: object) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", str(size)):
        raise CompileError(f"dimension {name} must be a whole number, got {size!r}")
    return int(str(size))


def _sizes(name: str, given: object) -> tuple[int, ...]:
    """Takes 8, "1,8,32" or [1, 8, 32]."""
    listed = [part.strip() for part in given.split(",")] if isinstance(given, str) else given
    if not isinstance(listed, Iterable) or getattr(listed, "ndim", 1) == 0:
        return (_size(name, given),)
    if not (sizes := {_size(name, size) for size in listed}):
        raise CompileError(f"dimension {name} needs at least one size")
    return tuple(sorted(sizes))


def _fill(name: str, fill: Any) -> float:
    try:
        return float(fill)
    except TypeError, ValueError, OverflowError:
        raise CompileError(f"the fill for input {name} must be a number, got {fill!r}") from None


def _input(name: str, spec: Any) -> InputSpec:
    """Takes "1x3x224x224:f32", a shape, or anything with a `shape` and a `dtype`."""
    if hasattr(spec, "shape"):
        dtype = spec.dtype
        keep = dtype is None or isinstance(dtype, DType)
        return InputSpec(tuple(spec.shape), dtype if keep else dtype_of(dtype))
    if not isinstance(spec, str):
        return InputSpec(tuple(_size(name, size) for size in spec), None)
    sizes, _, dtype = spec.lower().replace(" ", "").partition(":")
    if not re.fullmatch(r"([0-9]+(x[0-9]+)*)?", sizes) or (dtype and dtype not in _DTYPE_NAMES):
        raise CompileError(
            f"input {name} must look like 1x3x224x224:f32, with a type among "
            f"{', '.join(DTYPES)}; got {spec!r}"
        )
    shape = tuple(_size(name, size) for size in sizes.split("x") if size)
    return InputSpec(shape, _DTYPE_NAMES.get(dtype))
