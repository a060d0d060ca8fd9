"""Sources as macOS and Windows save them: they work, or the message names the cause."""

import codecs
import gzip

import pytest

from patchbay._ops.adopt.script_failures import likely_causes, repaired
from tests.support.mods import zipped
from tests.support.venvs import numbered, unified

AFTER = numbered(40) + "x = 1\n"
DIFF = unified("vllm/a.py", numbered(40), AFTER).encode()
APPLE_DOUBLE = b"\0\5\x16\7"


def test_a_zip_of_one_diff_is_that_diff(patchbay, venv, tmp_path):
    (tmp_path / "fix.zip").write_bytes(zipped({"a.patch": DIFF, "__MACOSX/._a.patch": APPLE_DOUBLE}))
    patchbay("add", tmp_path / "fix.zip").ok()
    patchbay("apply", "fix").ok()
    assert venv.read("vllm/a.py") == AFTER


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("fix.sh", b"{\\rtf1\\ansi echo}", "rich text"),
        ("fix.patch.gz", gzip.compress(DIFF), "is not a zip"),
        ("fix.zip", zipped({"run.sh": "true"})[:-30], "cut short"),
        ("fix.zip", zipped({"a.patch": DIFF, "b.patch": DIFF}), "Unpack it"),
    ],
    ids=["rtf", "gzip", "cut", "several"],
)
def test_a_source_that_cannot_be_read_is_put_down_to_its_cause(patchbay, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    refused = patchbay("add", tmp_path / name, "--yes")
    assert refused.status == 1 and cause in refused.err


def test_an_added_folder_leaves_out_what_the_desktop_put_in_it(patchbay, catalog, venv):
    catalog.folder("p", '[[edit]]\nkind = "add-tree"\nfile = "vllm/n"\nfrom = "n"\n')
    (catalog.root / "p/n").mkdir()
    for name, content in {"x.py": b"", "._x.py": APPLE_DOUBLE, ".DS_Store": b"\0"}.items():
        (catalog.root / "p/n" / name).write_bytes(content)
    patchbay("apply", "p").ok()
    assert [path for path in venv.contents() if path.startswith("vllm/n/")] == ["vllm/n/x.py"]


def test_doubled_returns_and_sourced_files_are_converted():
    assert repaired({"run.sh": b"a\r\r\n"}, "run.sh")[0] == {"run.sh": b"a\n"}
    assert repaired({"run.sh": b". v.env\n", "v.env": b"V=1\r\n"}, "run.sh")[0]["v.env"] == b"V=1\n"


def test_a_few_windows_line_ends_stay_and_are_named():
    files = {"run.sh": b"a\nb\nV=1\r\n"}
    result, (note,) = repaired(files, "run.sh")
    assert result == files and "CRLF" in note


@pytest.mark.parametrize(
    ("files", "said", "cause"),
    [
        ({"fix.py": codecs.BOM_UTF8 + b"#!/usr/bin/env python3\n"}, "", "byte-order mark"),
        ({"run.sh": "echo\xa0x".encode()}, "", "no-break spaces"),
        ({"fix.py": "# café".encode("cp1252")}, "", "not saved as UTF-8"),
        ({"lib/fix.sh": b""}, "bash: ./lib/Fix.sh: No such file or directory", "the mod has fix.sh"),
        ({"cafe\u0301.sh": b""}, "bash: caf\xe9.sh: No such file or directory", "accent"),
    ],
)
def test_a_failure_names_what_another_system_left(files, said, cause):
    (named,) = likely_causes(files, [said])
    assert cause in named
