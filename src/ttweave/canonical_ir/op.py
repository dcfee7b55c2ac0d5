"""What it takes to define an op: name, attributes, type rule, effects and NumPy evaluation."""

import enum
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from ttweave.canonical_ir.types import Array, TensorType
from ttweave.errors import CompileError

if TYPE_CHECKING:
    from ttweave.canonical_ir.graph import Value


class Effect(enum.Flag):
    """What an op does beside computing its result. An op with any effect is never dropped,
    merged or reordered past another one."""

    NONE = 0
    ALLOCATE = enum.auto()
    FREE = enum.auto()
    WRITE = enum.auto()
    PRINT = enum.auto()
    MAY_RAISE = enum.auto()


class Dense:
    """An array as an attribute. Small ones compare by their bits, large ones by identity."""

    __slots__ = ("_key", "array")

    def __init__(self, array: Array) -> None:
        self.array = array
        content = array.tobytes() if array.size <= 1 << 16 else id(array)
        self._key = (array.dtype, array.shape, content)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dense) and self._key == other._key


OPS: dict[str, Op] = {}


class Op:
    """One TTIR operation. Calling it adds a node to its operands' graph.

    `attrs` maps each attribute to its MLIR spelling (see `printer`). So does `optional`, for those
    that tt-mlir lacks and a node may leave out or set to None. `infer(*types, **attrs)` gives the
    result type and raises on anything ill-formed, so it is the verifier too.
    `evaluate(*arrays, **attrs)` gets half floats as float32, unless the op only `moves` data.
    An op with several results returns a tuple from both, and is read through `ops.RESULT`.
    A `collective` evaluates the arrays of a line of chips at once, and gives a result for each.
    """

    def __init__(
        self,
        name: str,
        infer: Callable[..., Any],
        evaluate: Callable[..., Any],
        attrs: Mapping[str, str] | None = None,
        *,
        optional: Mapping[str, str] | None = None,
        effects: Effect = Effect.NONE,
        elementwise: bool = False,
        commutative: bool = False,
        moves: bool = False,
        collective: bool = False,
    ) -> None:
        self.name = name
        self.infer = infer
        self.evaluate = evaluate
        self.attrs = attrs or {}
        self.optional = optional or {}
        self.effects = effects
        self.pure = not effects
        self.elementwise = elementwise
        self.commutative = commutative
        self.moves = moves
        self.collective = collective
        self.attr_values = _attr_reader([*self.attrs], [*self.optional])
        OPS[name] = self

    def __call__(self, *operands: Value, **attrs: Any) -> Value:
        return operands[0].graph.apply(self, operands, attrs)

    def __repr__(self) -> str:
        return f"ttir.{self.name}"

    def compute(self, arrays: Sequence[Any], attrs: Mapping[str, Any], result: Any) -> Any:
        """Evaluates the op, and rounds to its result type (or types)."""
        if not self.moves:
            arrays = [a.astype(np.float32) if _is_half(a.dtype) else a for a in arrays]
        with np.errstate(all="ignore"):
            computed = self.evaluate(*arrays, **attrs)
            if isinstance(result, tuple):
                return tuple(map(_as_type, computed, result, strict=True))
            return _as_type(computed, result)


def _attr_reader(required: list[str], optional: list[str]) -> Callable[[Any], object]:
    """A function from a node's attributes to a key that is equal where they are."""
    read: Callable[[Any], object] = itemgetter(*required) if required else len
    return (lambda attrs: (read(attrs), *map(attrs.get, optional))) if optional else read


def _is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def _as_type(array: Array, result: TensorType) -> Array:
    return np.asarray(array).astype(result.dtype.numpy, copy=False)


def require(condition: object, reason: str, *culprits: object) -> None:
    """The check of a type rule. The culprits are only formatted on failure."""
    if not condition:
        raise CompileError(f"{reason}, got {', '.join(map(str, culprits))}")
