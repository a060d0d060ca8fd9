import re
import shutil

import pytest

from tests.support.app import opened
from tests.support.command import run_patchbay
from tests.support.containers import Engine
from tests.support.sshd import Relay, Sshd
from tests.support.venvs import Venv
from tests.support.writes import crash

MARK_BOTH = ("space", "j", "space", "enter")


@pytest.fixture
def nodes(tmp_path):
    return [Venv(tmp_path / name) for name in ("head", "worker")]


@pytest.fixture
def cluster(nodes, two_patches):
    return lambda: opened(among=[node.root for node in nodes], patches=[two_patches.root])


@pytest.fixture
def engine(monkeypatch):
    with Engine() as engine:
        engine.use(monkeypatch)
        monkeypatch.delenv("PATCHBAY_CONTAINERS")
        yield engine
        engine.remove_containers()


def has_alpha(nodes):
    return ["five" in node.read("vllm/a.py") for node in nodes]


async def test_with_no_vllm_it_says_where_it_looked_and_offers_the_demo():
    async with opened(among=[]) as operator:
        for said in ("No vLLM was found", "the usual places", "--on docker:NAME", "d demo"):
            assert said in operator.screen
        assert "SAMPLE" in await operator.press("d") and "hybrid-loader" in operator.screen


async def test_a_path_with_no_vllm_is_a_message_and_another_can_be_named(tmp_path, venv):
    (tmp_path / "empty").mkdir()
    async with opened(tmp_path / "empty") as operator:
        assert "✗ local" in operator.screen
        await operator.press("c")
        assert "is not a target" in await operator.fill_in("nonsense")
        await operator.press("escape", "shift+tab")
        assert "hybrid-loader" in await operator.fill_in("local", venv.root)


async def test_among_several_environments_only_the_chosen_one_is_written(cluster, nodes):
    async with cluster() as operator:
        assert "Environments" in operator.screen
        await operator.press("j", "enter", "space", "w", "enter")
    assert has_alpha(nodes) == [False, True]


async def test_one_write_and_one_undo_reach_every_node(cluster, nodes):
    async with cluster() as operator:
        assert "Apply alpha on head, worker" in await operator.press(*MARK_BOTH, "space", "w")
        await operator.press("enter")
        assert has_alpha(nodes) == [True, True]
        await operator.press("z")
        assert has_alpha(nodes) == [False, False]


async def test_nodes_that_disagree_are_marked_and_a_toggle_brings_them_together(cluster, nodes, two_patches):
    run_patchbay("--env", nodes[1].root, "--patches", two_patches.root, "apply", "alpha").ok()
    async with cluster() as operator:
        assert "≠ ○ pristine      ● patched" in await operator.press(*MARK_BOTH)
        assert "alpha on worker" in await operator.press("o")
        assert "≠ vllm/a.py" in await operator.press("a")
        assert "→ off" in await operator.press("escape", "space", "space")
        assert "≠" not in await operator.press("w", "enter")
    assert has_alpha(nodes) == [False, False]


async def test_drift_on_every_node_can_be_forced_either_way(cluster, nodes):
    for node in nodes:
        node.edit("vllm/a.py", "line_5 = 5", "line_5 = 'mine'")
    async with cluster() as operator:
        assert "f force" in await operator.press(*MARK_BOTH, "space", "w")
        await operator.press("f", "enter")
        assert has_alpha(nodes) == [True, True]
        for node in nodes:
            node.edit("vllm/a.py", "'five'", "'mine'")
        assert "- line_5 = 'mine'" in await operator.press("R", "x")
        await operator.press("enter")
    assert all("line_5 = 5" in node.read("vllm/a.py") for node in nodes)


async def test_files_edited_on_every_node_during_the_review_get_a_new_review(cluster, nodes):
    async with cluster() as operator:
        await operator.press(*MARK_BOTH, "space", "w")
        for node in nodes:
            node.edit("vllm/a.py", "line_35 = 35", "line_35 = 0")
        assert "changed during the review" in await operator.press("enter")
    assert has_alpha(nodes) == [False, False]


async def test_a_node_that_cannot_be_read_is_a_message_and_no_other_is_written(cluster, nodes):
    async with cluster() as operator:
        await operator.press(*MARK_BOTH)
        shutil.rmtree(nodes[1].root)
        assert "worker cannot be read" in await operator.press("R")
        assert "Not done" in await operator.press("space", "w", "enter")
    assert has_alpha(nodes[:1]) == [False]


@pytest.mark.real
async def test_a_container_appears_unasked_warns_that_changes_die_and_may_go_away(engine, venv, two_patches):
    name = engine.start(engine.image(venv), "--rm")
    async with opened(among=[], patches=[two_patches.root]) as operator:
        await operator.sees(name)
        assert "only as long as its container" in await operator.press("enter", "space", "w")
        assert "only as long as the container. E exports" in await operator.press("enter")
        assert "five" in engine.read(name, "vllm/a.py")

        engine.remove_containers()
        await operator.sees("cannot be read")
        assert "Not done" in await operator.press("z")


@pytest.mark.real
async def test_two_ssh_hosts_open_as_nodes_and_a_dropped_link_is_a_message(two_patches, monkeypatch):
    with Sshd() as sshd, Relay(sshd.port) as relay:
        sshd.use(monkeypatch)
        homes = [sshd.add_host("spark1"), sshd.add_host("spark2", Port=relay.port)]
        nodes = [Venv(home / "venv") for home in homes]
        async with opened("venv", on=["ssh:spark1", "ssh:spark2"], patches=[two_patches.root]) as operator:
            assert "apply alpha on spark1, spark2" in await operator.press("space", "w", "enter")
            assert has_alpha(nodes) == [True, True]
            relay.unplug()
            await operator.sees("spark2 cannot be read")
            assert "Not done" in await operator.press("z")
            assert has_alpha(nodes) == [True, True]


async def test_the_picker_counts_patches_and_names_the_last_change(cluster, nodes, two_patches):
    run_patchbay("--env", nodes[1].root, "--patches", two_patches.root, "apply", "alpha").ok()
    async with cluster() as operator:
        assert re.search(r"head +0 on .*\n.*worker +1 on, changed \d\d:\d\d", operator.screen)
        assert "apply alpha, by " in await operator.press("j")


async def test_the_picker_says_which_environment_has_an_interrupted_write(cluster, nodes):
    crash(nodes[1], {"vllm/a.py": b"half = 1\n"})
    async with cluster() as operator:
        assert re.search(r"head +0 on .*\n.*worker +interrupted", operator.screen)


async def test_a_saved_set_of_targets_is_listed_and_opens(venv, two_patches):
    run_patchbay("targets", "bench", "local").ok()
    async with opened(venv.root, among=[], patches=[two_patches.root]) as operator:
        assert "@bench  local" in operator.screen
        assert "○ pristine     alpha" in await operator.press("enter")


async def test_where_histories_differ_the_footer_names_the_write_that_z_takes_back(
    cluster, nodes, two_patches
):
    for node, patch_id in zip(nodes, ("beta", "alpha"), strict=True):
        run_patchbay("--env", node.root, "--patches", two_patches.root, "apply", patch_id).ok()
    async with cluster() as operator:
        await operator.press(*MARK_BOTH)
        assert 'z undo "apply alpha"' in operator.footer
        await operator.press("z")
        assert 'z undo "apply beta"' in operator.footer and has_alpha(nodes) == [False, False]
