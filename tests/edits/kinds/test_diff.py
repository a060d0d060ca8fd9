import pytest

from patchbay._edits.edit import EditState
from tests.support.diffs import Tree
from tests.support.venvs import numbered, unified

PATH = "vllm/a.py"
BEFORE = numbered(40)
HALF = BEFORE.replace("line_10 = 10", "line_10 = compute(ten, fast=True)")
AFTER = HALF.replace("line_30 = 30\n", "")
DIFF = unified(PATH, BEFORE, AFTER)
RENAME = "diff --git a/vllm/a.py b/vllm/z.py\nrename from vllm/a.py\nrename to vllm/z.py\n" + DIFF


def cleared(files, diff=DIFF):
    tree = Tree(files)
    (edit,) = tree.bind(diff).edits
    return edit.clear(tree.contents(edit.paths), None)


def test_an_edit_elsewhere_in_the_file_stays():
    elsewhere = {PATH: "import os\n" + BEFORE.replace("line_20", "theirs")}
    assert Tree(elsewhere).patched(DIFF)[PATH].decode() == "import os\n" + AFTER.replace("line_20", "theirs")


def test_a_missing_file_is_missing_not_drifted():
    assert Tree({}).inspect(DIFF).form is EditState.MISSING


def test_a_half_applied_diff_names_the_hunk_that_is_not():
    finding = Tree({PATH: HALF}).inspect(DIFF)
    assert finding.describe() == "vllm/a.py:27, hunk 2 of 2: it is not applied, though hunk 1 is."
    assert finding.partly_made


def test_a_misfit_shows_the_nearest_place_and_how_it_differs():
    finding = Tree({PATH: "\n" * 100 + BEFORE.replace("line_9 = 9", "line_9 = 0")}).inspect(DIFF)
    assert (finding.form, finding.line, finding.partly_made) == (EditState.NEITHER, 107, False)
    assert finding.cause == "line 109 is `line_9 = 0` where the diff has `line_9 = 9`"
    assert finding.found == finding.expected.replace("line_9 = 9", "line_9 = 0") != finding.expected


def test_a_tampered_hunk_is_held_against_its_patched_form():
    finding = Tree({PATH: HALF.replace("True", "False")}).inspect(unified(PATH, BEFORE, HALF))
    assert finding.partly_made and "fast=True" in finding.expected and "fast=False" in finding.found


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (BEFORE.replace("line_9 = 9\n", "line_9 = 9\nextra\n"), "line 10, `extra`, is not in the diff"),
        (BEFORE.replace("line_9 = 9\n", ""), "`line_9 = 9` is missing before line 9"),
        (BEFORE.replace("line_9", "\tline_9"), "differs only in white space"),
        ("other\n", "none of its lines is in the file (1 more hunk does not fit)"),
        (b"\xff\0", "none of its lines is in the file"),
    ],
)
def test_the_cause_says_what_is_different(content, cause):
    assert cause in Tree({PATH: content}).inspect(DIFF).cause


def test_an_ambiguous_hunk_names_its_places():
    assert (
        "lines 1, 3" in Tree({PATH: "a\nb\na\n"}).inspect(f"--- a/{PATH}\n+++ b/{PATH}\n@@\n-a\n+c\n").cause
    )


def test_short_context_away_from_the_edge_is_explained():
    finding = Tree({PATH: BEFORE + "more\n"}).inspect(unified(PATH, BEFORE, BEFORE + "ours\n"))
    assert "end of the file" in finding.cause and finding.found.endswith("more\n")


@pytest.mark.parametrize(
    "drifted",
    [HALF, AFTER.replace("True", "False"), AFTER.replace("line_29 = 29\n", "line_29 = 29\nx\ny\n")],
)
def test_force_puts_the_old_text_back_and_keeps_other_edits(drifted):
    assert cleared({PATH: drifted + "theirs\n"}) == {PATH: (BEFORE + "theirs\n").encode()}


@pytest.mark.parametrize("drifted", [AFTER.replace("line_9 ", "nine "), AFTER.replace("True", "False") * 2])
def test_force_does_not_guess_where_context_is_gone_or_repeats(drifted):
    assert cleared({PATH: drifted}) is None


def test_a_new_file_with_other_contents_is_drift_that_force_removes():
    diff = unified(PATH, None, BEFORE)
    assert Tree({PATH: HALF}).inspect(diff).partly_made
    assert not Tree({PATH: "other\n"}).inspect(diff).partly_made
    assert cleared({PATH: HALF}, diff) == {PATH: None}


def test_a_file_with_other_contents_is_not_deleted():
    assert Tree({PATH: HALF}).inspect(unified(PATH, BEFORE, None)).form is EditState.NEITHER


@pytest.mark.parametrize("files", [{}, {PATH: ""}])
def test_a_hunk_from_line_zero_fills_an_empty_file_or_adds_one(files):
    assert Tree(files).patched(unified(PATH, "", "a\n")) == {PATH: b"a\n"}


def test_a_file_dated_to_the_epoch_is_no_file():
    diff = f"--- a/{PATH}\t2026-01-01 00:00:00\n+++ b/{PATH}\t1970-01-01 00:00:00 +0000\n@@ -1 +0,0 @@\n-a\n"
    assert Tree({PATH: "a\n"}).patched(diff) == {}


def test_a_rename_carries_its_hunks():
    assert Tree({PATH: BEFORE}).patched(RENAME) == {"vllm/z.py": AFTER.encode()}


def test_a_rename_to_the_same_name_is_only_its_hunks():
    assert Tree({PATH: BEFORE}).patched(RENAME.replace("z.py", "a.py")) == {PATH: AFTER.encode()}


def test_half_a_rename_is_drift_that_force_clears():
    files = {PATH: BEFORE, "vllm/z.py": AFTER}
    assert Tree(files).inspect(RENAME).form is EditState.NEITHER
    assert cleared(files, RENAME) == {PATH: BEFORE.encode(), "vllm/z.py": None}


def test_a_copy_that_was_edited_is_not_the_patch():
    copy = "diff --git a/vllm/a.py b/vllm/z.py\ncopy from vllm/a.py\ncopy to vllm/z.py\n"
    assert Tree({PATH: BEFORE, "vllm/z.py": BEFORE}).inspect(copy).form is EditState.AFTER
    assert Tree({PATH: BEFORE, "vllm/z.py": BEFORE + "mine\n"}).inspect(copy).form is EditState.NEITHER


def test_uneven_context_in_mid_file_needs_one_exact_fit():
    diff = f"--- a/{PATH}\n+++ b/{PATH}\n@@ -2,4 +2,4 @@\n a\n b\n-c\n+C\n d\n"
    assert Tree({PATH: "x\na\nb\nc\nd\ny\n"}).patched(diff) == {PATH: b"x\na\nb\nC\nd\ny\n"}
    assert Tree({PATH: "x\na\nb\nc\nd\ny\n" * 2}).inspect(diff).form is EditState.NEITHER


def test_a_hunk_that_starts_with_a_blank_line_is_lined_up_by_its_text():
    before = "a = 1\nb = 2\n\nc = 3\nd = 4\ne = 5\nf = 6\ng = 7\nh = 8\n"
    diff = unified(PATH, before, before.replace("d = 4\n", "d = 4\nmine = 1\n"))
    grown = Tree({PATH: before.replace("d = 4\n", "d = 4\nextra = 0\n")})
    assert grown.inspect(diff).cause == "line 6, `extra = 0`, is not in the diff"


def test_a_no_break_space_is_named():
    diff = DIFF.replace("line_9 = 9", "line_9\N{NO-BREAK SPACE}= 9")
    assert (
        "line 9 differs only in white space: the diff has a no-break"
        in Tree({PATH: BEFORE}).inspect(diff).cause
    )
