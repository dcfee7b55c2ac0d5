"""Each pass, as TTIR text in and expected lines out.

A file beside this one is named for its pass, and has cases between lines of `// -----`. A case is
compiled up to that pass, with the options on its `// OPTIONS:` line. Each `// CHECK:` text must
then be on a later line than the one before, and each `// CHECK-NOT:` text on no line.
"""

import json
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
from random_graphs import Program
from support import sample

from ttweave.binary.validation import check_module
from ttweave.canonical_ir import print_graph, verify
from ttweave.compiler import compile_graph, read_graph
from ttweave.device_ir.printer import print_module
from ttweave.options import parse_options
from ttweave.passes import PASSES

CASES = {
    f"{path.stem}-{number}": (path.stem, text)
    for path in sorted(Path(__file__).parent.glob("*.mlir"))
    for number, text in enumerate(path.read_text().split("// -----\n"), 1)
}
# These need what TTIR text cannot bring: weights with values, another package, or a faulty pass.
TESTED_ELSEWHERE = {
    "inline-small-weights",
    "drop-unused-weights",
    "extend-first",
    "extend-last",
    "check-legal",
}


def text_after_each_pass(model, *examples, frontend=None, **options):
    """Also verifies the graph, or the module, after each."""
    chosen, texts = parse_options(**options), {}

    def after(done, c):
        if c.module.programs:
            c.module.weights_id = "unsaved"
            check_module(c.module)
            texts[done.name] = print_module(c.module)
        else:
            verify(c.graph)
            texts[done.name] = print_graph(c.graph, locations=False, stand_ins=False)

    compile_graph(read_graph(model, examples, frontend, chosen), chosen, after)
    return texts


@pytest.mark.parametrize(("name", "text"), CASES.values(), ids=CASES)
def test_a_pass_gives_the_expected_lines(name, text):
    said = {"OPTIONS": [], "CHECK": [], "CHECK-NOT": []}
    for word, rest in re.findall(r"^\s*// ([A-Z-]+): (.*)", text, re.M):
        said[word].append(rest)
    options = json.loads(said["OPTIONS"][0]) if said["OPTIONS"] else {}
    after = text_after_each_pass(text, frontend="ttir", **options)[name]
    assert said["CHECK"]
    lines = iter(after.splitlines())
    for expected in said["CHECK"]:
        assert any(expected in line for line in lines), f"no {expected} in\n{after}"
    assert [unwanted for unwanted in said["CHECK-NOT"] if unwanted in after] == []


def test_every_pass_has_a_case():
    assert {name for name, _ in CASES.values()} | TESTED_ELSEWHERE == {p.name for p in PASSES}


@pytest.mark.parametrize("options", [{"opt_level": 0}, {}, {"precision": "bfp8", "mesh": "1x2"}])
def test_networks_are_well_formed_after_each_pass(options):
    tokens = np.zeros((2, 40), np.int32)
    for network, *examples in [
        (networks.encoder(np.float32), tokens, tokens),
        (networks.decoder(jnp.bfloat16), sample((2, 32, 128), jnp.bfloat16)),
        (networks.resnet(jnp.bfloat16), sample((2, 3, 32, 32), jnp.bfloat16)),
    ]:
        assert "check-legal" in text_after_each_pass(network, *examples, **options)


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_are_well_formed_after_each_pass(seed):
    program = Program(seed)
    assert "check-legal" in text_after_each_pass(jax.jit(program).lower(*program.inputs))
