"""Every op of canonical TTIR, by family. Frontends reach them through `builder`."""

from ttweave.canonical_ir.ops.collectives import (
    ALL_GATHER, ALL_REDUCE, MESH_PARTITION, REDUCE_SCATTER,
)  # fmt: skip
from ttweave.canonical_ir.ops.linear import (
    CONV2D, LINEAR, MATMUL, MAX_POOL2D,
)  # fmt: skip
from ttweave.canonical_ir.ops.movement import (
    BROADCAST, CONCAT, EMBEDDING, GATHER, PAD, PERMUTE, RESHAPE, REVERSE, SCATTER, SLICE,
)  # fmt: skip
from ttweave.canonical_ir.ops.neural import (
    ATTENTION, LAYER_NORM, RMS_NORM, SOFTMAX,
)  # fmt: skip
from ttweave.canonical_ir.ops.pointwise import (
    ABS, ACOS, ADD, ASIN, ASINH, ATAN, ATAN2, BITCAST, BITWISE_AND, BITWISE_NOT, BITWISE_OR,
    BITWISE_XOR, CBRT, CEIL, COS, DIV, EQ, ERF, ERFC, EXP, EXPM1, FLOOR, GELU, HARDSIGMOID,
    ISFINITE, LE, LOG, LOG1P, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR, LOGICAL_XOR, LT, MAXIMUM,
    MINIMUM, MULTIPLY, NE, NEG, POW, RECIPROCAL, RELU, RELU6, REMAINDER, RSQRT, SHIFT_LEFT,
    SHIFT_RIGHT, SHIFT_RIGHT_SIGNED, SIGMOID, SIGN, SILU, SIN, SQRT, SUBTRACT, TAN, TANH, TYPECAST,
    WHERE,
)  # fmt: skip
from ttweave.canonical_ir.ops.reduction import (
    ALL, ANY, ARGMAX, CUMMAX, CUMMIN, CUMPROD, CUMSUM, MAX, MEAN, MIN, PROD, SEARCHSORTED, SORT,
    SUM,
)  # fmt: skip
from ttweave.canonical_ir.ops.structure import (
    ARGUMENT, ASSERT, CONSTANT, DEALLOC, OUTPUT, PRINT, RESULT, UPDATE,
)  # fmt: skip
