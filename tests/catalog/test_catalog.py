import os

import pytest

from patchbay._catalog import patch
from patchbay._ops.user_folders import user_catalog
from tests.support.venvs import numbered, unified

A = numbered(40)
DIFF = unified("vllm/a.py", A, A + "x = 1\n")
EDIT = '[[edit]]\nkind = "replace"\nfile = "vllm/a.py"\nold = "line_9 = 9\\n"\nnew = "line_9 = 0\\n"\n'


def statuses(patchbay, *words):
    return patchbay("status", "--json", *words).ok().patches


def test_the_earlier_catalog_wins_and_status_names_the_other(patchbay, catalog):
    catalog.diff("hybrid-loader", DIFF)
    os.makedirs(user_catalog())
    with open(f"{user_catalog()}/hybrid-loader.diff", "w") as file:
        file.write(DIFF)
    status = statuses(patchbay)["hybrid-loader"]
    assert status["source"] == str(catalog.root / "hybrid-loader.patch")
    assert len(status["shadows"]) == 2
    assert f"{user_catalog()}/hybrid-loader.diff" in patchbay("status").out


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("title = ", "is not valid TOML"),
        ('title = "x"', "edit is missing"),
        ("title = 3\n" + EDIT, "title must be a string"),
        ('titel = "x"\n' + EDIT, "titel is not a known key; did you mean `title`"),
        ('needs = "other"\n' + EDIT, "needs must be a list of strings"),
        ('versions = "0.20"\n' + EDIT, "versions must be a range"),
        (EDIT.replace("[[edit]]", "[edit]"), "edit must be written as [[edit]]"),
        (EDIT.replace("replace", "swap"), 'edit[1].kind is "swap"'),
        *(
            (EDIT.replace("replace", kind), f'kind is "{kind}", which is none of add-definition, ')
            for kind in ("", "add_file", "--init--", "diff.os", "../edit")
        ),
        (EDIT + EDIT.replace("file =", "fiel ="), "edit[2].file is missing; `fiel` may be it"),
        (EDIT + 'needs = ["x"]', "edit[1].needs is not a known key"),
        (EDIT.replace("vllm/a.py", "../a.py"), "edit[1].file leaves its folder"),
        (EDIT.replace("vllm/a.py", "/etc/a.py"), "edit[1].file is absolute"),
        (EDIT.replace("vllm/a.py", "vllm-0.35.0.dist-info/RECORD"), "no patch may change"),
        ('probe = "none.py"\n' + EDIT, "probe names none.py: No such file"),
        ('probe = "../good.patch"\n' + EDIT, "outside the patch's own folder"),
        (EDIT + '[[check]]\nkind = "lint"', 'check[1].kind must be "import-boundary"'),
        ("x = " + "[" * 5000, "patch.toml"),
        (b'title = "caf\xe9"\n', "patch.toml:1: this is not UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_is_named_by_file_and_key_and_hides_no_other_patch(patchbay, catalog, manifest, message):
    catalog.folder("bad", manifest)
    catalog.diff("good", DIFF)
    patches = statuses(patchbay)
    assert (patches["bad"]["state"], patches["good"]["state"]) == ("invalid", "pristine")
    assert str(catalog.root / "bad/patch.toml") in patches["bad"]["reason"]
    assert message in patches["bad"]["reason"]
    assert patchbay("status", "--check").status == patchbay("apply", "bad").status == 1
    patchbay("apply", "good").ok()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_manifest_reads_the_same_however_it_was_saved(patchbay, catalog, venv, encoding, newline):
    manifest = EDIT.replace('"line_9 = 0\\n"', "'''\nline_9 = 'é'\n'''")
    catalog.folder("x", manifest.replace("\n", newline).encode(encoding))
    patchbay("apply", "x").ok()
    assert venv.read("vllm/a.py") == A.replace("line_9 = 9", "line_9 = 'é'")


def test_a_link_out_of_the_patchs_folder_is_refused(patchbay, catalog, tmp_path):
    (tmp_path / "secret").write_text("key = 1\n")
    catalog.folder("x", '[[edit]]\nkind = "add-tree"\nfile = "extra"\nfrom = "extra"', {"extra/a.py": ""})
    (catalog.root / "x/extra/b.py").symlink_to(tmp_path / "secret")
    assert "outside the patch's own folder" in statuses(patchbay)["x"]["reason"]


def test_a_pipe_an_oversized_file_and_a_mod_are_each_listed_with_their_cause(patchbay, catalog):
    os.mkfifo(catalog.root / "pipe.patch")
    with open(catalog.root / "huge.patch", "wb") as file:
        file.truncate(patch.MAX_PATCH_BYTES + 1)
    (catalog.root / "mod").mkdir()
    (catalog.root / "mod/run.sh").write_text("exit 1")
    patches = statuses(patchbay)
    assert "a pipe or a device, not a file" in patches["pipe"]["reason"]
    assert "larger than 64 MiB" in patches["huge"]["reason"]
    assert "patchbay add" in patches["mod"]["reason"]


def test_a_mails_subject_is_the_title(patchbay, catalog):
    catalog.diff("x", "From 1234 Mon Sep 17 00:00:00 2001\nSubject: [PATCH 1/2] Fix the page\n\n---\n" + DIFF)
    assert statuses(patchbay)["x"]["title"] == "Fix the page"


def test_looking_runs_nothing_from_a_catalog(patchbay, catalog, tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\ndef hook(module): ...\n"
    hook = '[[edit]]\nkind = "runtime-hook"\nmodule = "vllm.a"\nfrom = "hook.py"\nfunction = "hook"'
    catalog.folder("x", 'probe = "probe.py"\n' + hook, {"probe.py": trap, "hook.py": trap})
    for words in (["status"], ["diff", "x"], ["apply", "x"], ["status"], ["envs"], ["revert", "x"]):
        patchbay(*words).ok()
    assert not (tmp_path / "ran").exists()


def test_two_different_diffs_with_one_id_are_refused(patchbay, catalog, venv):
    catalog.diff("fix", DIFF)
    (catalog.root / "fix.diff").write_text(DIFF.replace("x = 1", "x = 2"))
    ran = patchbay("apply", "fix")
    assert ran.status and "fix.diff" in ran.err and "fix.patch" in ran.err
    assert venv.read("vllm/a.py") == A
    (catalog.root / "fix.diff").write_text(DIFF)
    patchbay("apply", "fix").ok()
