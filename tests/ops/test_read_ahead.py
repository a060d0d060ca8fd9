import pytest

from patchbay._ops.environments import Scope
from patchbay._ops.read_ahead import reading_ahead
from patchbay._ops.serving import scan
from patchbay._ops.status import read
from patchbay._transports.connection import Connection
from tests.support.cluster import Cluster, changing_line
from tests.support.venvs import unified


@pytest.fixture
def cluster(tmp_path, catalog, monkeypatch):
    catalog.diff("plain", changing_line(5))
    catalog.diff("from-inside", changing_line(20).replace("vllm/a.py", "a.py"))
    catalog.diff("new-file", unified("vllm/new/c.py", None, "c = 1\n"))
    cluster = Cluster(tmp_path, catalog, monkeypatch, "a")
    cluster.nodes["a"].write("vllm/model_executor/models/deepseek_v2.py", "")  # which a built-in hook expects
    return cluster


@pytest.fixture
def sent(monkeypatch):
    names, call = [], Connection.call

    def noting(connection, function, *arguments):
        names.append(function.__name__)
        return call(connection, function, *arguments)

    monkeypatch.setattr(Connection, "call", noting)
    return names


def read_early_then_again(catalog, sent):
    """The calls that the first reading took. It must equal the second, which is made call by call."""
    scope = Scope("venv", ["ssh:a"], [str(catalog.root)])
    sent.clear()
    with reading_ahead(scope) as patches:
        (environment,) = scope.for_reading().environments
        early, _ = read(environment, patches), scan(environment)
    calls = list(sent)
    again = read(environment, patches)
    scope.close()
    assert "snapshot" in sent[len(calls) :]
    assert (early.survey.snapshot, early.statuses()) == (again.survey.snapshot, again.statuses())
    return calls


def test_a_node_is_read_in_one_round_trip(cluster, catalog, sent):
    cluster.patchbay("apply", "plain", "from-inside", "new-file").ok()
    (cluster.nodes["a"].site / "vllm/a.py").chmod(0o755)
    assert read_early_then_again(catalog, sent) == ["first_look"]


def test_a_patch_that_only_the_node_knows_is_read_with_a_further_call(cluster, catalog, sent):
    cluster.patchbay("apply", "new-file").ok()
    (catalog.root / "new-file.patch").unlink()
    assert read_early_then_again(catalog, sent) == ["first_look", "snapshot"]


def test_a_wrong_guess_changes_no_state(cluster, catalog, sent):
    catalog.diff("elsewhere", unified("absent/d.py", "d = 1\n", "d = 2\n"))
    assert len(read_early_then_again(catalog, sent)) > 1
