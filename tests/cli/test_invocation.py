import os

import pytest

from tests.support.command import run_patchbay
from tests.support.one_patch import A, state
from tests.support.venvs import Venv

pytestmark = pytest.mark.usefixtures("one")


@pytest.mark.parametrize(
    "words", [["status"], ["diff", "one"], ["envs"], ["log"], ["apply", "one", "--dry-run"], ["recover"], []]
)
def test_looking_writes_nothing(patchbay, venv, words):
    before = sorted(venv.root.rglob("*")), venv.contents(store=True)
    patchbay(*words).ok()
    assert (sorted(venv.root.rglob("*")), venv.contents(store=True)) == before


def test_the_envelope_has_the_contracts_keys(patchbay, venv):
    document = patchbay("--json", "status", "one").ok().json
    [environment] = document["environments"]
    assert document["schema"] == 1
    expected = {
        "target": "local",
        "site_packages": os.fspath(venv.site),
        "python": os.fspath(venv.python),
        "vllm_version": "0.35.0",
        "interrupted": False,
    }
    assert expected.items() <= environment.items()
    [patch] = environment["patches"]
    assert {"id": "one", "state": "pristine", "reason": None, "files": ["vllm/a.py"]}.items() <= patch.items()
    assert patch["title"] == "Make line ten larger"


def test_read_only_refuses_a_write(patchbay):
    assert patchbay("--read-only", "apply", "one").status == 1
    assert state(patchbay) == "pristine"


def test_a_write_does_not_guess_among_environments(tmp_path, venv, catalog, monkeypatch):
    other = Venv(tmp_path / "other")
    monkeypatch.chdir(tmp_path)
    refused = run_patchbay("apply", "one", "--patches", catalog.root)
    assert refused.status == 1
    assert f"--env {venv.root}" in refused.err
    assert f"--env {other.root}" in refused.err
    assert venv.read("vllm/a.py") == other.read("vllm/a.py") == A


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["apply", "onr"], "Did you mean one?"),
        (["status", "onr"], "Did you mean one?"),
        (["aply", "one"], "Did you mean apply?"),
        (["apply"], "patchbay status"),
        (["apply", "one", "--env", "another"], "once for each"),
        (["--demo", "status"], "takes no command"),
        (["revert", "one", "--all"], "--all"),
        (["status", "--frob"], "patchbay status --help"),
        (["status", "--patches", "no-such-folder"], "not a folder"),
    ],
)
def test_wrong_usage_exits_2_with_a_way_forward(patchbay, words, hint):
    refused = patchbay(*words, "--json")
    assert refused.status == 2
    assert hint in refused.err
    assert refused.json["error"]["title"]


@pytest.mark.parametrize(
    ("words", "step", "names_log", "names_catalog"),
    [
        (["add", "fix.patch", "--replace"], "commands.make.add", False, True),
        (["port", "one"], "commands.upgrade.start_ports", False, True),
        (["apply", "one"], "write_command.carry_out", True, False),
        (["capture", "--id", "c", "--", "true"], "commands.make.capture_command", True, True),
        (["status"], "commands.look.show_status", False, False),
    ],
)
def test_an_interrupt_speaks_of_what_the_command_changes(
    patchbay, monkeypatch, words, step, names_log, names_catalog
):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"patchbay._cli.{step}", interrupt)
    ran = patchbay(*words)
    assert ran.status == 130 and "Interrupted." in ran.err
    assert ("patchbay log" in ran.err, "your catalog" in ran.err) == (names_log, names_catalog)
