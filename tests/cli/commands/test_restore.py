import os

import pytest

from tests.support.checkouts import editable
from tests.support.index import wheel_bytes
from tests.support.venvs import numbered, unified

SHIPPED = {"vllm/a.py": numbered(40), "vllm/b.py": numbered(40, "other")}


@pytest.fixture
def wheel(tmp_path):
    (tmp_path / "vllm.whl").write_bytes(wheel_bytes("0.35.0", SHIPPED))
    return tmp_path / "vllm.whl"


@pytest.fixture
def apply(catalog, patchbay):
    def apply(*paths):
        catalog.diff(
            "fix", "".join(unified(p, SHIPPED[p], SHIPPED[p].replace("_5 = 5", "_5 = 0")) for p in paths)
        )
        patchbay("apply", "fix").ok()

    return apply


def test_transcript(venv, apply, transcript, snapshot):
    transcript("restore", "vllm/a.py")
    transcript("restore", "vllm/typo.py")
    apply("vllm/a.py", "vllm/b.py")
    transcript("restore", "vllm/a.py")
    transcript("restore", "vllm/a.py", "vllm/b.py", "--dry-run")
    transcript("restore", "vllm/a.py", "--force")
    assert transcript.text == snapshot


def test_each_kind_of_difference_goes_back_and_undo_returns_it(venv, patchbay, wheel):
    shipped = venv.contents()
    venv.write("vllm/a.py", "not even (python")
    venv.write("vllm/new/stray.py", "stray = 1\n")
    (venv.site / "vllm/b.py").unlink()
    edited = venv.contents()
    patchbay("restore", "vllm/a.py", "vllm/b.py", "vllm/new/stray.py", "--wheel", wheel).ok()
    assert venv.contents() == shipped
    patchbay("undo").ok()
    assert venv.contents() == edited


def test_a_file_that_is_as_it_shipped_changes_nothing(venv, patchbay):
    before = venv.contents(store=True)
    patchbay("restore", "vllm/a.py").ok()
    assert venv.contents(store=True) == before


def test_a_dry_run_shows_the_diff_and_writes_nothing(venv, patchbay, wheel):
    venv.edit("vllm/a.py", "line_7 = 7", "line_7 = 8")
    before = venv.contents(store=True)
    assert "-line_7 = 8\n+line_7 = 7" in patchbay("restore", "vllm/a.py", "--wheel", wheel, "-n").ok().out
    assert venv.contents(store=True) == before


def test_an_absolute_path_names_the_same_file(venv, patchbay, wheel):
    venv.write("vllm/a.py", "")
    patchbay("restore", venv.site / "vllm/a.py", "--wheel", wheel).ok()
    assert venv.read("vllm/a.py") == numbered(40)


def test_a_folder_means_its_unexplained_files_and_spares_patches(venv, patchbay, wheel, apply):
    apply("vllm/a.py")
    patched = venv.contents()
    venv.write("vllm/b.py", "")
    patchbay("restore", "vllm/", "--wheel", wheel).ok()
    assert venv.contents() == patched


def test_the_store_gives_the_bytes_and_the_patch_that_goes_is_named(venv, patchbay, apply):
    apply("vllm/a.py")
    venv.edit("vllm/a.py", "line_30 = 30", "line_30 = 0")
    assert "This takes off fix too." in patchbay("restore", "vllm/a.py").ok().out
    assert venv.read("vllm/a.py") == numbered(40)
    fix = patchbay("status", "--json").patches["fix"]
    assert (fix["state"], fix["lost"]) == ("pristine", None)
    patchbay("undo").ok()
    assert patchbay("status", "--json").patches["fix"]["state"] == "patched"


def test_leaving_a_patch_half_applied_takes_force(venv, patchbay, apply):
    apply("vllm/a.py", "vllm/b.py")
    patched = venv.contents()
    assert (patchbay("restore", "vllm/a.py").status, venv.contents()) == (1, patched)
    patchbay("restore", "vllm/a.py", "--force").ok()
    assert venv.read("vllm/a.py") == numbered(40)


def test_one_file_without_shipped_bytes_stops_all(venv, tmp_path, patchbay):
    wheel = tmp_path / "other.whl"
    wheel.write_bytes(wheel_bytes("0.35.0", {**SHIPPED, "vllm/b.py": "another = 'build'\n"}))
    for path in SHIPPED:
        venv.write(path, "edited = 1\n")
    before = venv.contents(store=True)
    ran = patchbay("restore", "vllm", "--wheel", wheel)
    assert (ran.status, "vllm/b.py: the wheel does not hold" in ran.err) == (1, True)
    assert venv.contents(store=True) == before


def test_with_no_evidence_nothing_is_removed(venv, patchbay):
    venv.write("copied/__init__.py", "")
    (venv.site / "vllm-0.35.0.dist-info/RECORD").unlink()
    before = venv.contents(store=True)
    for path in ("vllm/a.py", "vllm", "copied", "copied/__init__.py"):
        ran = patchbay("restore", path)
        assert (ran.status, "no checksums from install time" in ran.err) == (1, True)
    assert venv.contents(store=True) == before


def test_a_deleted_program_comes_back_executable(venv, patchbay):
    venv.ship({"vllm/tool": "#!/bin/sh\n"})
    (venv.site / "vllm/tool").rename(venv.site / "vllm/tool.bak")
    patchbay("restore", "vllm/tool").ok()
    assert os.access(venv.site / "vllm/tool", os.X_OK)


def test_a_stray_hook_can_be_removed(venv, patchbay):
    shipped = venv.contents()
    venv.write("stray.pth", "import vllm\n")
    patchbay("restore", "stray.pth").ok()
    assert venv.contents() == shipped


@pytest.mark.parametrize(
    "path",
    [
        "",
        "/",
        "vllm/typo.py",
        "../../../pyvenv.cfg",
        "{root}/pyvenv.cfg",
        "vllm/out/pyvenv.cfg",
        "vllm/out",
        "vllm-0.35.0.dist-info/RECORD",
    ],
)
def test_a_path_that_is_no_file_of_a_package_is_refused(venv, patchbay, path):
    (venv.site / "vllm/out").symlink_to(venv.root)
    before = sorted(venv.root.rglob("*"))
    assert patchbay("restore", path.format(root=venv.root)).status == 1
    assert sorted(venv.root.rglob("*")) == before


def test_a_hard_linked_twin_keeps_its_bytes(venv, tmp_path, patchbay, wheel):
    venv.write("vllm/a.py", "edited = 1\n")
    os.link(venv.site / "vllm/a.py", tmp_path / "twin.py")
    patchbay("restore", "vllm/a.py", "--wheel", wheel).ok()
    assert (tmp_path / "twin.py").read_text() == "edited = 1\n"


def test_an_editable_install_goes_back_to_head_and_keeps_what_was_built(venv, tmp_path, patchbay):
    package = editable(venv, tmp_path / "sources")
    for name in ("a.py", "_C.so"):
        (package / name).write_text("edited = 1\n")
    assert "git ignores it" in patchbay("restore", "vllm/_C.so").err
    patchbay("restore", "vllm").ok()
    assert ((package / "a.py").read_text(), (package / "_C.so").exists()) == (numbered(40), True)
