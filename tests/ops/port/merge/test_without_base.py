import pytest

from patchbay._ops.port.merge.outcomes import replaced
from patchbay._ops.port.merge.without_base import merge_hunk, merge_text
from tests.support.diffs import exact_hunks
from tests.support.porting import PATH, WORKER, Files, changed

LONGER = ("timeout=10", "timeout=60")
(HUNK,) = exact_hunks(WORKER.encode(), changed(WORKER, *LONGER).encode())


def outcome_and_text(hunks, build, path=PATH):
    (hunk,) = hunks
    return hunk.outcome.value, replaced(build.bytes, hunk.replacements).get(path, b"").decode()


@pytest.mark.parametrize(
    ("upstream", "outcome"),
    [
        (("import os\n", "import os\nimport sys\n"), "fits"),
        (("config.timeout", "config.timeout_s"), "merged"),
        (("config.retries", "config.attempts"), "review"),
        (("eager=False", "eager=True"), "review"),
        (("config.size", "1", "config.timeout", "2", "os.getpid()", "3"), "review"),
    ],
)
def test_the_less_context_is_left_the_more_is_asked(upstream, outcome):
    new = changed(WORKER, *upstream)
    build = Files({PATH: new})
    assert outcome_and_text(merge_hunk(PATH, HUNK, build), build) == (outcome, changed(new, *LONGER))


def test_the_same_lines_in_another_function_are_never_merged_unasked():
    body = ("a = x.alpha", "b = x.beta", "c = a + b", "d = c * 2", "e = d - a", "return e")
    old = "def first(x):\n" + "".join(f"    {line}\n" for line in body)
    (hunk,) = exact_hunks(old.encode(), changed(old, "a + b", "a - b").encode())
    build = Files({PATH: "def first(x):\n    return x.total\n\n\n" + old.replace("first", "second")})
    assert not merge_hunk(PATH, hunk, build)[0].outcome.is_clean


def test_two_equally_likely_places_are_a_conflict():
    build = Files({PATH: changed(WORKER, "config.timeout", "5") * 2})
    (hunk,) = merge_hunk(PATH, HUNK, build)
    assert (hunk.outcome.value, hunk.why) == ("conflict", "It could belong at any of lines 9, 35.")


def test_lines_that_moved_to_another_file_are_proposed_there():
    build = Files({PATH: "x = 1\n", "vllm/c.py": WORKER})
    assert outcome_and_text(merge_hunk(PATH, HUNK, build), build, "vllm/c.py") == (
        "review",
        changed(WORKER, *LONGER),
    )


def test_part_of_a_line_is_merged_by_token():
    new = changed(WORKER, "helper(size, ", "helper(count, ")
    build = Files({PATH: new})
    hunks = merge_text(
        PATH, "helper(size, timeout=10, eager=False)", "helper(size, timeout=60, eager=False)", build
    )
    assert outcome_and_text(hunks, build) == ("review", changed(new, *LONGER))


def test_the_same_code_for_another_setting_is_not_proposed():
    build = Files({PATH: 'limit = int(os.environ.get("OTHER", "600"))\n'})
    old = 'limit = int(os.environ.get("MINE", "600"))'
    assert merge_text(PATH, old, old.replace("600", "1800"), build)[0].outcome.value == "conflict"
