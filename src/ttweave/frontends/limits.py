"""The sizes past which a model read from text is refused, before they cost time or memory."""

from ttweave.canonical_ir.types import DType, Shape, TensorType, tensor_type
from ttweave.errors import CompileError

MAX_TEXT_BYTES = 1 << 30
MAX_NESTING = 100
"""How deep calls, branches, loops, brackets and expressions may nest, in every frontend. Readers
recurse on them, so each level may take only a few of Python's 1,000 stack frames."""
MAX_OPERATIONS = 1_000_000
MAX_RANK = 16
MAX_AXIS = (1 << 31) - 1
MAX_ELEMENTS = 1 << 40
MAX_WINDOW = 1 << 12
"""The length of a window, whose decomposition may take an op for each element."""
MAX_TABLE = 1 << 24
"""Elements in a table that is computed while reading, such as an `arange`."""


def within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise CompileError(f"{what} is {count}, which is past the limit of {limit}")


def check_shape(shape: Shape) -> None:
    within(len(shape), MAX_RANK, "a tensor's rank")
    elements = 1
    for size in shape:
        within(size, MAX_AXIS, "the size of an axis")
        elements *= max(size, 1)
    within(elements, MAX_ELEMENTS, "a tensor's element count")


def bounded_type(shape: Shape, dtype: DType) -> TensorType:
    check_shape(shape)
    return tensor_type(shape, dtype)
