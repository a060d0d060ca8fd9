"""Entries that a live server, another environment or an earlier container may have built."""

import os
import shutil
import subprocess
import time

import pytest

from patchbay._target.caches import provenance
from tests.support.servers import serving
from tests.support.venvs import Venv

STALE = "may be stale"


@pytest.fixture(autouse=True)
def no_watcher(monkeypatch):
    """These are about the entries that no watcher has removed."""
    monkeypatch.setenv("PATCHBAY_CACHE_WATCH", "off")


@pytest.mark.parametrize("still_live", [True, False])
def test_what_a_live_server_caches_after_a_write_is_caught(cache, patchbay, venv, still_live):
    def check():
        assert "a server that had loaded the old code" in patchbay("status").out
        patchbay("apply", "two").ok()
        assert cache.compiled is None
        patchbay("undo").ok()
        assert cache.compiled is None

    with serving(venv):
        assert "may yet cache the old code" in patchbay("apply", "one").ok().out
        cache.build("original")
        if still_live:
            check()
    if not still_live:
        check()


def test_what_the_restarted_server_caches_is_known(cache, patchbay, venv):
    with serving(venv):
        patchbay("apply", "one").ok()
    time.sleep(0.03)
    with serving(venv):
        cache.build("one")
        assert STALE not in patchbay("status").out
        patchbay("undo").ok()
    patchbay("redo").ok()
    assert cache.compiled == "one"


def test_a_server_that_was_long_up_raises_no_alarm_and_proves_nothing(cache, patchbay, venv, monkeypatch):
    monkeypatch.setattr(provenance, "MAX_START_SECONDS", 0)
    with serving(venv):
        patchbay("apply", "one").ok()
    cache.build("one")
    assert STALE not in patchbay("status").out
    patchbay("undo").ok()
    patchbay("redo").ok()
    assert cache.compiled is None


def test_a_folder_that_a_server_is_compiling_into_stays_until_it_has_stopped(cache, patchbay, venv):
    graph = "torch_compile_cache/9c2e/rank_0_0/backbone/computation_graph.py"
    with serving(venv):
        cache.build("original", graph)
        assert "still compiling" in patchbay("apply", "one").ok().out and graph in cache.contents()
    patchbay("caches", "--set-aside").ok()
    assert cache.contents() == {}


def test_an_entry_that_another_environments_server_may_have_built_does_not_come_back(
    cache, patchbay, tmp_path
):
    with serving(Venv(tmp_path / "other")):
        cache.build("theirs")
        patchbay("apply", "one").ok()
    patchbay("undo").ok()
    assert cache.compiled is None


@pytest.mark.parametrize("change", ["by hand", "--keep-caches", "reinstall"])
def test_status_warns_of_a_change_that_the_cache_missed_until_it_is_set_aside(cache, patchbay, venv, change):
    patchbay("apply", "one").ok()
    cache.build("one")
    assert STALE not in patchbay("status").out
    if change == "by hand":
        venv.edit("vllm/b.py", "= 1\n", "= 2\n")
    elif change == "reinstall":
        venv.ship({"vllm/a.py": "new = 1\n"})
    else:
        patchbay("undo", change).ok()
    said = patchbay("status").ok().out
    assert STALE in said and "patchbay caches --set-aside" in said
    assert patchbay("status", "--json").json["environments"][0]["caches"][0]["may_be_stale"]
    patchbay("caches", "--set-aside").ok()
    assert cache.compiled is None and STALE not in patchbay("status").out


def test_bytecode_and_backups_are_no_change(cache, patchbay, venv):
    cache.build("original")
    venv.write("vllm/__pycache__/a.cpython-312.pyc", "")
    assert "1  built from the code on disk" in patchbay("caches").ok().out
    venv.write("vllm/a.py.bak", "")
    assert STALE not in patchbay("status").out


def test_nothing_built_before_the_operator_set_it_all_aside_comes_back(cache, patchbay):
    cache.build("original")
    patchbay("apply", "one").ok()
    patchbay("caches", "--set-aside").ok()
    patchbay("undo").ok()
    assert cache.compiled is None


@pytest.mark.real
def test_fresh_installs_that_run_the_same_mods_keep_their_cache(cache, patchbay, venv, tmp_path):
    for name in ("one", "two"):
        patchbay("export", name, "--format", "mod", "--output", tmp_path / name).ok()

    def launch(*mods):
        shutil.rmtree(venv.root)
        Venv(venv.root)
        for name in mods:
            subprocess.run([tmp_path / name / "run.sh", "--env", os.fspath(venv.root)], check=True)
        found = cache.compiled
        if found is None:
            cache.build(" ".join(mods))
        return found

    launches = [("one", "two"), ("one", "two"), ("one",), ("one", "two"), ("one",)]
    assert [launch(*mods) for mods in launches] == [None, "one two", None, "one two", "one"]
