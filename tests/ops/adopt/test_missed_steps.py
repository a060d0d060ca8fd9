import pytest

from patchbay._ops.adopt.missed_steps import shortfall
from patchbay._target.scripts.effects import Effects


def is_a_miss(line):
    return bool(shortfall(Effects(0, line)))


@pytest.mark.parametrize(
    "line",
    [
        "Patched a.py: this fixes a load failure",
        "[mod] Applying the fix for a shape mismatch...",
        "Applied load failure fix",
        "Prevents a failed start when the scales are not found",
        "Fixing 'unable to load weights' in a.py",
        "Patching a.py so that loading does not fail",
        "Applied 1, skipped 0, failed 0",
        "failed 0 skipped 0",
        "Note: restart vLLM. If you still see 'CUDA error: out of memory', lower the limit.",
        "If the import failed before, try again",
    ],
)
def test_what_a_script_says_of_the_fault_that_it_mends_is_no_miss(line):
    assert not is_a_miss(line)


@pytest.mark.parametrize(
    "line",
    [
        "This fixes a load failure ... FAILED",
        "fixes a load failure: anchor not found",
        "The fix for a load failure was not applied",
        "Fixing 'load' failed",
        "2 fixes failed",
        "[fix-load] context mismatch in a.py",
        "Patch failure in a.py",
        "applied 1 skipped 0 failed 2",
        "2 failed 0 skipped",
        "[mod] if block not found",
        "If this is 0.32, the patch is not applied",
        "Anchor not found. If you upgraded, tell us",
    ],
)
def test_a_miss_is_seen_beside_such_words(line):
    assert is_a_miss(line)
