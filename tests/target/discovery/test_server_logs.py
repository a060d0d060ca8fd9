"""Real processes and files. systemd is a stand-in: two scripts that print what its clients would."""

import os

import pytest

from patchbay._target.discovery import server_logs
from tests.support.servers import WAIT, console_script, started
from tests.support.venvs import numbered, unified


@pytest.fixture(autouse=True)
def systemd(tmp_path, monkeypatch):
    def install(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)

    install(systemctl="exit 1")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(server_logs, "in_container", lambda: False)
    return install


@pytest.mark.parametrize("output", ["2> {log}", "2> >(exec tee {log})"], ids=["file", "tee"])
def test_a_servers_file_is_found_while_it_runs_and_after_a_write_also_once_it_is_dead(
    venv, catalog, patchbay, tmp_path, output
):
    log = tmp_path / "serve.log"
    catalog.diff("one", unified("vllm/a.py", numbered(40), numbered(41)))
    command = f"exec {console_script(venv, WAIT)} serve model {output.format(log=log)}"
    with started("bash", "-c", command):
        patchbay("apply", "one").ok()
        log.write_text("KeyError: cured\nINFO Application startup complete.\nValueError: boom\n")
        (live,) = server_logs.find(venv.install, [])
    (dead,) = server_logs.find(venv.install, [])
    assert live == dead and dead.source == str(log)
    assert b"boom" in dead.content and b"cured" not in dead.content


def test_a_failed_units_journal_gives_its_last_failed_start(venv, systemd):
    units = (
        "Id=db.service\nExecStart={ path=/bin/db }\nActiveState=failed\n\n"
        f"Id=llm.service\nExecStart={{ path={venv.root}/bin/serve }}\nActiveState=activating\n"
    )
    journal = "Started llm.\nTraceback: first\nStarted llm.\nTraceback: second\nStarted llm.\nLoading\n"
    systemd(systemctl=f"[ $1 = --user ] || echo '{units}'", journalctl=f"printf '{journal}'")
    (log,) = server_logs.find(venv.install, [])
    assert (log.source, log.content) == (
        "journalctl --unit=llm.service",
        b"Started llm.\nTraceback: second\n",
    )
