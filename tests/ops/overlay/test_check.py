import json
import os
import shutil
from pathlib import Path

import pytest

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Scope
from patchbay._ops.overlay import check
from tests.support.command import run_patchbay
from tests.support.venvs import Venv, numbered, unified

FIRST_FORMAT = Path(__file__).with_name("schema-1")


@pytest.fixture
def overlay(patchbay, catalog, tmp_path):
    edit = unified("vllm/a.py", numbered(40), numbered(40).replace("= 5\n", "= 'five'\n"))
    catalog.diff("five", edit + unified("vllm/extra/new.py", None, "new = 1\n"))
    patchbay("overlay", "five", "--output", tmp_path / "overlay").ok()
    return tmp_path / "overlay"


def failure(folder, *args):
    ran = run_patchbay("overlay", "--check", folder, *args)
    assert ran.status == 1
    return ran.out + ran.err


def rewrite_unnoticeably(path):
    """With the same size and time."""
    status = path.stat()
    path.write_text(path.read_text().replace("line_1 = 1", "line_1 = 2"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def add_file(root):
    (root / "vllm/extra").mkdir(exist_ok=True)
    (root / "vllm/extra/x.py").touch()


def test_it_holds_when_moved_or_imported_and_needs_no_catalog(overlay, venv, catalog, tmp_path):
    (overlay / "vllm/__pycache__").mkdir()
    (overlay / "vllm/__pycache__/a.pyc").touch()
    venv.edit("vllm/b.py", "other_1 = 1", "other_1 = 'not hidden by the overlay'")
    shutil.rmtree(catalog.root)
    moved = overlay.rename(tmp_path / "moved")
    assert run_patchbay("overlay", "--check", moved, "--json").ok().json["overlay"]["holds"] is True


@pytest.mark.parametrize(
    ("alter", "finding"),
    [
        (lambda root: rewrite_unnoticeably(root / "vllm/a.py"), "vllm/a.py has changed"),
        (lambda root: (root / "vllm/a.py").unlink(), "vllm/a.py is missing"),
        (add_file, "vllm/extra/x.py is new"),
    ],
)
@pytest.mark.parametrize("side", ["overlay", "install"])
def test_a_change_on_either_side_fails_by_name(overlay, venv, side, alter, finding):
    alter(overlay if side == "overlay" else venv.site)
    checked = check(str(overlay), Scope(), Dialogue())
    found = {"overlay": checked.altered, "install": checked.beneath[0][1]}
    assert not checked.holds and found == {"overlay": [], "install": [], side: [f"{finding}."]}


def test_a_pipe_in_the_overlay_is_not_waited_on(overlay):
    os.mkfifo(overlay / "pipe")
    assert "pipe cannot be read" in failure(overlay)


@pytest.mark.parametrize(("version", "finding"), [("0.36.0", "is now 0.36.0"), ("0.35.0", "another build")])
def test_another_build_fails_though_the_patched_file_is_the_same(overlay, venv, version, finding):
    venv.ship({"vllm/a.py": numbered(40), "vllm/b.py": "rebuilt = True\n"}, version)
    assert finding in failure(overlay)


def test_an_install_that_has_the_patch_by_now_is_told_apart(overlay, patchbay):
    patchbay("apply", "five").ok()
    assert "mounted or applied there" in failure(overlay)


def test_a_full_overlay_is_held_to_every_file_of_the_package(overlay, patchbay, venv, tmp_path):
    patchbay("overlay", "five", "--full", "--output", tmp_path / "full").ok()
    run_patchbay("overlay", "--check", tmp_path / "full").ok()
    venv.edit("vllm/b.py", "other_1 = 1", "other_1 = 2")
    assert "vllm/b.py has changed" in failure(tmp_path / "full")


def test_once_the_install_is_gone_another_can_be_named(overlay, venv, tmp_path):
    shutil.rmtree(venv.root)
    assert "against with --env PATH" in failure(overlay)
    run_patchbay("overlay", "--check", overlay, "--env", Venv(tmp_path / "twin").root).ok()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("{", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "no schema"),
        ({"schema": 2}, "newer Patchbay"),
        ({"output_sha256": None}, "output_sha256"),
        ({"covers": {"../outside": "/"}}, "covers"),
        ({"site_packages": "\0"}, "site_packages"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_receipt_is_refused(overlay, change, cause):
    receipt = overlay / "receipt.json"
    receipt.write_text(
        change if isinstance(change, str) else json.dumps(json.loads(receipt.read_text()) | change)
    )
    assert cause in failure(overlay)


def test_a_folder_that_is_no_overlay_is_refused(tmp_path):
    assert "receipt.json: no such file" in failure(tmp_path)


def test_an_overlay_in_the_first_format_still_checks(venv):
    """That folder stands for those that operators keep, so it is never made again."""
    venv.ship({"vllm/a.py": "speed = 1\n"})
    run_patchbay("overlay", "--check", FIRST_FORMAT, "--env", venv.root).ok()
    venv.write("vllm/a.py", "speed = 3\n")
    assert "vllm/a.py has changed" in failure(FIRST_FORMAT, "--env", venv.root)
