import shlex
import subprocess

import pytest

from tests.support.adding import A, changed, diff
from tests.support.command import COMMAND, run_patchbay
from tests.support.venvs import numbered, unified

BEFORE = numbered(40)


AFTER = BEFORE.replace("line_5 = 5", "line_5 = 500")


DIFF = unified("vllm/a.py", BEFORE, AFTER)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="fix.patch"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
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


def test_exclude_takes_files_out_of_a_diff(patchbay, saved):
    source = saved(DIFF + unified("cmake/x.cmake", "a\n", "b\n") + unified("vllm/new.py", None, "n = 1\n"))
    added = patchbay("add", source, "--id", "fix", "--exclude", "cmake", "--exclude", "*/new.py").ok()
    assert "Left out on request: cmake/x.cmake, vllm/new.py." in added.out
    assert patchbay("status", "--json").patches["fix"]["files"] == ["vllm/a.py"]


def test_a_diff_is_read_from_stdin(venv, catalog):
    command = [*COMMAND, "add", "-", "--id", "fix", "--env", venv.root, "--patches", catalog.root]
    subprocess.run(command, input=DIFF.encode(), check=True, capture_output=True)
    assert (catalog.root / "fix/changes.patch").read_text() == DIFF


def test_a_diff_for_another_release_is_added_with_its_nearest_place(patchbay, venv, saved):
    venv.ship({"vllm/a.py": BEFORE.replace("line_4 = 4", "line_4 = 0")})
    added = patchbay("add", saved(DIFF), "--id", "fix").ok()
    assert "drifted" in added.out and "line 4 is `line_4 = 0`" in added.out and "Put it on" not in added.out


def test_without_patches_it_goes_to_the_users_own_catalog(venv, saved):
    run_patchbay("--env", venv.root, "add", saved(DIFF), "--id", "fix").ok()
    assert run_patchbay("--env", venv.root, "status", "--json").patches["fix"]["state"] == "pristine"


def test_a_taken_id_is_never_overwritten(patchbay, catalog, saved):
    catalog.diff("fix", "mine")
    assert "is there already" in patchbay("add", saved(DIFF), "--id", "fix").err
    assert [path.read_text() for path in catalog.root.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "words", [["--id", "../x"], ["--id", "x", "--set", "A=1"], ["--id", "x", "--timeout", "0"]]
)
def test_wrong_usage_exits_with_2(patchbay, saved, words):
    assert patchbay("add", saved(DIFF), *words).status == 2


@pytest.mark.real
def test_every_file_is_accounted_for(patchbay, venv, saved, tmp_path):
    files = {
        "README.md": ("words", None),
        "install.sh": ("docker build .\n", None),
        "bench/load.py": ("print('site-packages')", None),
        "notes/hello.sh": ("echo hello\n", None),
        "fixes/plain.patch": (diff(A, changed(A, 30)), "plain"),
        "fixes/loose.sh": ('patch -d "$VLLM_ROOT/.." -p1 < "$(dirname "$0")/inner.diff"\n', "loose"),
        "fixes/inner.diff": (diff(A, changed(A, 15)), "loose"),
        "helper/install.sh": (
            "#!/bin/sh\n# install.sh: Add a helper\ncp /etc/x/helper.py $VLLM_ROOT\n",
            "helper",
        ),
        "helper/helper.py": ("H = 1\n", "helper"),
        "helper/unused.patch": (diff(A, changed(A, 1)), None),
        "overlay/vllm/new.py": ("N = 1\n", "overlay"),
        "overlay/vllm/a.py": (A, "overlay"),
    }
    root = tmp_path / "repo"
    for name, (text, _) in files.items():
        saved(text, f"repo/{name}")
    added = patchbay("add", root, "--yes", "--json").ok()
    assert all(bool(file["patch"]) != bool(file["reason"]) for file in added.json["files"])
    found = {file["path"].removeprefix(f"{root}/"): file["patch"] for file in added.json["files"]}
    assert found == {name: patch for name, (_, patch) in files.items()}
    assert patchbay("status", "--json").patches["helper"]["title"] == "Add a helper"
    said = patchbay("add", root, "--yes", "--replace").ok()
    assert all(name in said.out for name in files)
    run_patchbay(*shlex.split(said.out.rpartition("with: patchbay ")[2])).ok()
    assert venv.read("vllm/a.py") == changed(changed(A, 30), 15)
    assert (venv.read("vllm/helper.py"), venv.read("vllm/new.py")) == ("H = 1\n", "N = 1\n")


@pytest.fixture
def diffs(saved, tmp_path):
    """A folder with one file of each fate."""
    files = {
        "README.md": "words",
        "fits.patch": DIFF,
        "junk.patch": "hello",
        "rival.patch": diff(A, changed(A, 5)),
        "stale.patch": diff(changed(A, 20), changed(A, 20, 7)),
        "unsound.patch": diff(A, f"{A}from vllm.b import missing\n"),
    }
    for name, text in files.items():
        saved(text, f"repo/{name}")
    return tmp_path / "repo"


def test_json_of_several_sources(patchbay, diffs):
    ran = patchbay("add", diffs, "--json")
    outcomes = {source["id"]: source["outcome"] for source in ran.json["sources"]}
    assert outcomes == {"junk": "refused", **dict.fromkeys(["fits", "rival", "stale", "unsound"], "adopted")}
    assert ran.status == 1 and ran.patches["fits"]["state"] == "pristine"
    assert "patchbay apply fits --" in ran.json["next_step"]
    assert ran.json["files"][:2] == [
        {"path": f"{diffs}/README.md", "patch": None, "reason": "documentation"},
        {"path": f"{diffs}/fits.patch", "patch": "fits", "reason": None},
    ]


def test_transcript(transcript, patchbay, diffs, saved, snapshot):
    transcript("add", diffs)
    patchbay("apply", "fits").ok()
    assert patchbay("status", "--check").status == 1  # as it said
    patchbay("remove", "stale", "rival", "--yes").ok()
    patchbay("status", "--check").ok()
    transcript("add", saved(diff(A, changed(A, 30))))
    transcript("add", saved(DIFF))
    transcript("add", saved(diff(A, f"import vllm.missing\n{A}"), "lone.patch"))
    assert transcript.text == snapshot
