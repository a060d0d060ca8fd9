import pytest

from patchbay._edits.edit import EditState
from patchbay._edits.registry import build_edits
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest
from tests.support.edits import OneEdit, table

URL = "https://example.invalid/model.py"


def test_a_file_is_added_byte_for_byte_and_removed():
    edit = OneEdit("add-file", {"new.py": b"a\r\n\xff"}, **{"from": "new.py"})
    assert edit.round_trip(None) == b"a\r\n\xff"


def test_a_taken_name_differs_from_an_edited_file():
    edit = OneEdit("add-file", {"new.py": "ours"}, **{"from": "new.py"})
    assert "name is taken" in edit.inspect("theirs").cause
    edit.apply(None)
    assert edit.inspect("theirs").partly_made


def test_a_download_with_no_known_digest_accepts_the_file_that_is_there():
    assert OneEdit("add-file", url=URL).form("anything") is EditState.AFTER


def test_a_download_is_held_to_its_pinned_digest():
    edit = OneEdit("add-file", url=URL, sha256=digest(b"right").upper())
    assert (edit.form("right"), edit.form("wrong")) == (EditState.AFTER, EditState.NEITHER)


def test_a_download_is_held_to_the_digest_that_we_wrote():
    writing, reading = OneEdit("add-file", url=URL), OneEdit("add-file", url=URL)
    writing.edit = writing.edit.with_payload(b"payload")
    assert writing.apply(None) == b"payload"
    reading.memo = writing.memo
    assert (reading.form("payload"), reading.form("edited")) == (EditState.AFTER, EditState.NEITHER)


def test_a_download_plans_with_a_stand_in():
    assert URL.encode() in OneEdit("add-file", url=URL, sha256="0" * 64).round_trip(None)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": "file:///etc/passwd"}, "http"),
        ({"url": URL, "sha256": "abc"}, "64 hex"),
        ({"url": URL, "from": "x"}, "together"),
        ({"from": "x", "sha256": "0" * 64}, "`url` only"),
        ({"url": URL, "file": "../x.py"}, "leaves its folder"),
        ({"url": URL, "file": "vllm/x.pyc"}, "bytecode"),
        ({}, "from is missing"),
    ],
)
def test_a_wrong_add_file_is_refused(keys, message):
    with pytest.raises(PatchbayError, match=message):
        OneEdit("add-file", **keys)


def test_a_tree_is_its_files_without_bytecode():
    files = {"src/__init__.py": "", "src/sub/a.py": "a", "src/__pycache__/a.pyc": "x"}
    edits = build_edits(table({"kind": "add-tree", "file": "extra", "from": "src"}, files))
    assert [(edit.paths, edit.tree) for edit in edits] == [
        (("extra/__init__.py",), "extra"),
        (("extra/sub/a.py",), "extra"),
    ]


def test_a_program_is_named_as_it_loses_its_execute_bit(patchbay, catalog):
    manifest = '[[edit]]\nkind = "add-tree"\nfile = "tools"\nfrom = "tools"\n'
    catalog.folder("tools", manifest, {"tools/t.sh": "#!/bin/sh\n", "tools/notes.txt": "a\n"})
    said = patchbay("apply", "tools").ok().out
    assert "tools/t.sh is a program" in said and said.count("execute bit") == 1
