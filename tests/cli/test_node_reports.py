"""What is said of several nodes: each by name, and nothing twice."""

import pytest

from patchbay._cli.terminal import Terminal
from patchbay._target.transaction import phases
from patchbay._transports.route import Route
from patchbay._transports.targets import route_to
from tests.support.cluster import Cluster, changing_line


@pytest.fixture
def cluster(tmp_path, catalog, monkeypatch):
    catalog.diff("one", changing_line(10))
    return Cluster(tmp_path, catalog, monkeypatch, "ab")


@pytest.mark.parametrize("command", ["status", "audit"])
def test_a_node_is_headed_once_with_its_number(cluster, command):
    said = cluster.patchbay(command).ok().out
    assert "[2] ssh:b " in said and said.count("ssh:b") == 1


def test_an_undo_on_one_node_speaks_of_the_other(cluster):
    cluster.patchbay("apply", "one", on="a").ok()
    assert "took no part" in cluster.patchbay("undo").ok().out.rpartition("ssh:b /")[2]


def test_a_refusal_that_nodes_share_is_given_once(cluster):
    for venv in cluster.nodes.values():
        venv.edit("vllm/a.py", "line_10 = 10", "line_10 = 0")
    said = cluster.patchbay("apply", "one").err
    assert said.count("so nothing was written") == 1 and "ssh:a" in said and "ssh:b" in said


def test_a_traceback_that_nodes_share_is_given_once(cluster, catalog):
    manifest = 'probe = "probe.py"\n[[edit]]\nkind = "append"\nfile = "vllm/a.py"\ncode = "x = 1"\n'
    catalog.folder("probed", manifest, {"probe.py": "assert False, 'no'\n"})
    cluster.patchbay("apply", "probed").ok()
    ran = cluster.patchbay("verify")
    assert ran.status == 1 and ran.out.count("As on ssh:a") == 1


def test_a_node_that_dies_in_a_bisect_is_not_called_a_failed_write(cluster):
    cluster.patchbay("apply", "one").ok()
    cluster.instead_of("b", phases.swap, lambda link, _: cluster.kill(link, True))
    assert "The bisect stopped" in cluster.patchbay("bisect", "--", "false").err


def test_advice_for_a_container_behind_ssh_names_the_host():
    spec = "ssh:spark2/docker:n"
    route = route_to(spec, spec, Route())
    assert route.explain("No such container: n")[1].endswith("ssh spark2 docker ps --all")
    assert route.engine.typed("unpause") == "ssh spark2 docker unpause n"


def test_a_log_gets_each_stage_once_though_nodes_take_turns(capsys):
    terminal = Terminal()
    for label in "abab":
        terminal.progress(label, 1, 2)
    assert capsys.readouterr().err == "a\nb\n"


def test_the_progress_of_verify_names_its_node(cluster, monkeypatch):
    cluster.patchbay("apply", "one").ok()
    labels = []
    monkeypatch.setattr(Terminal, "progress", lambda _, label, *rest: labels.append(label))
    cluster.patchbay("verify").ok()
    assert {label.partition(": ")[0] for label in labels} == {"ssh:a", "ssh:b"}
