"""The restart that fits how the server runs."""

import re
import subprocess
import time

import pytest

from patchbay._ops.environments import Environment
from patchbay._ops.serving import Serving
from patchbay._ops.status import Server
from patchbay._reports.servers import restart_report
from patchbay._target.core.install import Process, Supervisor
from patchbay._target.discovery import supervisors
from patchbay._transports.link import LocalLink
from tests.support.cluster import Cluster, changing_line
from tests.support.servers import RETITLE, WAIT, add_setproctitle, serving, started

BACK = "The files are back to what vLLM"


@pytest.fixture(autouse=True)
def patches(catalog):
    catalog.diff("one", changing_line(10))
    catalog.diff("two", changing_line(30))


def test_a_bare_process_gets_a_command_that_stops_it(patchbay, venv):
    with serving(venv) as pid:
        said = patchbay("apply", "one").ok().out
        assert f"Restart needed: vLLM (pid {pid})" in said and f"\n  kill {pid}\n" in said
        assert f"kill {pid}\n" in patchbay("status").out and f"kill {pid}\n" in patchbay("envs").out


def test_the_command_reaches_the_node_that_it_is_for(tmp_path, catalog, monkeypatch):
    cluster = Cluster(tmp_path, catalog, monkeypatch, "ab")
    with serving(cluster.nodes["b"]) as pid:
        assert re.findall(r".*kill.*", cluster.patchbay("apply", "one").ok().out) == [f"  ssh b kill {pid}"]


@pytest.mark.parametrize(
    ("group", "command"),
    [
        ("/system.slice/llm@big.service", "sudo systemctl restart llm@big.service"),
        ("/user.slice/user@1000.service/app.slice/llm.service", "systemctl --user restart llm.service"),
        ("/user.slice/user@1000.service/app.slice/tmux-spawn-1.scope", "kill"),
        ("/user.slice/user-1000.slice/session-3.scope", "kill"),
        ("/system.slice/ssh.service", "kill"),
    ],
)
def test_a_systemd_unit_is_told_from_a_login(patchbay, venv, monkeypatch, group, command):
    read = supervisors.text_or_empty
    with serving(venv) as pid:
        own = f"/proc/{pid}/cgroup"
        monkeypatch.setattr(
            supervisors, "text_or_empty", lambda at: f"0::{group}\n" if at == own else read(at)
        )
        assert f"\n  {command}" in patchbay("apply", "one").ok().out


def test_a_service_that_only_opened_the_servers_terminal_is_not_its_own(venv, monkeypatch):
    monkeypatch.setattr(supervisors, "text_or_empty", lambda path: "0::/system.slice/jupyter.service\n")
    with serving(venv) as pid:
        assert not supervisors.supervisor_of(pid).kind


def test_a_server_that_ends_while_it_is_looked_at_has_no_supervisor(monkeypatch):
    answers = iter([7, None, 7])  # its parent, none above that, and its session; then it is gone
    monkeypatch.setattr(supervisors, "stat_field", lambda pid, number: next(answers, None))
    monkeypatch.setattr(supervisors, "text_or_empty", lambda path: "")
    assert supervisors.supervisor_of(4_000_000) == Supervisor()


def test_rays_workers_are_restarted_from_the_head_and_idle_ones_do_not_count(patchbay, venv):
    add_setproctitle(venv)
    worker, idle = (
        RETITLE.replace("VLLM::EngineCore", title) + WAIT
        for title in ("ray::RayWorkerWrapper.execute_method", "ray::IDLE")
    )
    with started(venv.python, "-c", worker) as pid, started(venv.python, "-c", idle):
        said = patchbay("apply", "one").ok().out
    assert f"(pid {pid})" in said and "head node" in said and "kill" not in said


def test_files_that_are_back_to_what_the_server_started_with_need_no_restart(patchbay, venv):
    patchbay("apply", "two").ok()
    time.sleep(0.03)
    with serving(venv):
        assert BACK not in patchbay("apply", "one").ok().out
        for ran in (patchbay("undo").ok(), patchbay("status").ok(), patchbay("envs").ok()):
            assert BACK in ran.out and "restart needed" not in ran.out.lower()
        assert patchbay("status", "--json").json["environments"][0]["files_as_started"]
        assert "Restart needed" in patchbay("revert", "two").ok().out


@pytest.mark.parametrize("path", ["vllm/a.py", "vllm/b.py"])
def test_an_edit_since_the_start_still_needs_the_restart(patchbay, venv, path):
    patchbay("apply", "two").ok()
    time.sleep(0.03)
    with serving(venv):
        subprocess.run(["sed", "-i", "s/_20 = 20/_20 = 0/", venv.site / path], check=True)
        patchbay("apply", "one").ok()
        assert "Restart needed" in patchbay("undo").ok().out


@pytest.mark.parametrize(
    ("engine", "words", "command"),
    [
        ("docker", "--rm by a Docker older than 24", "docker restart 3f2a"),
        ("podman", "unless it was run with --rm", "podman restart 3f2a"),
        ("kubernetes", "built into its image", None),
    ],
)
def test_from_inside_a_container_the_advice_fits_its_engine(venv, engine, words, command):
    server = Server(Process(1, "vllm serve", 0.0, Supervisor("container", "3f2a", engine, True)), True)
    _, way, *commands = restart_report(Environment(LocalLink(), venv.install), Serving([server]))
    assert words in way.message and [line[-1][0] for line in commands] == ([command] if command else [])
