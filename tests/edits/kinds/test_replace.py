import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from patchbay._edits.edit import EditState
from patchbay._target.core.errors import PatchbayError
from tests.support.edits import OneEdit
from tests.support.venvs import numbered


def replace(old, new):
    return OneEdit("replace", old=old, new=new)


@pytest.mark.parametrize(
    ("old", "new", "after"),
    [
        ("b = 2", "b = 5", "a = 1\nb = 5\nc = 3\n"),
        ("b = 2\n", "b = 2\nextra()\n", "a = 1\nb = 2\nextra()\nc = 3\n"),
        ("b = 2\n", "b = 2\nb = 2\n", "a = 1\nb = 2\nb = 2\nc = 3\n"),
        ("a = 1\nb = 2\n", "b = 2\n", "b = 2\nc = 3\n"),
    ],
)
def test_either_form_may_hold_the_other_and_needs_no_memo(old, new, after):
    edit = replace(old, new)
    assert edit.round_trip("a = 1\nb = 2\nc = 3\n") == after
    assert edit.forget().revert(after) == "a = 1\nb = 2\nc = 3\n"


def test_a_deletion_is_put_back_between_its_neighbours():
    edit = replace("line_10 = 10\n", "")
    after = edit.apply(numbered(20))
    assert edit.revert("# new\n" + after) == "# new\n" + numbered(20)


def test_a_deletion_with_no_memo_is_not_put_back_by_guess():
    assert replace("gone()\n", "").reversals(numbered(5)) == []


def test_new_text_that_also_occurs_elsewhere_is_reverted_in_its_own_place():
    before = "x = 2\n" + numbered(8) + "x = 1\n" + numbered(8, "more") + "x = 2\n"
    edit = replace("x = 1", "x = 2")
    after = edit.round_trip(before)
    assert before in edit.forget().reversals(after)


def test_old_text_that_occurs_twice_is_refused_with_its_lines():
    finding = replace("x = 1", "x = 2").inspect("x = 1\ny = 0\nx = 1\n")
    assert (finding.form, finding.line) == (EditState.NEITHER, 1)
    assert "2 times (lines 1, 3)" in finding.cause


def test_drift_shows_the_closest_lines():
    finding = replace("line_7 = 7", "line_7 = 70 + 1").inspect(numbered(20).replace("= 7\n", "= 8\n"))
    assert (finding.line, finding.expected, finding.found) == (7, "line_7 = 7", "line_7 = 8\n")


def test_an_insertion_edited_afterwards_is_drift_and_can_be_cleared():
    edit = replace("line_7 = 7\n", "line_7 = 7\nhook(1)\n")
    tampered = edit.apply(numbered(20)).replace("hook(1)", "hook(2)")
    assert edit.inspect(tampered).partly_made
    assert edit.clear(tampered) == numbered(20)


def test_an_edit_beside_the_new_text_is_not_drift_and_stays():
    edit = replace("line_7 = 7", "line_7 = 70")
    after = edit.apply(numbered(20)).replace("line_8 = 8", "line_8 = 0")
    assert edit.revert(after) == numbered(20).replace("line_8 = 8", "line_8 = 0")


def test_a_missing_file_is_missing():
    assert replace("a", "b").form(None) is EditState.MISSING


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\r\nb\r\n", b"a\r\n\xc3\xa9\r\nc\r\n"),
        (b"a\nb", b"a\n\xc3\xa9\nc"),
        (b"\xef\xbb\xbfa\nb\n", b"\xef\xbb\xbfa\n\xc3\xa9\nc\n"),
        (b"# coding: latin-1\n#\xfc\na\nb\n", b"# coding: latin-1\n#\xfc\na\n\xe9\nc\n"),
        (b"\xff\x00\na\nb\n", b"\xff\x00\na\n\xc3\xa9\nc\n"),
        (b"a\r\nb\nz\n", b"a\r\n\xc3\xa9\r\nc\r\nz\n"),
        ("\ufeffa\nb\n".encode("utf-16-le"), "\ufeffa\né\nc\n".encode("utf-16-le")),
    ],
)
def test_a_file_keeps_its_encoding_and_line_ends(before, after):
    assert replace("a\nb\n", "a\né\nc\n").round_trip(before) == after


def test_a_patch_with_crlf_means_the_same():
    assert replace("a\r\nb", "c\r\nd").round_trip("a\nb\n") == "c\nd\n"


def test_text_that_the_encoding_lacks_is_refused():
    assert "latin-1" in replace("b = 1", "b = '日'").inspect("# coding: latin-1\nb = 1\n").cause


@pytest.mark.parametrize(("old", "new", "message"), [("", "a", "old is empty"), ("a", "a", "same as")])
def test_a_pointless_replace_is_refused(old, new, message):
    with pytest.raises(PatchbayError, match=message):
        replace(old, new)


LINES = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n"]), max_size=6).map("".join)


@example("a\na\na\na\n", "", "", False)
@given(LINES, LINES, LINES, st.booleans())
def test_any_replacement_reverts_to_its_input(above, below, new, crlf):
    before = above + "old\n" + below
    assume(before != "old\n" or new or not crlf)
    replace("old\n", new).round_trip(before.replace("\n", "\r\n") if crlf else before)
