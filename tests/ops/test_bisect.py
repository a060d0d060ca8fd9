import shlex
import subprocess

import pytest

from patchbay._ops.bisect import HealthCheck, bisect
from patchbay._ops.dialogue import CancelledError
from patchbay._ops.environments import Scope
from patchbay._target.core.errors import PatchbayError
from tests.support.bisecting import apply_nine, has, is_gone, whole_state
from tests.support.cluster import changing_line
from tests.support.command import COMMAND
from tests.support.venvs import Venv, numbered, unified
from tests.support.watching import Watcher


@pytest.fixture
def nine(catalog, patchbay):
    apply_nine(catalog, patchbay)


@pytest.fixture
def search(venv, catalog):
    def run(script, dialogue=None):
        scope = Scope(str(venv.root), patches=[str(catalog.root)])
        check = HealthCheck(["sh", "-c", script])
        return bisect(scope.for_writing(), scope.catalog(), check, dialogue or Watcher())

    return run


@pytest.mark.parametrize("line", [4, 20, 24, 36])
def test_the_culprit_is_found_in_few_runs_and_nothing_is_changed(nine, search, venv, line):
    before = whole_state(venv)
    found = search(f"! {has(venv, line)}")
    assert found.culprit == f"p{line:02}" and len(found.runs) <= 2 + 4
    assert whole_state(venv) == before


def test_no_run_has_a_patch_without_what_it_needs_or_rests_on(search, patchbay, catalog, venv):
    base = numbered(40).replace("line_10 = ", "line_10 = 1000 + ")
    catalog.diff("z-base", changing_line(10))
    catalog.diff("m-cover", unified("vllm/a.py", base, base.replace("1000 + 10", "1000 + 11")))
    manifest = 'needs = ["m-cover"]\n[[edit]]\nkind = "diff"\nfrom = "x.diff"'
    catalog.folder("a-needy", manifest, {"x.diff": changing_line(30)})
    patchbay("apply", "z-base", "a-needy").ok()
    found = search(f"! grep -q '1000 + 11' {venv.site}/vllm/a.py")
    assert found.culprit == "m-cover"
    assert all(run.applied == ("z-base", "m-cover", "a-needy")[: len(run.applied)] for run in found.runs)
    patchbay("revert", *found.revert).ok()
    assert venv.read("vllm/a.py") == base


def test_the_command_can_ask_patchbay_what_is_on(nine, search, venv, catalog):
    status = [*COMMAND, f"--env={venv.root}", f"--patches={catalog.root}", "status", "p12", "--json"]
    assert search(f"{shlex.join(status)} | grep -q pristine").culprit == "p12"


def test_python_never_runs_the_bytecode_of_another_trial(search, patchbay, catalog, venv, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    shipped = numbered(40)
    for line in (10, 20, 30):  # Each keeps the file's size, which is all that a .pyc checks within a second.
        catalog.diff(f"p{line}", unified("vllm/a.py", shipped, shipped.replace(f"= {line}\n", "= 99\n")))
    patchbay("apply", "p10", "p20", "p30").ok()
    check = [str(venv.python), "-c", "import vllm.a; assert vllm.a.line_20 == 20"]
    assert search(shlex.join(check)).culprit == "p20"
    assert subprocess.run(check, capture_output=True).returncode == 1


def test_a_patch_that_someone_else_applied_is_tried_too(search, catalog, venv):
    catalog.diff("theirs", changing_line(8))
    venv.edit("vllm/a.py", "line_8 = ", "line_8 = 1000 + ")
    venv.edit("vllm/a.py", "line_30 = 30", "line_30 = 'by hand'")
    before = whole_state(venv)
    assert search(f"! {has(venv, 8)}").culprit == "theirs"
    assert whole_state(venv) == before


def test_a_server_that_a_run_leaves_behind_is_stopped(nine, search, tmp_path):
    with pytest.raises(PatchbayError, match="nothing to find"):
        search(f"sleep 600 & echo $! >{tmp_path}/pid")
    assert is_gone(tmp_path / "pid")


def test_with_nothing_applied_the_command_is_not_run(search, tmp_path):
    with pytest.raises(PatchbayError, match="nothing to bisect"):
        search(f"touch {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()


def test_a_command_that_edits_the_files_gives_no_verdict_and_its_edit_is_kept_aside(nine, search, venv):
    before = venv.contents()
    with pytest.raises(PatchbayError, match="means nothing"):
        search(f"{has(venv, 4)} && exit 1; echo 'mine = 1' >>{venv.site}/vllm/a.py")
    assert venv.contents() == before
    assert any(content.endswith(b"mine = 1\n") for content in venv.contents(store=True).values())


def test_it_can_be_cancelled(nine, search, venv):
    before = whole_state(venv)
    with pytest.raises(CancelledError):
        search(f"{has(venv, 4)} && exit 1; sleep 600", Watcher(cancel_when=lambda label, done: done == 1))
    assert whole_state(venv) == before


@pytest.mark.parametrize("at_run", [1, 2, 3])
@pytest.mark.parametrize("new_text", [numbered(41), numbered(40)], ids=["changed", "unchanged"])
def test_an_upgrade_in_any_run_stops_it_and_is_left_alone(nine, search, venv, tmp_path, at_run, new_text):
    upgrade = Venv(tmp_path / "upgrade")
    upgrade.ship({"vllm/a.py": new_text, "vllm/b.py": "new = 1\n"}, version="0.36.0")
    install = f"rm -r {venv.site}/vllm-*-info {venv.site}/vllm/a.py; cp -r {upgrade.site}/. {venv.site}"
    counted = f"echo >> {tmp_path}/runs; [ $(wc -l < {tmp_path}/runs) = {at_run} ]"
    with pytest.raises(PatchbayError, match="replaced by another build"):
        search(f"if {counted}; then {install}; fi; ! {has(venv, 20)}")
    assert venv.contents() == upgrade.contents()
