import pytest
import random_graphs

import ttweave


@pytest.mark.parametrize("seed", range(150))
def test_both_levels_agree_with_xla(seed):
    random_graphs.compare(seed)


@pytest.mark.mock
@pytest.mark.parametrize("seed", range(100))
def test_passes_validation(seed):
    program = random_graphs.Program(seed)
    report = random_graphs.check(ttweave.compile(program, *program.inputs), quick=True)
    assert report.ops >= 0
