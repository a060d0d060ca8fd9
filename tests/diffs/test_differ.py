import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patchbay._diffs.differ import Row, rows, unified
from patchbay._target.core.hunks import Match, fits_of, lines_of
from patchbay._target.core.line_diff import edited_regions
from tests.support.diffs import Tree, exact_hunks
from tests.support.venvs import numbered

LINES = st.sampled_from([b"a\n", b"b\n", b"\n", b"c\r\n", b"-- x\n", b"\xff\x0c\n", b"d\n", b"e\n"])
FILES = st.builds(
    lambda lines, end: b"".join(lines) + end, st.lists(LINES, max_size=30), st.sampled_from([b"", b"z"])
)


@st.composite
def edited_files(draw):
    before = draw(FILES)
    lines = lines_of(before)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(lines)))
        lines[at : at + draw(st.integers(0, 2))] = draw(st.lists(LINES, max_size=2))
    return before, b"".join(lines)


PAIRS = edited_files() | st.tuples(FILES, FILES)


@given(PAIRS)
def test_regions_turn_one_file_into_the_other(pair):
    old, new = map(lines_of, pair)
    for i1, i2, j1, j2 in reversed(edited_regions(*pair)):
        old[i1:i2] = new[j1:j2]
    assert old == new


@settings(max_examples=300, deadline=None)
@given(PAIRS)
def test_exact_hunks_make_and_unmake_the_change(pair):
    before, after = pair
    hunks = exact_hunks(before, after)
    assert Match(before, hunks).is_unapplied and Match(before, hunks).applied() == after
    assert Match(after, hunks).is_applied and Match(after, hunks).reverted() == before


@settings(max_examples=300, deadline=None)
@given(PAIRS.filter(lambda pair: pair[0] != pair[1]))
def test_an_exact_diff_reads_back_as_the_same_change(pair):
    assert Tree({"vllm/a": pair[0]}).patched(unified("vllm/a", *pair, exact=True)) == {"vllm/a": pair[1]}


def test_context_grows_until_a_hunk_has_one_place():
    block = numbered(12).encode()
    before = b"first\n" + block + b"second\n" + block
    (hunk,) = exact_hunks(before, before.replace(b"line_6 ", b"six ", 1))
    assert len(fits_of(before, hunk)) == 1


@pytest.mark.parametrize("name", ["vllm/a.py", "vllm/a b.py", 'vllm/"é".py'])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb", b"a\nc\n"),
        (None, b"a\n"),
        (b"a\n", None),
        (None, b""),
        (b"", None),
        (b"", b"a"),
        (b"a\n", b""),
    ],
)
def test_git_and_our_own_reader_accept_a_written_diff(tmp_path, name, before, after):
    file, diff = tmp_path / name, unified(name, before, after)
    file.parent.mkdir()
    if before is not None:
        file.write_bytes(before)
    subprocess.run(["git", "apply"], input=diff, cwd=tmp_path, check=True)
    assert (file.read_bytes() if file.exists() else None) == after
    assert Tree({} if before is None else {name: before}).patched(diff).get(name) == after


def test_rows_carry_both_line_numbers():
    assert rows(b"a\nb\nc\n", b"a\nB\nB\nc\n", context=1, first_line=10) == [
        Row("hunk", None, None, "@@ -10,3 +10,4 @@"),
        Row("context", 10, 10, "a"),
        Row("removed", 11, None, "b"),
        Row("added", None, 11, "B"),
        Row("added", None, 12, "B"),
        Row("context", 12, 13, "c"),
    ]


def test_rows_never_carry_control_characters_or_binary():
    assert rows(None, b"\x1b[2J\xff\n")[1].text == r"\x1b[2J\xff"
    assert [row.text for row in rows(b"\0", None)] == ["binary file: 1 bytes -> no file"]


def test_rows_show_a_carriage_return_only_where_it_is_the_change():
    assert [row.text for row in rows(b"a\r\n", b"b\r\n")[1:]] == ["a", "b"]
    assert [row.text for row in rows(b"a\r\n", b"a\n")[1:]] == [r"a\r", "a"]
