"""Chooses our own kernel for a bfloat16 matmul, where it is estimated to be faster than TT-NN's.
It then also does the work of a gate or a residual, each of which would be a program of its own."""

import math
from functools import cache, lru_cache, partial

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir.types import BF16, Shape
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.ops.matmul_blocks import matmul_cycles
from ttweave.device_ir.ops.matmul_time import UNFUSED_ACTIVATION, Product
from ttweave.device_ir.program import BFLOAT16, Spec
from ttweave.device_ir.timing import LAUNCH, STARTUP
from ttweave.kernels.dense import Dense, plan
from ttweave.lowering.legalize.activations import ACTIVATED
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone, both_orders

PRODUCTS = (ops.MATMUL, ops.LINEAR, ACTIVATED[ops.MATMUL], ACTIVATED[ops.LINEAR])
_MOST_ROWS = 32  # tiles; beyond that, TT-NN's blocks fill the grid, and its chains may be sharded
_MARGIN = 0.9  # TT-NN's kernel is tuned on cards, so a small gain in the estimate is not enough


def is_layer(x: Value) -> bool:
    """The pixels of an image have rank 4, and are left to the chains of its convolutions."""
    is_product = x.op in PRODUCTS and x.dtype is BF16 and not x.static
    return is_product and x.operands[1].rank == 2 and x.rank <= 3


@lru_cache(1024)
def is_faster(layer: Dense, chip: Chip) -> bool:
    left = Spec(layer.left, BFLOAT16)
    if left.grid[0] > _MOST_ROWS:
        return False
    weight = Spec((layer.left[-1], layer.columns), layer.weight_storage)
    result = left._replace(shape=(*layer.left[:-1], layer.columns))
    product = Product(left, weight, result, layer.fidelity, layer.has_bias, layer.activation)
    theirs = matmul_cycles(product, chip) * (1 + layer.is_gated)
    saved = 2 * layer.is_gated + layer.has_residual + (layer.activation == UNFUSED_ACTIVATION)
    theirs = theirs + saved * (LAUNCH * chip.hertz + 2 * STARTUP) if saved else theirs * _MARGIN
    return plan(layer, chip).time < theirs


def _held(shape: Shape) -> Shape:
    return (math.prod(shape[:-1]), shape[-1]) if len(shape) < 3 or shape[1] == 1 else shape


def _dense(products: list[Value], residual: list[Value], storage: str, chip: Chip) -> Value | None:
    if not all(is_layer(p) and alone(p) and not p.queued for p in products):
        return None
    if len({product.operands[1].static for product in products}) > 1:  # they may differ in storage
        return None
    (x, *_), activation = products[0].operands, products[0].attrs.get("activation")
    flags = {
        "is_gated": len(products) > 1,
        "has_bias": len(products[0].operands) > 2,
        "has_residual": bool(residual),
    }
    if not is_faster(
        Dense(_held(x.shape), products[0].shape[-1], storage, activation, **flags), chip
    ):
        return None
    weights, biases = ([w for p in products for w in p.operands[n : n + 1]] for n in (1, 2))
    return ttnn.DENSE(x, *weights, *biases, *residual, activation=activation, **flags)


def _gated(node: Value, storage: str, chip: Chip) -> Value | None:
    """activation(x @ a) * (x @ b)"""
    for gate, up in both_orders(node):
        is_pair = gate is not up and gate.type is up.type and gate.operands[:1] == up.operands[:1]
        if is_pair and len(gate.operands) == len(up.operands) and "activation" not in up.attrs:
            return _dense([gate, up], [], storage, chip)
    return None


def _with_residual(node: Value, storage: str, chip: Chip) -> Value | None:
    """x @ w + y"""
    for product, residual in both_orders(node):
        fits = product is not residual and product.type is residual.type
        if fits and (found := _dense([product], [residual], storage, chip)):
            return found
    return None


@cache
def rules(weight_storage: str, chip: Chip) -> Rules:
    """The kernel does not round a matmul's result before it multiplies or adds."""
    found = Rules()
    found.on(ops.MULTIPLY, rounds=True)(partial(_gated, storage=weight_storage, chip=chip))
    found.on(ops.ADD, rounds=True)(partial(_with_residual, storage=weight_storage, chip=chip))
    return found
