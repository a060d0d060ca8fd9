import os
import re
import shlex
import shutil
import subprocess

import pytest

from patchbay._target.audit import hooks_and_copies
from patchbay._target.core.install import digest
from tests.support.checkouts import commit, editable
from tests.support.cluster import Cluster
from tests.support.command import COMMAND, run_patchbay
from tests.support.index import Index, wheel_bytes
from tests.support.programs import require
from tests.support.releases import install_release, release_wheel
from tests.support.sshd import Sshd
from tests.support.venvs import Venv, numbered, unified

RECORD = "vllm-0.35.0.dist-info/RECORD"
TREE = '[[edit]]\nkind = "add-tree"\nfile = "drafter"\nfrom = "drafter"\n'
HOOK = (
    '[[edit]]\nkind = "runtime-hook"\nmodule = "vllm.a"\nfunction = "run"\ncode = "def run(module): pass"\n'
)


def line_patch(catalog, patch_id, number, path="vllm/a.py"):
    after = numbered(40).replace(f"line_{number} = {number}\n", f"line_{number} = {patch_id!r}\n")
    catalog.diff(patch_id, unified(path, numbered(40), after))


@pytest.fixture
def report(patchbay):
    return lambda *args: patchbay("audit", "--json", *args).ok().json["environments"][0]


@pytest.fixture
def files(report):
    return lambda *args: {
        file["path"]: (file["change"], file["patches"], file["explained"]) for file in report(*args)["files"]
    }


@pytest.fixture
def outside(report):
    return lambda: {
        entry["name"]: (entry["kind"], entry["owner"], entry["explained"])
        for entry in report()["outside"]
        if "/venv/" in entry["location"] or entry["kind"] == "copy"
    }


def test_an_untouched_install_is_clean_whatever_its_bytecode(venv, patchbay):
    venv.write("vllm/__pycache__/a.cpython-312.pyc", "bytecode")
    before = sorted(venv.root.rglob("*"))
    [found] = patchbay("audit", "--check", "--json").ok().json["environments"]
    assert (found["files"], found["accounted_for"]) == ([], True)
    assert sorted(venv.root.rglob("*")) == before


def test_modified_added_and_missing_files_fail_the_check(venv, patchbay, files):
    venv.write("vllm/a.py", "")
    venv.write("vllm/deep/new.json", "{}")
    (venv.site / "vllm/b.py").unlink()
    assert files() == {
        "vllm/a.py": ("modified", [], False),
        "vllm/b.py": ("missing", [], False),
        "vllm/deep/new.json": ("added", [], False),
    }
    assert patchbay("audit", "--check").status == 1


def test_transcript(venv, catalog, patchbay, transcript, snapshot, monkeypatch):
    """What matters most comes first, files are grouped by folder, and backups are folded."""
    monkeypatch.setattr(hooks_and_copies, "_standard_library", lambda install: [])  # Debian's has a hook.
    transcript("audit", "--check")
    line_patch(catalog, "fix", 5)
    patchbay("apply", "fix").ok()
    transcript("audit", "--check")
    for path in ("vllm/x/y/one.py", "vllm/x/y/two.py", "vllm/z/alone.py", "vllm/a.py.orig"):
        venv.write(path, "")
    venv.write("vllm/z.py", "def broken(:\n")
    venv.write("tuning.pth", "import triton; triton.fast = True\n")
    transcript("audit")
    transcript("audit", "--diff", "--check")
    transcript("audit", "absent")
    assert re.sub(r"\d\d:\d\d", "HH:MM", transcript.text) == snapshot


def test_the_command_shown_under_an_unknown_hook_removes_it_and_undo_returns_it(venv, patchbay):
    venv.write("tuning.pth", "import triton\n")
    (command,) = re.findall("Remove it with: patchbay (.*)", patchbay("audit").out)
    run_patchbay(*shlex.split(command)).ok()
    patchbay("audit", "--check").ok()
    patchbay("undo").ok()
    assert venv.read("tuning.pth") == "import triton\n"


def test_nodes_that_differ_show_the_diff_and_the_versions(tmp_path, catalog, monkeypatch):
    cluster = Cluster(tmp_path, catalog, monkeypatch, "abc")
    for node, version in zip(cluster.nodes.values(), ("5.0", "5.0", "5.1"), strict=True):
        node.ship({"transformers/__init__.py": ""}, version, "transformers")
    ran = cluster.patchbay("audit", "--check")
    assert (ran.status, "the same on all" in ran.out) == (1, False)
    assert "5.0  5.0  5.1  transformers" in ran.out
    cluster.nodes["b"].ship({"vllm/a.py": numbered(41), "vllm/b.py": numbered(40, "other")})
    said = cluster.patchbay("audit").ok().out
    assert "From node [1] to node [2]:" in said and said.count("+line_41 = 41") == 1
    document = cluster.patchbay("audit", "--json").json
    assert document["package_differences"] == [{"name": "transformers", "versions": ["5.0", "5.0", "5.1"]}]
    assert [(entry["path"], entry["from"], entry["to"]) for entry in document["node_diffs"]] == [
        ("vllm/a.py", 1, 2)
    ]


def test_an_edit_that_keeps_size_and_time_is_seen(venv, files):
    venv.ship({"vllm/_C.so": bytes(3 << 20)})
    status = (venv.site / "vllm/_C.so").stat()
    assert files() == {}
    venv.write("vllm/_C.so", bytes((3 << 20) - 1) + b"\1")
    os.utime(venv.site / "vllm/_C.so", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert list(files()) == ["vllm/_C.so"]


def test_patches_explain_a_file_whoever_applied_them(venv, catalog, patchbay, files):
    line_patch(catalog, "ours", 5)
    line_patch(catalog, "theirs", 30)
    patchbay("apply", "ours").ok()
    venv.edit("vllm/a.py", "line_30 = 30", "line_30 = 'theirs'")
    assert files() == {"vllm/a.py": ("modified", ["ours", "theirs"], True)}
    patchbay("audit", "--check").ok()


def test_a_further_edit_is_unexplained_and_its_diff_leaves_out_the_patch(venv, catalog, patchbay, files):
    line_patch(catalog, "fix", 5)
    patchbay("apply", "fix").ok()
    venv.edit("vllm/a.py", "line_30 = 30", "line_30 = 'stray'")
    assert files() == {"vllm/a.py": ("modified", ["fix"], False)}
    said = patchbay("audit").out
    assert "-line_30 = 30\n+line_30 = 'stray'\n" in said
    assert "line_5" not in said


def test_a_patch_that_the_release_already_had_is_no_part_of_an_edits_diff(venv, catalog, patchbay):
    line_patch(catalog, "fix", 5)
    shipped = numbered(40).replace("line_5 = 5", "line_5 = 'fix'")
    venv.ship({"vllm/a.py": shipped})
    venv.write("vllm/a.py.orig", shipped)
    venv.edit("vllm/a.py", "line_30 = 30", "line_30 = 'stray'")
    said = patchbay("audit").out
    assert "+line_30 = 'stray'" in said and "line_5" not in said


def test_a_tampered_patch_is_named_as_drifted(venv, catalog, patchbay):
    line_patch(catalog, "fix", 5)
    patchbay("apply", "fix").ok()
    venv.edit("vllm/a.py", "'fix'", "'tampered'")
    assert "vllm/a.py  unexplained (fix drifted here)" in patchbay("audit").out


def test_what_patches_bring_at_the_top_level_is_attributed(venv, catalog, patchbay, files, report):
    catalog.folder("tree", TREE, {"drafter/__init__.py": "x = 1\n"})
    catalog.folder("hook", HOOK)
    patchbay("apply", "tree", "hook").ok()
    found = files()
    assert found.pop("drafter/__init__.py") == ("added", ["tree"], True)
    assert list(found.values()) == [("added", ["hook"], True)] * 3
    assert [entry["patches"] for entry in report()["outside"] if entry["kind"] == "pth"] == [["hook"]]
    patchbay("audit", "--check").ok()
    venv.write("drafter/stray.py", "")
    assert files()["drafter/stray.py"] == ("added", [], False)


def test_another_package_is_checked_when_named_or_touched(venv, catalog, files):
    venv.ship({"flashinfer/__init__.py": "", "flashinfer/x.py": numbered(40)}, name="flashinfer_python")
    venv.write("flashinfer/__init__.py", "edited = 1\n")
    edited = {"flashinfer/__init__.py": ("modified", [], False)}
    assert files() == {}
    assert files("flashinfer") == files("FlashInfer-Python") == edited
    line_patch(catalog, "fix", 5, "flashinfer/x.py")
    assert files() == edited


@pytest.mark.parametrize("name", ["absent", "", "..", "../lib", "/etc", "vllm/a.py", ".patchbay", "a\0"])
def test_a_name_that_is_no_package_is_refused(patchbay, name):
    ran = patchbay("audit", name)
    assert (ran.status, "No package called" in ran.err) == (1, True)


def test_a_file_that_another_distribution_wrote_names_it(venv, patchbay):
    venv.ship({"vllm/a.py": "theirs = 1\n"}, version="2.0", name="vendor")
    assert "unexplained (installed by vendor 2.0)" in patchbay("audit").out


@pytest.mark.parametrize("package", ["vllm", "copied"])
def test_with_no_evidence_it_says_so_and_never_clean(venv, patchbay, package):
    venv.write("copied/__init__.py", "")
    if package == "vllm":
        (venv.site / RECORD).unlink()
    ran = patchbay("audit", package, "--check")
    assert (ran.status, f"no checksums for {package}" in ran.out, "clean" in ran.out.lower()) == (
        1,
        True,
        False,
    )


def test_a_row_without_a_hash_is_not_checked_and_not_clean(venv, patchbay):
    venv.write("vllm/c.py", "")
    venv.write(RECORD, venv.read(RECORD) + "vllm/c.py,,\nvllm/../../../pyvenv.cfg,sha256=x,1\n")
    ran = patchbay("audit", "--check")
    assert (ran.status, "Not checked: vllm/c.py" in ran.out, "pyvenv" in ran.out) == (1, True, False)


def test_links_into_a_cache_are_read_through(venv, tmp_path, files):
    (venv.site / "vllm/a.py").rename(tmp_path / "cached.py")
    (venv.site / "vllm/a.py").symlink_to(tmp_path / "cached.py")
    assert files() == {}
    (tmp_path / "cached.py").unlink()
    assert files() == {"vllm/a.py": ("missing", [], False)}


def test_pipes_loops_and_strange_names_neither_hang_nor_garble(venv, patchbay, files):
    for name in ("a.py", "b.py"):
        (venv.site / "vllm" / name).unlink()
    os.mkfifo(venv.site / "vllm/a.py")
    venv.write("vllm/b.py/inside.py", "")
    (venv.site / "vllm/loop").symlink_to(venv.site)
    (venv.site / "vllm/zero").symlink_to("/dev/zero")
    strange = os.fsdecode(b"vllm/\xff\x1b[2J\n.py")
    venv.write(strange, "")
    changes = {path: found[0] for path, found in files().items()}
    assert changes == {
        **dict.fromkeys(["vllm/a.py", "vllm/b.py"], "modified"),
        **dict.fromkeys(["vllm/b.py/inside.py", "vllm/loop", "vllm/zero", strange], "added"),
    }
    assert "\x1b" not in patchbay("audit", "--diff").ok().out


def test_an_editable_install_is_checked_against_git(venv, tmp_path, patchbay, files):
    package = editable(venv, tmp_path / "sources")
    (package / "link.py").symlink_to("a.py")
    commit(package.parent)
    (package / "_C.so").write_text("built")
    assert "against git's HEAD; 1 that git ignores" in patchbay("audit", "--check").ok().out
    (package / "a.py").write_text(numbered(41))
    (package / "b.py").rename(package / "c.py")
    assert [found[0] for found in files().values()] == ["modified", "missing", "added"]
    assert "+line_41 = 41" in patchbay("audit").out


def test_hooks_and_plugins_are_listed_and_only_a_strangers_fails_the_check(venv, patchbay, outside):
    points = "[console_scripts]\ntool = x:y\n[vllm.general_plugins]\nextra = plugin:register\n"
    shipped = {"plugin.pth": "import vllm\n", "plugin-1.0.dist-info/entry_points.txt": points}
    venv.ship(shipped, version="1.0", name="plugin")
    assert outside() == {
        "plugin.pth": ("pth", "plugin 1.0", True),
        "extra": ("plugin", "plugin 1.0", True),
    }
    patchbay("audit", "--check").ok()
    venv.write("sitecustomize.py", "import os\n")
    assert outside()["sitecustomize.py"] == ("sitecustomize", None, False)
    venv.write("stray.pth", "import stray\n")
    venv.write("stray.py", "import vllm.envs\n")
    assert outside()["stray.pth"] == ("pth", None, False)
    assert patchbay("audit", "--check").status == 1


def test_a_second_copy_fails_the_check_only_if_python_imports_it(venv, tmp_path, monkeypatch, outside):
    copy = Venv(tmp_path / "copy")
    venv.write("later.pth", f"{copy.site}\n")
    assert outside() == {"vllm": ("copy", None, True)}
    monkeypatch.setenv("PYTHONPATH", os.fspath(copy.site))
    assert outside() == {"vllm": ("copy", None, False)}


def test_a_leftover_folder_that_hides_an_editable_install_is_reported(venv, tmp_path, outside):
    editable(venv, tmp_path / "sources")
    venv.write("vllm/left_behind.py", "")
    assert outside()["vllm"] == ("copy", None, False)


def test_a_wheel_gives_diffs_only_where_its_hashes_agree(venv, tmp_path, patchbay):
    wheel = tmp_path / "vllm.whl"
    wheel.write_bytes(wheel_bytes("0.35.0", {"vllm/a.py": numbered(40), "vllm/b.py": "another = 'build'\n"}))
    venv.edit("vllm/a.py", "line_7 = 7", "line_7 = 8")
    venv.edit("vllm/b.py", "other_7 = 7", "other_7 = 8")
    assert "No diff: vllm/a.py: the original file isn't available" in patchbay("audit", "--diff").out
    said = patchbay("audit", "--wheel", wheel).ok().out
    assert "-line_7 = 7\n+line_7 = 8\n" in said
    assert "No diff: vllm/b.py: the wheel does not hold" in said
    assert "another" not in said


@pytest.mark.parametrize("make", [lambda path: None, os.mkfifo, os.mkdir, lambda path: path.write_text("PK")])
def test_a_file_that_is_no_wheel_is_refused(tmp_path, patchbay, make):
    make(tmp_path / "vllm.whl")
    ran = patchbay("audit", "--wheel", tmp_path / "vllm.whl")
    assert (ran.status, "Cannot read the wheel" in ran.err) == (1, True)


def test_the_published_wheel_is_fetched_only_on_request_and_need(venv, patchbay, monkeypatch):
    venv.ship({"vllm/a.py": "a = 1\n"}, version="0.35.0+cu130")
    with Index(monkeypatch) as index:
        index.publish("0.35.0", {"vllm/a.py": "a = 1\n"})
        patchbay("audit", "--fetch").ok()
        venv.write("vllm/a.py", "a = 2\n")
        patchbay("audit", "--diff").ok()
        assert index.seen == []
        assert "-a = 1\n+a = 2\n" in patchbay("audit", "--fetch").ok().out


@pytest.mark.real
def test_what_this_user_may_not_read_is_neither_missing_nor_clean(venv):
    venv.ship({"vllm/a.py": "", "vllm/closed/b.py": ""})
    for name in ("a.py", "closed"):
        (venv.site / "vllm" / name).chmod(0)
    powerless = [*require("unshare"), "--user", *COMMAND]
    ran = subprocess.run([*powerless, "--env", venv.root, "audit", "--check"], capture_output=True, text=True)
    assert ran.returncode == 1
    for path in ("vllm/a.py", "vllm/closed", "vllm/closed/b.py"):
        assert f"Not checked: {path}: permission denied" in ran.stdout


@pytest.mark.real
def test_files_that_differ_between_nodes_are_named_though_each_node_is_clean(monkeypatch):
    with Sshd() as sshd:
        sshd.use(monkeypatch)
        one, two = (Venv(sshd.add_host(name) / "venv") for name in ("one", "two"))
        nodes = ["--on", "ssh:one", "--on", "ssh:two", "--env", "venv"]
        assert "the same on all 2 nodes" in run_patchbay(*nodes, "audit", "--check").ok().out
        one.ship({"vllm/a.py": "1", "vllm/b.py": "b"})
        two.ship({"vllm/a.py": "2"})
        ran = run_patchbay(*nodes, "audit", "--check", "--json")
        assert ran.status == 1
        assert ran.json["differences"] == [
            {"path": "vllm/a.py", "sha256": [digest(b"1"), digest(b"2")]},
            {"path": "vllm/b.py", "sha256": [digest(b"b"), None]},
        ]
        assert "absent   vllm/b.py" in run_patchbay(*nodes, "audit").ok().out
        two.write("vllm/stray.py", "")
        hint = f"patchbay restore vllm/stray.py --on ssh:two --env {two.root}\n"
        assert hint in run_patchbay(*nodes, "audit").out
        run_patchbay(*nodes, "restore", "vllm/stray.py").ok()
        assert "vllm/stray.py" not in two.contents()


@pytest.mark.real
def test_a_real_release_is_audited_and_restored_from_its_wheel(tmp_path):
    release = install_release("0.35.0", tmp_path / "real", whole=True)

    def patchbay(*args):
        return run_patchbay("--env", release.root, *args)

    patchbay("apply", "hybrid-loader").ok()
    patchbay("audit", "--check").ok()
    release.edit("vllm/envs.py", "import os", "import os  # edited")
    shutil.rmtree(release.site / "vllm/lora/ops")
    assert patchbay("audit", "--check").status == 1
    patchbay("restore", "vllm", "--wheel", release_wheel("0.35.0")).ok()
    [file] = patchbay("audit", "--check", "--json").ok().json["environments"][0]["files"]
    assert file["patches"] == ["hybrid-loader"]
    shutil.rmtree(release.root)
