import subprocess

import pytest

from patchbay._ops.adopt.sources import Mod, read_source
from patchbay._ops.fetch.web_pages import raw_url
from tests.support.command import COMMAND, run_patchbay
from tests.support.mods import EDIT, make_mod, zipped
from tests.support.venvs import numbered, unified

BEFORE = numbered(40)
AFTER = BEFORE.replace("line_5 = 5", "line_5 = 500")
DIFF = unified("vllm/a.py", BEFORE, AFTER)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="fix.patch"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def test_a_diff_becomes_a_patch_and_the_environment_waits_for_apply(patchbay, venv, saved):
    shipped = venv.contents(store=True)
    source = saved('Subject: [PATCH] Say "500" \x1b\\\n\n' + DIFF + unified("docs/a.md", "a\n", "b\n"))
    added = patchbay("add", source, "--id", "fix").ok()
    assert "pristine" in added.out and "no wheel has them: docs/a.md" in added.out
    assert venv.contents(store=True) == shipped
    source.unlink()
    assert 'Say "500"' in patchbay("status", "fix").ok().out
    patchbay("apply", "fix").ok()
    assert venv.read("vllm/a.py") == AFTER


def test_reverse_makes_a_patch_that_takes_the_diff_out(patchbay, venv, saved):
    venv.ship({"vllm/a.py": AFTER})
    patchbay("add", saved(DIFF), "--id", "out", "--reverse").ok()
    patchbay("apply", "out").ok()
    assert venv.read("vllm/a.py") == BEFORE


def test_exclude_takes_files_out_of_a_diff(patchbay, venv, saved):
    source = saved(DIFF + unified("cmake/x.cmake", "a\n", "b\n") + unified("vllm/new.py", None, "n = 1\n"))
    added = patchbay("add", source, "--id", "fix", "--exclude", "cmake", "--exclude", "*/new.py").ok()
    assert "Left out on request: cmake/x.cmake, vllm/new.py." in added.out
    assert patchbay("status", "--json").patches["fix"]["files"] == ["vllm/a.py"]


def test_a_diff_is_read_from_stdin(venv, catalog):
    command = [*COMMAND, "add", "-", "--id", "fix", "--env", venv.root, "--patches", catalog.root]
    subprocess.run(command, input=DIFF.encode(), check=True, capture_output=True)
    assert (catalog.root / "fix/changes.patch").read_text() == DIFF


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


def test_a_diff_for_another_release_is_added_with_its_nearest_place(patchbay, venv, saved):
    venv.ship({"vllm/a.py": BEFORE.replace("line_4 = 4", "line_4 = 0")})
    added = patchbay("add", saved(DIFF), "--id", "fix").ok()
    assert "drifted" in added.out and "line 4 is `line_4 = 0`" in added.out and "Put it on" not in added.out


def test_without_patches_it_goes_to_the_users_own_catalog(venv, saved):
    run_patchbay("--env", venv.root, "add", saved(DIFF), "--id", "fix").ok()
    assert run_patchbay("--env", venv.root, "status", "--json").patches["fix"]["state"] == "pristine"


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


def test_a_taken_id_is_never_overwritten(patchbay, catalog, saved):
    catalog.diff("fix", "mine")
    assert "is there already" in patchbay("add", saved(DIFF), "--id", "fix").err
    assert [path.read_text() for path in catalog.root.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "words", [["--id", "../x"], ["--id", "x", "--set", "A=1"], ["--id", "x", "--timeout", "0"]]
)
def test_wrong_usage_exits_with_2(patchbay, saved, words):
    assert patchbay("add", saved(DIFF), *words).status == 2


def test_a_zip_may_hold_the_mods_folder(saved):
    source = saved(zipped({"m/run.sh": "a", "m/sub/run.sh": "b", "__MACOSX/m/x": ""}), "m.zip")
    assert read_source(str(source), None) == Mod(str(source), {"run.sh": b"a", "sub/run.sh": b"b"}, "run.sh")


def test_a_mods_link_out_of_its_folder_is_not_followed(patchbay, tmp_path, saved):
    (make_mod(tmp_path / "mod", EDIT) / "key").symlink_to(saved("secret", "key"))
    assert "outside" in patchbay("add", tmp_path / "mod", "--id", "m", "--yes").err
