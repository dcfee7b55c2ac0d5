"""Reading and writing at computed positions.

The frameworks disagree on an index that is out of range: JAX wraps it and then clamps or drops it,
ONNX wraps it, and Torch may refuse it. So each op has a case on indices as they come, where that
shows, and cases that clip them first, where the four mean the same.
"""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional as F

from ttweave.conformance.case import Case, Function, Lacks, integers, reals, weights
from ttweave.conformance.cases.common import INTS, X
from ttweave.conformance.forge_writer import op

_TABLE, _TOKENS = weights(50, 32), integers(2, 7, low=0, high=49)
_ROWS, _PLACES = integers(3, low=0, high=5), integers(2, 6, 9, low=0, high=39)
_ONE_PLACE, _ONE_EACH = integers(1, low=0, high=5), integers(2, 6, 1, low=0, high=39)
_FIXED = [4, 0, 3, 3]
_NO_GATHER, _NO_SCATTER = (
    Lacks("a gather of single elements"),
    Lacks("a scatter of single elements"),
)
_NO_COMBINER = Lacks("a scatter that combines")


def _clipped(case: Case) -> Case:
    """The case whose second input, the index, is clipped into its range first."""
    last = int(case.inputs[1].high)

    def wrapped(form: Function | Lacks, clip: Function) -> Function | Lacks:
        if isinstance(form, Lacks):
            return form
        return lambda x, index, *rest: form(x, clip(index, min=0, max=last), *rest)

    return case._replace(
        name=f"{case.name}_clipped",
        jax=wrapped(case.jax, jnp.clip),
        torch=wrapped(case.torch, torch.clamp),
        forge=wrapped(case.forge, op.Clip),
    )


def _combining(name: str, in_jax: str, in_torch: str) -> Case:
    def in_rows(x: Any, index: Any, updates: Any) -> Any:
        return x.scatter_reduce(
            1, index.long()[None, :, None].expand_as(updates), updates, in_torch
        )

    return Case(
        f"scatter_{name}",
        [X, _ROWS, reals(2, 3, 40)],
        lambda x, index, updates: getattr(x.at[:, index], in_jax)(updates),
        in_rows,
        _NO_COMBINER,
    )


# fmt: off
_EMBEDDING = Case(
    "embedding", [_TABLE, _TOKENS], lambda table, index: table[index],
    lambda table, index: F.embedding(index, table), lambda table, index: op.Embedding(index, table))
_GATHER = Case(
    "gather", [X, _PLACES], partial(jnp.take_along_axis, axis=-1),
    lambda x, index: x.gather(-1, index.long()), _NO_GATHER)
_WRITE_ROW = Case(
    "write_row", [X, _ONE_PLACE, reals(2, 1, 40)], lambda x, index, row: x.at[:, index].set(row),
    lambda x, index, row: x.index_copy(1, index.long(), row), partial(op.IndexCopy, dim=1))

CASES = [
    *(each for case in (_EMBEDDING, _GATHER, _WRITE_ROW) for each in (case, _clipped(case))),
    *map(_clipped, [
        Case("take_middle", [X, _ROWS], partial(jnp.take, axis=1),
             lambda x, index: x.index_select(1, index), partial(op.AdvIndex, dim=1)),
        Case("take_last_int", [INTS, integers(9, low=0, high=39)], lambda x, index: x[..., index],
             lambda x, index: x[..., index.long()], partial(op.AdvIndex, dim=2)),
        Case("gather_middle", [X, integers(2, 3, 40, low=0, high=5)],
             partial(jnp.take_along_axis, axis=1), lambda x, index: x.gather(1, index.long()),
             _NO_GATHER),
        Case("scatter", [X, _ONE_EACH, reals(2, 6, 1)],
             partial(jnp.put_along_axis, axis=-1, inplace=False),
             lambda x, index, updates: x.scatter(-1, index.long(), updates), _NO_SCATTER),
        _combining("sum", "add", "sum"),
        _combining("prod", "multiply", "prod"),
        _combining("max", "max", "amax"),
        _combining("min", "min", "amin"),
    ]),
    Case("take_fixed", [X], lambda x: x[:, np.array(_FIXED)], lambda x: x[:, _FIXED],
         lambda x: op.AdvIndex(x, np.array(_FIXED, np.int32), dim=1)),
    Case("embedding_of_argmax", [_TABLE, reals(7, 50)], lambda table, x: table[x.argmax(-1)],
         lambda table, x: F.embedding(x.argmax(-1), table),
         lambda table, x: op.Embedding(op.Argmax(x, dim=-1, keep_dim=False), table)),
    Case("position_embedding", [reals(2, 7, 32), _TABLE], lambda x, table: x + table[jnp.arange(7)],
         lambda x, table: x + F.embedding(torch.arange(7), table),
         lambda x, table: op.Add(x, op.Embedding(np.arange(7, dtype=np.int32), table))),
]
# fmt: on
