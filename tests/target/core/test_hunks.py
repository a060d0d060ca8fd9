import pytest

from patchbay._target.core.hunks import BOM, MAX_FITS, MAX_FITS_IN_ALL, Hunk, Match

CHANGE = Hunk(b"a\nb\nc\n", b"a\nB\nc\n", 1)


def made(content, *hunks):
    match = Match(content, hunks)
    assert match.is_unapplied and not match.is_applied
    result = match.applied()
    assert Match(result, hunks).is_applied and Match(result, hunks).reverted() == content
    return result


def test_a_hunk_is_found_away_from_its_line():
    assert made(b"x\n" * 50 + CHANGE.old, CHANGE) == b"x\n" * 50 + CHANGE.new


@pytest.mark.parametrize("content", [b"xa\nb\nc\n", b"a\nb\ncx\n", b"a\nb \nc\n", b"A\nb\nc\n", b""])
def test_context_is_whole_lines_with_no_fuzz(content):
    assert Match(content, [CHANGE]).fits == [[]]


def test_an_insertion_reads_as_made_though_its_old_text_remains():
    assert made(b"a\nb\nz\n", Hunk(b"a\nb\n", b"a\nb\nnew\n")) == b"a\nb\nnew\nz\n"


def test_a_deletion_reads_as_unmade_though_its_new_text_is_there():
    assert made(b"a\nb\nold\nz\n", Hunk(b"a\nb\nold\n", b"a\nb\n")) == b"a\nb\nz\n"


def test_the_fit_nearest_the_line_number_wins():
    assert made(CHANGE.old * 3, CHANGE._replace(line=5)) == CHANGE.old + CHANGE.new + CHANGE.old


def test_a_later_hunk_is_looked_for_as_far_off_as_the_one_before_it():
    shift = b"x\n" * 3
    hunks = Hunk(b"top\n", b"TOP\nTOP\n", 1), CHANGE._replace(line=5)
    assert made(shift + b"top\n" + CHANGE.old * 2, *hunks) == shift + b"TOP\nTOP\n" + CHANGE.old + CHANGE.new


@pytest.mark.parametrize("line", [3, None])
def test_a_tie_or_several_fits_with_no_number_is_neither_form(line):
    match = Match(CHANGE.old + b"x\n" + CHANGE.old, [CHANGE._replace(line=line)])
    assert len(match.fits[0]) == 2 and not match.is_applied and not match.is_unapplied


def test_a_form_that_matches_past_the_limit_is_ambiguous():
    assert not Match(b"a\n" * (MAX_FITS + 9), [Hunk(b"a\n", b"b\n", 1)]).is_unapplied


def test_hunks_that_together_match_past_the_limit_are_ambiguous():
    hunks = [Hunk(b"a\n", b"b\n", line) for line in range(1, MAX_FITS_IN_ALL // MAX_FITS + 3)]
    assert Match(b"a\n" * 50, hunks).is_unapplied and not Match(b"a\n" * MAX_FITS, hunks).is_unapplied


def test_an_anchored_hunk_fits_only_at_its_edge():
    twice = CHANGE.old * 2
    assert made(twice, CHANGE._replace(at_end=True)) == CHANGE.old + CHANGE.new
    assert Match(b"x\n" + twice, [CHANGE._replace(at_start=True)]).fits == [[]]


def test_hunks_may_share_context_and_come_out_of_order():
    later = Hunk(b"c\nd\ne\n", b"c\nD\ne\n", 3)
    assert (
        made(b"a\nb\nc\nd\ne\n", CHANGE, later)
        == made(b"a\nb\nc\nd\ne\n", later, CHANGE)
        == b"a\nB\nc\nD\ne\n"
    )


def test_two_hunks_never_take_the_same_lines():
    assert not Match(CHANGE.old, [CHANGE, CHANGE._replace(line=9)]).is_unapplied


@pytest.mark.parametrize(
    "spelled",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: BOM + text,
        lambda text: text[:-1],
        lambda text: BOM + text.replace(b"\n", b"\r\n")[:-2],
        lambda text: text.replace(b"\n", b"\r\n") + b"mixed\n",
    ],
    ids=["CRLF", "BOM", "no final newline", "all three", "mixed line ends"],
)
def test_a_file_keeps_its_own_spelling(spelled):
    hunk = Hunk(b"a\nb\n", b"first\na\nb\nlast\n", 1)
    assert made(spelled(hunk.old), hunk) == spelled(hunk.new)


def test_a_hunk_from_a_crlf_checkout_fits_an_lf_file():
    assert made(CHANGE.old, Hunk(b"a\r\nb\r\n", b"a\r\nB\r\n", 1)) == CHANGE.new


def test_added_text_takes_the_encoding_that_the_file_declares():
    head = b"#!/usr/bin/python\n# coding: latin-1\n"
    assert made(head + b"\xe9\n", Hunk("é\n".encode(), "ü\n".encode())) == head + b"\xfc\n"


def test_uneven_context_that_fits_its_own_line_and_the_end_of_the_file_is_ambiguous():
    block = b"a\nb\nc\nold\nd\n"
    hunk = Hunk(block, block.replace(b"old", b"new"), line=2, at_end=True)
    text = b"top\n" + block + b"middle\n" + block
    assert [len(fits) for fits in Match(text, [hunk]).fits] == [2]
    at_the_end = Match(text, [hunk._replace(line=8)])
    assert at_the_end.applied() == b"top\n" + block + b"middle\n" + hunk.new
