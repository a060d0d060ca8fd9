from itertools import permutations

import pytest

from patchbay._edits.edit import EditState
from patchbay._target.core.errors import PatchbayError
from tests.support.edits import OneEdit


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a = 1\n", "a = 1\n\nf = wrap(f)\n"),
        ("a = 1", "a = 1\n\nf = wrap(f)"),
        ("a = 1\r\n", "a = 1\r\n\r\nf = wrap(f)\r\n"),
        ("a = 1\n\n", "a = 1\n\n\nf = wrap(f)\n"),
        ("", "\nf = wrap(f)\n"),
    ],
)
def test_append_keeps_the_files_line_ends(before, after):
    assert OneEdit("append", code="\nf = wrap(f)").round_trip(before) == after


def test_the_end_of_a_longer_line_is_not_the_appended_code():
    assert OneEdit("append", code="f = 1").form("elf = 1\n") is EditState.BEFORE


def test_appended_code_that_was_edited_is_drift_and_can_be_cleared():
    edit = OneEdit("append", code="\n\ndef limit():\n    return 1\n")
    tampered = edit.apply("a = 1\n").replace("return 1", "return 2")
    assert edit.inspect(tampered).found == "def limit():\n    return 2\n"
    assert edit.clear(tampered) == "a = 1\n"


def test_appended_code_that_was_removed_fits_again():
    edit = OneEdit("append", code="a = 2")
    edit.apply("a = 1\n")
    assert edit.form("a = 1\n") is EditState.BEFORE


@pytest.mark.parametrize("before", ['"""Doc."""\nimport os\n', "x = 1", "x = 1\r\n", ""])
@pytest.mark.parametrize(
    ("kind", "codes"),
    [
        ("append", ["\nb = 1\n", "c = 2", "\n\ndef d():\n    pass\n"]),
        ("add-import", ["import b", "from c import (\n    d,\n)", "import e\nimport f\n"]),
        ("add-import", ["import os", "import os", "import os"]),
    ],
)
def test_independent_patches_come_off_in_any_order(kind, codes, before):
    for order in permutations(range(3)):
        edits = [OneEdit(kind, code=code, patch_id=f"p{number}") for number, code in enumerate(codes)]
        content = before
        for edit in edits:
            content = edit.apply(content)
        for number in order:
            content = edits[number].revert(content)
        assert content == before


@pytest.mark.parametrize(
    ("head", "rest"),
    [
        ("", "x = 1\n"),
        ("#!/bin/python\n# coding: utf-8\n", "\n# About x.\nx = 1\n"),
        ('# Licence\n"""Doc\nmore."""\n', "\nimport os\n"),
        ('"""Doc."""\n\nfrom __future__ import (\n    annotations,\n)  # why\n', "import os\n"),
        ('"""Doc."""; x = (\n1)\n', "y = 2\n"),
    ],
)
def test_an_import_lands_after_the_docstring_and_future_imports(head, rest):
    assert OneEdit("add-import", code="import hook").round_trip(head + rest) == f"{head}import hook\n{rest}"


def test_an_import_is_found_after_it_was_moved_and_reformatted():
    edit = OneEdit("add-import", code="from a import b")
    assert edit.revert("import os\nfrom a import (\n    b,\n)\nx = 1\n") == "import os\nx = 1\n"


def test_an_import_in_a_string_or_a_function_does_not_count():
    assert (
        OneEdit("add-import", code="import a").form('"""\nimport a\n"""\ndef f():\n import a\n')
        is EditState.BEFORE
    )


def test_an_import_that_the_file_has_already_is_not_taken_from_it():
    edit = OneEdit("add-import", code="import os")
    assert edit.round_trip("import os\n") == "import os  # patchbay: sample\nimport os\n"


@pytest.mark.parametrize("code", ["x = 1", "import", " ", "# nothing"])
def test_add_import_takes_imports_only(code):
    with pytest.raises(PatchbayError, match=r"patch\.toml: code "):
        OneEdit("add-import", code=code)
