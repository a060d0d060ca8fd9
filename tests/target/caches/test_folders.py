"""The `caches` command."""

import pytest

from patchbay._ops.demo.sample import demo_scope
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.serving import set_aside
from patchbay._target.caches import in_mounts
from patchbay._target.discovery import vllm_processes
from tests.support import compiling
from tests.support.command import run_patchbay
from tests.support.compiling import paused, start
from tests.support.venvs import Venv
from tests.support.writes import tree


def report(patchbay, *arguments):
    return patchbay(*arguments, "--json").ok().json["environments"][0]


def test_it_names_the_folder_that_the_next_start_uses(cache, patchbay, venv, tmp_path):
    assert report(patchbay, "caches")["caches"][0]["next_folder"] == str(cache)
    patchbay("apply", "one").ok()
    named = tmp_path / "named"
    (predicted,) = report(patchbay, "caches", "--cache-root", named)["caches"]
    assert not named.exists()
    start(venv, VLLM_CACHE_ROOT=named)
    (found,) = report(patchbay, "caches", "--cache-root", named)["caches"]
    assert [(folder["path"], folder["bytes"]) for folder in found["folders"]] == [
        (predicted["next_folder"], 4)
    ]


def test_setting_aside_reaches_a_cache_that_is_never_named(cache, patchbay, venv, tmp_path):
    elsewhere = {"VLLM_CACHE_ROOT": tmp_path / "elsewhere"}
    assert start(venv, **elsewhere) == "10 cold"
    venv.edit("vllm/a.py", "line_10 = 10", "line_10 = 7")
    for _ in range(2):
        patchbay("caches", "--set-aside").ok()
        assert [start(venv, **elsewhere), start(venv, **elsewhere)] == ["7 cold", "7 warm"]


def test_nothing_built_before_comes_back_and_undo_still_takes_the_last_write(cache, patchbay, venv):
    start(venv)
    patchbay("apply", "one").ok()
    patchbay("caches", "--set-aside").ok()
    patchbay("undo").ok()
    assert start(venv) == "10 cold"


@pytest.mark.parametrize("patched", [False, True])
def test_it_also_reaches_a_fresh_container_on_the_same_cache(
    cache, patchbay, venv, catalog, tmp_path, monkeypatch, patched
):
    other = Venv(tmp_path / "other")
    other.ship(compiling.FILES)
    if patched:
        run_patchbay("--env", other.root, "--patches", catalog.root, "apply", "two").ok()
    start(other)
    monkeypatch.setattr(vllm_processes, "running", list)  # Other tests' servers are live on this machine.
    patchbay("caches", "--set-aside").ok()
    assert [start(other), start(other)] == ["10 cold", "10 warm"]


def test_a_live_servers_files_are_not_moved(cache, patchbay, venv):
    with paused(venv, "serving"):
        before = tree(cache)
        ran = patchbay("caches", "--set-aside", "--json")
        assert tree(cache) == before and ran.json["environments"][0]["cache_moves"][0]["in_use"]
    assert start(venv) == "10 cold"


def test_status_doubts_the_cache_after_keep_caches_until_it_is_set_aside(cache, patchbay):
    assert report(patchbay, "status")["cache"] == {"keyed": False, "may_be_stale": None}
    patchbay("apply", "one", "--keep-caches").ok()
    assert report(patchbay, "status")["cache"]["may_be_stale"]
    patchbay("caches", "--set-aside").ok()
    assert report(patchbay, "status")["cache"] == {"keyed": True, "may_be_stale": None}


@pytest.mark.parametrize("command", ["caches", "apply one --dry-run", "--read-only caches --set-aside"])
def test_these_touch_nothing(cache, patchbay, venv, command):
    start(venv)
    before = tree(cache), tree(venv.site)
    patchbay(*command.split())
    assert (tree(cache), tree(venv.site)) == before


def test_the_demo_leaves_the_real_cache_alone(cache, venv):
    start(venv)
    before = tree(cache)
    with demo_scope("", [], Dialogue()) as scope:
        set_aside(scope.for_writing())
    assert tree(cache) == before


def mounting(folder, running=()):
    return in_mounts.CacheMounts([str(folder)], [], [], "ours", list(running))


def test_in_a_mount_only_what_vllm_built_in_a_plain_folder_is_set_aside(cache, venv, tmp_path):
    stale = [
        "home/me/.cache/vllm/torch_compile_cache/1/rank_0_0/backbone/vllm_compile_cache.py",
        "eager/modelinfos/vllm-model_executor-models-llama-Llama.json",
        "my graphs/rank_1_0/backbone/vllm_compile_cache.py",
    ]
    kept = [
        "home/me/.cache/vllm/assets/image.jpg",
        "eager/patchbay-0123456789abcdef/torch_compile_cache/graph",
        "checkpoint/rank_0_0/shard/weights.bin",
        "notes/modelinfos/mine.json",
        "notes/startup_plan/mine.txt",
    ]
    mount = tmp_path / "mount"
    for path in (*stale, *kept):
        (mount / path).parent.mkdir(parents=True, exist_ok=True)
        (mount / path).touch()
    done = in_mounts.set_aside(venv.install, mounting(mount)).roots
    assert [path for path in (*stale, *kept) if (mount / path).exists()] == kept
    assert len(done) == len(stale) and not any(root.problem for root in done)


def test_a_mount_too_large_to_search_stays_marked_until_its_cache_is_named(
    cache, venv, tmp_path, monkeypatch
):
    mounts = mounting(tmp_path)
    monkeypatch.setattr(in_mounts, "SEARCH_SECONDS", 0)
    assert in_mounts.set_aside(venv.install, mounts).unsearched == [str(tmp_path)]
    assert not in_mounts.settle_after_start(venv.install, mounts)
    assert in_mounts.look(venv.install, mounts).is_unsettled
    assert not in_mounts.set_aside(venv.install, mounts, [str(cache)]).unsearched
    assert not in_mounts.is_marked(venv.install, mounts)


def test_a_mark_stands_until_a_start_has_found_nothing_old(cache, venv, tmp_path):
    mounts, graph = mounting(tmp_path / "mount"), tmp_path / "mount/vllm/torch_compile_cache/graph"
    graph.parent.mkdir(parents=True)
    graph.touch()
    assert not in_mounts.look(venv.install, mounts).is_unsettled
    (tmp_path / f"mount/{in_mounts.MARK}ours").touch()
    assert in_mounts.look(venv.install, mounts).is_unsettled
    assert not in_mounts.settle_after_start(venv.install, mounts)
    assert in_mounts.set_aside_before_start(venv.install, mounts) and not graph.exists()
    assert in_mounts.is_marked(venv.install, mounts)
    assert not in_mounts.look(venv.install, mounts).is_unsettled
    assert in_mounts.settle_after_start(venv.install, mounts)
    assert not in_mounts.is_marked(venv.install, mounts)


def test_the_mark_of_another_container_stays_while_that_runs(cache, venv, tmp_path):
    (mark := tmp_path / f"{in_mounts.MARK}theirs").touch()
    in_mounts.set_aside(venv.install, mounting(tmp_path, ["theirs"]))
    assert mark.exists()
    in_mounts.set_aside(venv.install, mounting(tmp_path))
    assert not mark.exists()
