"""What `add` reads, also as macOS and Windows save it: it works, or the message names the cause."""

import codecs
import gzip

import pytest

from patchbay._ops.adopt.packaged import read_source
from patchbay._ops.adopt.script_failures import likely_causes
from patchbay._ops.adopt.sources import Mod, default_id, repaired
from patchbay._ops.fetch.web_pages import raw_url
from tests.support.mods import EDIT, make_mod, zipped
from tests.support.venvs import numbered, unified

BEFORE = numbered(40)
AFTER = BEFORE.replace("line_5 = 5", "line_5 = 500")
DIFF = unified("vllm/a.py", BEFORE, AFTER)
APPLE_DOUBLE = b"\0\5\x16\7"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="fix.patch"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("source", "patch_id"),
    [
        ("mods/fix-qwen3.5/", "fix-qwen3.5"),
        ("mods/gpu-mem/run.sh", "gpu-mem"),
        ("My fix (2).PATCH", "My-fix-2"),
        ("https://example.org/o/r/pull/12/files#r1", "pr-12"),
        ("https://example.org/o/r/commit/abcdef123456", "commit-abcdef1"),
        ("https://example.org/mod.zip?token=secret", "mod"),
        ("-", ""),
    ],
)
def test_the_id_defaults_to_the_sources_name(source, patch_id):
    assert default_id(source) == patch_id


def test_a_pull_requests_page_means_its_diff(patchbay, web):
    url = web.serve("/vllm-project/vllm/pull/12.diff", DIFF.encode())
    added = patchbay("add", url.replace(".diff", "/files#r1"), "--id", "pr", "--json").ok()
    assert added.patches["pr"]["state"] == "pristine"


@pytest.mark.parametrize(
    ("page", "raw"),
    [
        ("o/r/pull/7", "o/r/pull/7.diff"),
        ("o/r/pull/7.patch", "o/r/pull/7.patch"),
        ("o/r/pull/7/commits/abcdef1", "o/r/commit/abcdef1.diff"),
        ("o/r/commit/abcdef1?w=1", "o/r/commit/abcdef1.diff"),
        ("o/r/blob/main/fix.patch", "o/r/raw/main/fix.patch"),
    ],
)
def test_pages_map_to_their_raw_files(page, raw):
    assert raw_url(f"https://github.com/{page}") == f"https://github.com/{raw}"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.patch", "hello\n", "holds no diff"),
        ("x.patch", DIFF + unified("csrc/a.cu", "a\n", "b\n"), "compiled sources"),
        ("x.patch", unified("../x.py", None, "a\n"), "leaves its folder"),
        ("x.zip", b"PK\3\4 broken", "Cannot unpack"),
        ("x.zip", zipped({"run.sh": "", "../out": ""}), "leaves its folder"),
        ("x.zip", zipped({"a/run.sh": "", "b/run.sh": ""}), "several mods"),
        ("x.zip", zipped({"a.patch": DIFF, "b.patch": DIFF}), "one of its files: a.patch, b.patch"),
        ("x.py", "print()", "repeat with --yes"),
    ],
    ids=lambda value: value if len(value) < 30 and isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause_and_leaves_the_catalog_empty(
    patchbay, catalog, saved, name, content, cause
):
    refused = patchbay("add", saved(content, name), "--id", "fix")
    assert refused.status == 1 and cause in refused.err and name in refused.err
    assert not list(catalog.root.iterdir())


def test_a_zip_may_hold_the_mods_folder(saved):
    source = saved(zipped({"m/run.sh": "a", "m/sub/run.sh": "b", "__MACOSX/m/x": ""}), "m.zip")
    assert read_source(str(source), None) == Mod(str(source), {"run.sh": b"a", "sub/run.sh": b"b"}, "run.sh")


def test_a_mods_link_out_of_its_folder_is_not_followed(patchbay, tmp_path, saved):
    (make_mod(tmp_path / "mod", EDIT) / "key").symlink_to(saved("secret", "key"))
    assert "outside" in patchbay("add", tmp_path / "mod", "--id", "m", "--yes").err


def test_a_zip_of_one_diff_is_that_diff(adding, venv, tmp_path):
    (tmp_path / "fix.zip").write_bytes(zipped({"a.patch": DIFF, "__MACOSX/._a.patch": APPLE_DOUBLE}))
    added = adding(tmp_path / "fix.zip")
    added.run_next_step()
    assert added.to_apply == ["fix"]
    assert venv.read("vllm/a.py") == AFTER


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("fix.sh", b"{\\rtf1\\ansi echo}", "rich text"),
        ("fix.patch.gz", gzip.compress(DIFF.encode()), "is not a zip"),
        ("fix.zip", zipped({"run.sh": "true"})[:-30], "cut short"),
        ("fix.zip", zipped({"a.patch": DIFF, "b.patch": DIFF}), "Unpack it"),
    ],
    ids=["rtf", "gzip", "cut", "several"],
)
def test_a_source_that_cannot_be_read_is_put_down_to_its_cause(patchbay, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    refused = patchbay("add", tmp_path / name, "--yes")
    assert refused.status == 1 and cause in refused.err


def test_an_added_folder_leaves_out_what_the_desktop_put_in_it(patchbay, venv, catalog):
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
