"""Reductions and scans."""

from typing import Any

import numpy as np

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import BF16, BOOL, I32, Array, DType, Shape
from ttweave.device_ir.call import plain
from ttweave.device_ir.evaluation import apply, like, nineteen_bits, through_core
from ttweave.device_ir.needs import all_of_l1, with_copies_of_input
from ttweave.device_ir.op import (
    FLOATS,
    NUMBERS,
    Demand,
    DeviceOp,
    Format,
    kernel_like,
    on_last_axis,
)
from ttweave.device_ir.ops import movement_time
from ttweave.device_ir.program import BFLOAT16, INT32

_SUMMABLE = Demand((BFLOAT16, INT32))  # a float32 term would keep only 11 bits


def _reduction(name: str, kernel: Op, demand: Demand, *exact: tuple[Op, DType]) -> DeviceOp:
    return DeviceOp(
        name,
        format=Format("ReductionOp", "in", fixed={"type": name.title()}),
        attrs={"dim_arg": "i32 list", "keep_dim": "bool", "compute_config": "compute"},
        demands=[demand],
        exact=exact,
        call=lambda c: c(
            name, *c.inputs, c["dim_arg"], keepdim=c["keep_dim"], compute_kernel_config=c.compute
        ),
        evaluate=through_core(like(kernel)),
        scratch=with_copies_of_input,
        cycles=movement_time.reducing,
    )


def _max(x: Array, dim_arg: Shape, keep_dim: Any) -> Any:
    """Rounds float32 to 19 bits, and lets the lowest int32 beat other negative numbers."""
    largest = x.max(dim_arg, keepdims=keep_dim)
    if x.dtype.kind == "f":
        return nineteen_bits(largest)
    has_lowest = (x == I32.lowest).any(dim_arg, keepdims=keep_dim)
    return np.where(has_lowest & (largest < 0), I32.lowest, largest)


SUM = _reduction("sum", ttir.SUM, _SUMMABLE, (ttir.SUM, BF16), (ttir.SUM, I32))
MEAN = _reduction("mean", ttir.MEAN, FLOATS, (ttir.MEAN, BF16))
MAX = _reduction("max", kernel_like(ttir.MAX, _max), NUMBERS, (ttir.MAX, BF16), (ttir.ANY, BOOL))
MIN = _reduction("min", ttir.MIN, NUMBERS, (ttir.MIN, BF16), (ttir.ALL, BOOL))
ARGMAX = DeviceOp(
    "argmax",
    format=Format("ReductionArgMaxOp", "in", "memcfg"),
    attrs={"dim": "si32", "keep_dim": "bool"},
    demands=[NUMBERS._replace(tiled=False)],
    condition=on_last_axis("dim"),
    call=lambda c: c("argmax", *c.inputs, c["dim"], keepdim=c["keep_dim"]),
    evaluate=through_core(
        lambda step, x: apply(ttir.ARGMAX, step, x, dim_arg=(step.attrs["dim"],))
    ),
    scratch=all_of_l1,
)
CUMSUM = DeviceOp(
    "cumsum",
    format=Format("CumSumOp", "in", "memcfg"),
    attrs={"dim": "si32"},
    demands=[_SUMMABLE],
    call=plain("cumsum", "dim"),
    evaluate=through_core(like(ttir.CUMSUM)),
    scratch=all_of_l1,
)
