"""Writes small TTIR functions for the tests."""

import re

import numpy as np

import ttweave
from ttweave.canonical_ir.types import dtype_of, tensor_type


def type_of(array):
    array = np.asarray(array)
    return str(tensor_type(array.shape, dtype_of(array.dtype)))


def one_op(name, operands, results, attrs="", *, function="main", destination=""):
    """A function of one op, typed like the arrays. `destination` is an op that makes one."""
    names = [f"%arg{i}" for i in range(len(operands))]
    types, returned = [type_of(x) for x in operands], ", ".join(map(type_of, results))
    arguments = ", ".join(f"{name}: {type}" for name, type in zip(names, types, strict=True))
    values = ", ".join(f"%r{i}" for i in range(len(results)))
    empty = ""
    if destination:
        empty = f"%empty = {destination}() : {returned}"
        names, types = [*names, "%empty"], [*types, returned]
    return f"""func.func @{function}({arguments}) -> ({returned}) {{
  {empty}
  {values} = "ttir.{name}"({", ".join(names)}) <{{{attrs}}}> : ({", ".join(types)}) -> ({returned})
  return {values} : {returned}
}}
"""


def expanded(text):
    """Lets a test write <2x3> for tensor<2x3xf32>, and <2xi32> for tensor<2xi32>."""
    text = re.sub(r"(?<![\w#])<([0-9x]*[0-9])>", r"<\1xf32>", text)
    return re.sub(r"(?<![\w#])<([0-9][0-9x]*x\w+)>", r"tensor<\1>", text)


def compile_text(text, frontend="ttir", **options):
    return ttweave.compile(expanded(text), frontend=frontend, **options)
