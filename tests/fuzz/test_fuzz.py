"""A damaged file works or gets a CompileError, and never another exception."""

from itertools import islice

import pytest

pytest.importorskip("torch")

from fuzz.readers import READERS, trials

SLOW_READERS = ("ttnn", "ttsys", "schema")


@pytest.mark.parametrize("reader", READERS)
def test_damaged_files_work_or_are_refused(reader, tmp_path):
    cases = islice(trials(reader, tmp_path), 300 if reader in SLOW_READERS else 1000)
    assert {is_refused() for _, is_refused in cases} == {True, False}
