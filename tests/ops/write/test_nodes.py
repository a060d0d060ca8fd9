import os
import re
import signal
import subprocess

import pytest

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Scope
from patchbay._ops.write.commit import commit
from patchbay._ops.write.proposal import propose
from patchbay._planning.change.plan import Intent
from patchbay._target.store import history
from patchbay._target.store.store_files import Store, encode
from patchbay._target.system import subprocesses
from patchbay._target.transaction import phases
from tests.support.cluster import Cluster, changing_line
from tests.support.command import COMMAND
from tests.support.programs import PATIENCE_SECONDS, wait_until

AS_BEFORE = "rolled back; as it was before"


@pytest.fixture
def cluster(tmp_path, catalog, monkeypatch):
    catalog.diff("one", changing_line(10) + changing_line(10, "vllm/b.py"))
    catalog.diff("two", changing_line(30))
    return Cluster(tmp_path, catalog, monkeypatch)


def stands(ran):
    """The report's last word on each node."""
    return dict(re.findall(r"^  ssh:(\w) \S+: (.*)", ran.err, re.MULTILINE))


def applied(cluster):
    environments = cluster.patchbay("status", "--json").ok().json["environments"]
    return [
        [patch["id"] for patch in each["patches"] if patch["state"] == "patched"] for each in environments
    ]


def killed(cluster, for_good, after=False):
    def fault(link, proceed):
        if after:
            proceed()
        cluster.kill(link, for_good)

    return fault


def test_one_undo_takes_a_write_back_on_every_node(cluster):
    before = cluster.contents()
    cluster.patchbay("apply", "one").ok()
    assert applied(cluster) == [["one"]] * 3
    cluster.patchbay("undo").ok()
    assert cluster.contents() == before
    cluster.patchbay("redo").ok()
    assert applied(cluster) == [["one"]] * 3


def test_undo_leaves_alone_a_node_that_the_write_did_not_change(cluster):
    cluster.patchbay("apply", "one", on="a").ok()
    cluster.patchbay("apply", "one").ok()
    cluster.patchbay("undo").ok()
    assert applied(cluster) == [["one"], [], []]


def test_undo_takes_back_the_same_change_made_node_by_node_and_not_its_opposite(cluster, tmp_path):
    (one := tmp_path / "one.toml").write_text('patches = ["one"]\n')
    (none := tmp_path / "none.toml").write_text("patches = []\n")
    cluster.patchbay("apply", "one", on="a").ok()
    cluster.patchbay("sync", none, on="a").ok()
    for node in "bc":
        cluster.patchbay("sync", one, on=node).ok()
    cluster.patchbay("undo").ok()
    assert applied(cluster) == [[], [], []]


def test_the_same_change_counts_whatever_command_and_order_made_it(cluster, tmp_path):
    (both := tmp_path / "both.toml").write_text('patches = ["one", "two"]\n')
    cluster.patchbay("apply", "one", "two", on="a").ok()
    cluster.patchbay("apply", "two", "one", on="b").ok()
    cluster.patchbay("sync", both, on="c").ok()
    cluster.patchbay("undo").ok()
    assert applied(cluster) == [[], [], []]


def test_a_restore_that_took_a_patch_off_is_not_undone_with_its_revert(cluster):
    cluster.patchbay("apply", "two").ok()
    cluster.nodes["a"].write("vllm/stray.py", "raise SystemExit\n")
    cluster.patchbay("restore", "vllm/a.py", "vllm/stray.py", on="a").ok()
    cluster.patchbay("revert", "two", on="b").ok()
    cluster.patchbay("undo").ok()
    assert applied(cluster) == [[], ["two"], ["two"]]


def test_undo_finds_the_latest_write_though_a_clock_is_ahead(cluster):
    cluster.patchbay("apply", "one").ok()
    cluster.patchbay("apply", "two", on="a").ok()
    store = Store(str(cluster.nodes["b"].site))
    journal = store.finished(1)
    with open(store.entry_path(1), "wb") as file:
        file.write(encode(journal._replace(entry=journal.entry._replace(time=journal.entry.time + 3600))))
    cluster.patchbay("undo").ok()
    assert applied(cluster) == [["one"]] * 3


@pytest.mark.parametrize("obstacle", ["drift", "syntax", "down"])
def test_nothing_is_written_unless_every_node_is_ready(cluster, obstacle):
    if obstacle == "down":
        cluster.set_reachable("c", False)
    else:
        old, new = ("line_10 = 10", "line_10 = 7") if obstacle == "drift" else ("line_20 = 20", "return 20")
        cluster.nodes["c"].edit("vllm/a.py", old, new)
    before = cluster.contents()
    ran = cluster.patchbay("apply", "one")
    assert ran.status == 1 and "ssh:c" in ran.err
    assert {name: venv.contents(store=True) for name, venv in cluster.nodes.items()} == before


@pytest.mark.parametrize("step", [phases.prepare, phases.swap, phases.finish])
def test_a_node_that_dies_is_reported_and_the_others_roll_back(cluster, step):
    before = cluster.contents()
    cluster.instead_of("b", step, killed(cluster, for_good=True, after=step is not phases.finish))
    ran = cluster.patchbay("apply", "one")
    assert ran.status == 3 and "patchbay recover --on ssh:b" in ran.err
    assert (stands(ran)["a"], stands(ran)["c"]) == (AS_BEFORE, AS_BEFORE)
    assert stands(ran)["b"].startswith("NEEDS RECOVERY")
    assert all(cluster.contents()[name] == before[name] for name in "ac")
    cluster.set_reachable("b", True)
    cluster.patchbay("recover").ok()
    assert cluster.contents() == before


def test_a_node_that_can_be_reached_again_is_recovered_at_once(cluster):
    before = cluster.contents()
    cluster.instead_of("b", phases.swap, killed(cluster, for_good=False, after=True))
    ran = cluster.patchbay("apply", "one")
    assert ran.status == 3 and stands(ran) == dict.fromkeys("abc", AS_BEFORE)
    assert cluster.contents() == before and not history.ledger(cluster.nodes["b"].install).interrupted


def test_a_single_node_that_is_recovered_is_a_plain_refusal(cluster):
    before = cluster.contents()
    cluster.instead_of("b", phases.swap, killed(cluster, for_good=False, after=True))
    ran = cluster.patchbay("apply", "one", on="b")
    assert ran.status == 1 and "nothing was changed" in ran.err and cluster.contents() == before


def test_a_write_whose_last_reply_is_lost_still_stands(cluster):
    cluster.instead_of("b", phases.finish, killed(cluster, for_good=False, after=True))
    cluster.patchbay("apply", "one").ok()
    assert applied(cluster) == [["one"]] * 3


def test_a_node_that_may_have_committed_is_never_called_rolled_back(cluster):
    cluster.instead_of("b", phases.finish, killed(cluster, for_good=True, after=True))
    ran = cluster.patchbay("apply", "one")
    assert ran.status == 3 and "may have kept the change" in stands(ran)["b"]
    cluster.set_reachable("b", True)
    assert applied(cluster) == [[], ["one"], []]


def test_a_failed_undo_is_taken_back_too(cluster):
    cluster.patchbay("apply", "one").ok()
    cluster.instead_of("b", phases.finish, killed(cluster, for_good=False))
    assert cluster.patchbay("undo").status == 3
    assert applied(cluster) == [["one"]] * 3
    cluster.patchbay("undo").ok()
    assert applied(cluster) == [[]] * 3


def test_a_node_that_cannot_take_the_write_back_is_named(cluster):
    cluster.instead_of("b", phases.finish, killed(cluster, for_good=False))
    cluster.instead_of("c", history.inverse_request, killed(cluster, for_good=True))
    ran = cluster.patchbay("apply", "one")
    assert ran.status == 3 and stands(ran)["c"].startswith("STILL HAS THE CHANGE")
    assert stands(ran)["a"] == stands(ran)["b"] == AS_BEFORE


@pytest.mark.parametrize(("step", "expected"), [(phases.swap, []), (phases.finish, ["one"])])
def test_ctrl_c_never_splits_the_nodes(cluster, step, expected):
    def interrupted(link, proceed):
        os.kill(os.getpid(), signal.SIGINT)
        link.serving(cluster.nodes["b"].install)  # time for it to arrive
        return proceed()

    cluster.instead_of("b", step, interrupted)
    assert cluster.patchbay("apply", "one").status == 130
    assert applied(cluster) == [expected] * 3


def test_ctrl_c_does_not_wait_for_a_host_that_never_answers(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHBAY_TIMEOUT", "500")
    (tmp_path / "b/mute").touch()
    process = subprocess.Popen([*COMMAND, *cluster.options(), "status"], stderr=subprocess.DEVNULL)
    wait_until((tmp_path / "b/called").exists)
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE_SECONDS) == 130


def test_ctrl_c_ends_a_long_gate_and_rolls_every_node_back(cluster, catalog, tmp_path):
    before, scope = cluster.contents(), Scope("venv", ["ssh:a", "ssh:b"], [str(catalog.root)])

    def gate(write):
        link = write.environment.link
        interrupt = f"until [ -e {tmp_path}/begun ]; do sleep .05; done; kill -INT {os.getpid()}"
        first = interrupt if link.name == "ssh:a" else f"touch {tmp_path}/begun"
        link.call(subprocesses.run, ["sh", "-c", f"{first}; sleep 50; touch {tmp_path}/ended"], 60)
        return []

    with pytest.raises(KeyboardInterrupt):
        commit(propose(scope.for_writing(), scope.catalog(), Intent(on=("one",)), None), Dialogue(), gate)
    scope.close()
    assert cluster.contents() == before and not (tmp_path / "ended").exists()
