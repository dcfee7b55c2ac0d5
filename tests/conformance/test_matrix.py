"""The table of `ttweave conformance`, run once."""

import json
import re
from collections import defaultdict
from pathlib import Path

import pytest
from browser import opened
from click.testing import CliRunner

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.op import OPS
from ttweave.canonical_ir.ops.movement import SCATTER_COMBINERS
from ttweave.cli import main
from ttweave.conformance import run_matrix
from ttweave.conformance.cases import FAMILIES
from ttweave.conformance.cases.disputes import DISPUTES
from ttweave.conformance.op_table import canonical_ops, write_op_table
from ttweave.frontends.stablehlo.converter import CONVERTERS

pytest.importorskip("onnxruntime")

NAMES = [case.name for cases in FAMILIES.values() for case in cases]


@pytest.fixture(scope="module")
def report():
    return run_matrix()


@pytest.mark.parametrize("name", NAMES)
def test_values_are_right_and_the_ttir_is_the_same(report, name):
    (row,) = (row for row in report.rows if row.name == name)
    assert not row.failed, row.remarks
    assert row.same == (name not in DISPUTES), "\n".join(row.forms)


def test_every_canonical_op_is_covered(report):
    """Only StableHLO and TTIR can express a collective, and only TTIR a deallocation."""
    covered = {op for row in report.rows for cell in row.cells.values() for op in cell.ops}
    missing = {op for op in canonical_ops() if op.name not in covered}
    assert missing == {ops.DEALLOC, *(op for op in canonical_ops() if op.collective)}
    assert report.counts["comparable"] >= 250


def test_every_attribute_is_seen_to_vary(report):
    """In cases that agree. A reduction always keeps its axes, and a message is any text."""
    seen = defaultdict(set)
    for row in (row for row in report.rows if row.same and row.comparable):
        for op, text in re.findall(r'"ttir\.(\w+)"\(.*?\)(?: <\{(.*)\}>)?', next(iter(row.forms))):
            written = dict(re.findall(r"(\w+) = (.*?)(?=, \w+ = |$)", text))
            for name, spelling in OPS[op].attrs.items():
                if spelling and name != "keep_dim":
                    seen[op, name].add(written.get(name))  # a default may go unwritten
    assert {key for key, values in seen.items() if len(values) < 2} == set()
    assert len(seen["scatter", "scatter_reduce_type"]) == len(SCATTER_COMBINERS)


def test_the_page_of_supported_ops_is_current(report):
    saved = (Path(__file__).parents[2] / "docs/ops.md").read_text()
    assert saved == write_op_table(report.rows), "run: ttweave conformance --markdown docs/ops.md"


def test_the_page_in_a_browser(report, tmp_path):
    report.save(html=tmp_path / "page.html")
    with opened(tmp_path / "page.html") as page:
        assert page.locator("li").all_inner_texts() == report.summary
        assert page.locator("details:visible").count() == len(NAMES)
        assert not page.locator("#softmax_axis1 pre").is_visible()
        page.locator("#softmax_axis1 summary").click()
        assert '"ttir.softmax"(%arg0) <{dimension = 1' in page.locator("pre:visible").inner_text()
        assert "lacks sorting" in page.locator("#sort .inexpressible").get_attribute("title")
        page.get_by_label("Only cases that differ or fail").check()
        shown = page.locator("details:visible").evaluate_all("rows => rows.map(row => row.id)")
        assert set(shown) == set(DISPUTES)
        page.locator("#sign summary").click()
        assert page.locator("#sign pre:visible").count() == 3


def test_the_command_writes_a_table_and_json(tmp_path):
    result = CliRunner().invoke(main, ["conformance", "?sin", "--json", str(tmp_path / "a.json")])
    assert result.exit_code == 0
    assert ["asin", "ok", "ok", "ok", "n/a"] in [
        line.split() for line in result.stdout.splitlines()
    ]
    (case,) = json.loads((tmp_path / "a.json").read_text())["cases"]
    assert case["same"]
    assert [cell["verdict"] for cell in case["cells"].values()] == [*["right"] * 3, "inexpressible"]


def test_a_wrong_frontend_fails_the_command(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "stablehlo.sine", CONVERTERS["stablehlo.cosine"])
    result = CliRunner().invoke(main, ["conformance", "sin"])
    assert result.exit_code == 1
    assert re.search(r"sin +WRONG +form B +form B +form B", result.stdout)


def test_right_values_from_other_ttir_fail_too(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "stablehlo.negate", (lambda _, x: x - x - x, None))
    report = run_matrix(["neg"])
    assert report.counts["right"] == 4
    assert not report.passes


def test_an_unknown_case_is_refused():
    result = CliRunner().invoke(main, ["conformance", "sine"])
    assert result.exit_code == 1
    assert "no case is named sine" in result.stderr


@pytest.mark.simulator
def test_on_the_simulator():
    report = run_matrix(["add", "linear_bf16", "embedding"], device="ttnn")
    assert report.passes, report
