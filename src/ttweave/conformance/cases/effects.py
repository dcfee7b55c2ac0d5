"""Ops with effects, which only Torch exports."""

from typing import Any

import torch

from ttweave.conformance.case import Case, Function, Lacks
from ttweave.conformance.cases.common import POSITIVE, X


def _checked(x: Any) -> Any:
    torch._assert_async((x > 0).all(), "a logarithm needs positive numbers")
    return x.log()


def _printing(x: Any) -> Any:
    torch.ops.higher_order.print("x is {}", x)
    return x.exp()


def _accumulating(x: Any, total: Any) -> Any:
    return total.add_(x).tanh()


def _in_torch_only(name: str, function: Function, what: str, *inputs: Any) -> Case:
    lacks = Lacks(f"{what} in an exported model")
    return Case(name, inputs, lacks, function, lacks, lacks)


CASES = [
    _in_torch_only("assert", _checked, "assertions", POSITIVE),
    _in_torch_only("print", _printing, "printing", X),
    _in_torch_only("update", _accumulating, "writes to an input", X, X),
]
