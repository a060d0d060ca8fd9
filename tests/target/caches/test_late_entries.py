import os
import shutil
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from patchbay._target.caches import late_entries
from tests.support.programs import wait_until
from tests.support.servers import COMPILED, KERNEL, VllmCache, serving, started

GRAPH = "torch_compile_cache/9c2e/rank_0_0/backbone/computation_graph.py"
INDEX = "torch_compile_cache/9c2e/rank_0_0/backbone/vllm_compile_cache.py"
MODEL_INFO = "modelinfos/vllm-llama.json"


def watcher_of(ran):
    moves = ran.ok().json["environments"][0]["cache_moves"]
    return next((psutil.Process(each["watcher"]) for each in moves if each["watcher"]), None)


def wait_for_end(watcher):
    def has_ended():
        try:
            return watcher.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_ended)


@pytest.mark.parametrize("command", [("apply", "one"), ("caches", "--set-aside")])
def test_a_restart_with_no_command_in_between_finds_nothing_of_the_old_code(cache, patchbay, venv, command):
    with serving(venv):
        watcher = watcher_of(patchbay(*command, "--json"))
        assert watcher.cmdline()[-1] == "patchbay-cache-watcher"
        cache.build("original", COMPILED, KERNEL, GRAPH, INDEX, MODEL_INFO)
    wait_for_end(watcher)
    assert set(cache.contents()) == {KERNEL, GRAPH}


def test_it_is_removed_while_the_server_lives_and_what_came_back_stays(cache, patchbay, venv):
    cache.build("original")
    patchbay("apply", "one").ok()
    with serving(venv):
        said = patchbay("undo").ok().out
        assert "a watcher (pid" in said and "may yet cache" not in said
        cache.build("one", MODEL_INFO)
        wait_until(lambda: not (cache.root / MODEL_INFO).exists())
        assert cache.compiled == "original"


@pytest.mark.parametrize("cause", ["another write", "--keep-caches", "the install is deleted"])
def test_a_watcher_ends_before_its_server_when_it_has_no_more_to_do(cache, patchbay, venv, cause):
    with serving(venv):
        watcher = watcher_of(patchbay("apply", "one", "--json"))
        if cause == "the install is deleted":
            shutil.rmtree(venv.site)
        else:
            keep = [cause] if cause == "--keep-caches" else []
            assert (watcher_of(patchbay("apply", "two", "--json", *keep)) is None) == bool(keep)
        wait_for_end(watcher)


def test_a_server_that_has_long_been_up_gets_no_watcher(cache, patchbay, venv, monkeypatch):
    monkeypatch.setattr(late_entries, "MAX_START_SECONDS", 0)
    with serving(venv):
        assert watcher_of(patchbay("apply", "one", "--json")) is None


def test_a_server_whose_files_we_may_not_remove_gets_no_watcher(venv, monkeypatch):
    with serving(venv) as pid:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        server = late_entries.Process(pid, "vllm", time.time())
        assert late_entries.servers_to_watch([server]) == []


def test_what_is_left_of_a_removed_entry_is_not_called_stale(cache, patchbay, venv):
    with serving(venv):
        patchbay("apply", "one").ok()
        cache.build("original", GRAPH, INDEX)
        wait_until(lambda: not (cache.root / INDEX).exists())
        assert patchbay("status", "--json").ok().json["environments"][0]["caches"][0]["may_be_stale"] == []


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")
def test_roots_watcher_removes_only_what_the_servers_user_could(venv):
    nobody = 65534
    with tempfile.TemporaryDirectory() as name:  # The test's own folder is closed to other users.
        folder = Path(name)
        folder.chmod(0o755)
        cache, roots_own = VllmCache(folder / "cache"), folder / "settings"
        roots_own.mkdir()
        (cache.root / COMPILED).parent.mkdir(parents=True)
        os.chown((cache.root / COMPILED).parent, nobody, nobody)
        (cache.root / "modelinfos").symlink_to(roots_own)
        (venv.root / "notes").write_text("token")
        variables = {"VLLM_CACHE_ROOT": str(cache.root)}
        with started("/bin/sh", "-c", "echo $$; read _", user=nobody, env=variables, cwd="/") as pid:
            server = late_entries.Process(pid, "vllm", time.time())
            (watcher,) = late_entries.watch([server], time.time(), str(venv.root / "notes"), "token").values()
            watcher = psutil.Process(watcher)
            cache.build("original", MODEL_INFO, COMPILED)
        wait_for_end(watcher)
        assert (os.listdir(roots_own), cache.compiled) == (["vllm-llama.json"], None)
