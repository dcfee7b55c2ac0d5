"""A damaged file compiles or gets a CompileError, and never another exception."""

from itertools import islice

import pytest

pytest.importorskip("torch")

from forge_frontend.mutating import KINDS, is_refused, trials


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_files_are_compiled_or_refused(kind, tmp_path):
    outcomes = {is_refused(trial) for trial in islice(trials(kind, tmp_path), 1000)}
    assert outcomes == {True, False}
