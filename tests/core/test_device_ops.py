"""The records of the device ops, and the schema that is generated from them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ttweave.binary.ttnn_schema import SCHEMA
from ttweave.device_ir.op import DEVICE_OPS, Trait
from ttweave.device_ir.spellings import COMMON


@pytest.mark.parametrize("op", DEVICE_OPS.values(), ids=DEVICE_OPS)
def test_a_record_lacks_no_part(op):
    assert all(map(callable, (op.call, op.evaluate, op.scratch, op.cycles, op.condition)))
    table, inputs, implied, outputs, fixed, params = op.format
    assert table in SCHEMA.unions["OpType"], "run scripts/generate-schema"
    fields = SCHEMA.tables[table] | (SCHEMA.tables[params[0]] if params else {})
    assert {*f"{inputs} {implied} {outputs}".split(), *fixed, *op.attrs} <= fields.keys()
    assert "type" not in fixed or fixed["type"] in SCHEMA.enums[fields["type"].type][1]
    assert bool(op.demands) == bool(inputs)
    assert bool(outputs) != bool(op.traits & (Trait.FREES | Trait.IN_PLACE | Trait.FILLS_EMPTY))
    for spelling in op.attrs.values():
        assert callable(spelling) or spelling.rpartition(":")[2] in COMMON


def test_no_two_ops_are_encoded_alike():
    """A launch in place is told from another by having no result."""
    keys = ((op.format.table, op.format.fixed.get("type"), op.traits) for op in DEVICE_OPS.values())
    assert len({(*key, Trait.IN_PLACE in traits) for *key, traits in keys}) == len(DEVICE_OPS)


def test_the_schema_is_what_the_checkout_gives():
    if not (checkout := os.environ.get("TT_MLIR")):
        pytest.skip("needs a tt-mlir checkout in TT_MLIR")
    script = Path(__file__).parents[2] / "scripts/generate-schema"
    subprocess.run([sys.executable, script, checkout, "--check"], check=True)
