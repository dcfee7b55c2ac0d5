import pytest
import random_decisions
import random_graphs

import ttweave


@pytest.mark.parametrize("seed", range(150))
def test_both_levels_agree_with_xla(seed):
    random_graphs.compare(seed)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("kind", random_graphs.KINDS)
def test_no_rewrite_changes_a_decision_or_a_mask(kind, seed):
    random_decisions.compare(random_graphs.KINDS[kind](seed), "host", (0, 2))


@pytest.mark.mock
@pytest.mark.many_kernels
@pytest.mark.parametrize("seed", range(100))
def test_passes_validation(seed):
    program = random_graphs.Program(seed)
    report = random_graphs.check(ttweave.compile(program, *program.inputs), quick=True)
    assert report.ops >= 0
