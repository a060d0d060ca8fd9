import os
import time

import pytest

from patchbay._target.caches import roots
from tests.support.servers import (
    COMPILED,
    RETITLE,
    WAIT,
    VllmCache,
    add_setproctitle,
    console_script,
    started,
)

SETTINGS = [
    ({"HOME": "{}"}, ".cache/vllm"),
    ({"HOME": "/nowhere", "XDG_CACHE_HOME": "{}"}, "vllm"),
    ({"XDG_CACHE_HOME": "/nowhere", "VLLM_CACHE_ROOT": "{}/own"}, "own"),
    ({"HOME": "{}", "VLLM_CACHE_ROOT": "~/own"}, "own"),
    ({"VLLM_CACHE_ROOT": "relative"}, "relative"),
]


@pytest.mark.parametrize(("variables", "inside"), SETTINGS)
def test_a_servers_cache_is_found_while_it_runs_and_after_it_has_died(
    cache, patchbay, venv, tmp_path, variables, inside
):
    theirs = VllmCache(tmp_path / inside)
    variables = {name: value.format(tmp_path) for name, value in variables.items()}
    time.sleep(0.03)
    with started(console_script(venv), "serve", env=variables, cwd=tmp_path):
        theirs.build("original")
        patchbay("apply", "one").ok()
        assert theirs.compiled is None
    theirs.build("crashed")
    patchbay("undo").ok()
    assert theirs.compiled == "original"


def test_a_retitled_worker_has_its_parents_cache(cache, patchbay, venv, tmp_path):
    add_setproctitle(venv)
    body = f"import os, sys\nif os.fork(): sys.stdin.read()\n{RETITLE}{WAIT}"
    (tmp_path / "own").mkdir()
    with started(console_script(venv, body), "serve", env={"VLLM_CACHE_ROOT": f"{tmp_path}/own"}):
        found = patchbay("caches", "--json").json["environments"][0]["caches"]
    assert [each["root"] for each in found] == [f"{tmp_path}/own"]


@pytest.mark.parametrize("where", ["unit", "drop-in", "file"])
def test_a_stopped_services_cache_is_found_from_its_unit(cache, patchbay, venv, tmp_path, monkeypatch, where):
    theirs, units = VllmCache(tmp_path / "the cache"), tmp_path / "units"
    monkeypatch.setattr(roots, "UNIT_FOLDERS", (os.fspath(units),))
    (units / "llm.service.d").mkdir(parents=True)
    setting = f'Environment=A=1 \\\n  "VLLM_CACHE_ROOT={theirs.root}"\n'
    (tmp_path / "variables").write_text(f"# the cache\nNOTE=it's here\nVLLM_CACHE_ROOT='{theirs.root}'\n")
    own = {"unit": setting, "file": f"EnvironmentFile=-{tmp_path}/variables\n"}.get(where, "")
    start = f"[Service]\nEnvironment=HOME={tmp_path}\nExecStart={venv.root}/bin/vllm serve m\n"
    (units / "llm.service").write_text(start + own)
    (units / "llm.service.d/more.conf").write_text(setting if where == "drop-in" else "")
    theirs.build("original")
    patchbay("apply", "one").ok()
    assert theirs.compiled is None


def test_a_cache_that_the_operator_names_is_remembered(cache, patchbay, tmp_path):
    theirs = VllmCache(tmp_path / "elsewhere")
    refused = patchbay("caches", "--set-aside", "--cache-root", theirs.root)
    assert refused.status == 2 and "There is no folder" in refused.err
    theirs.build("original")
    patchbay("caches", "--set-aside", "--cache-root", theirs.root).ok()
    assert theirs.compiled is None
    theirs.build("original")
    patchbay("apply", "one").ok()
    assert theirs.compiled is None


@pytest.mark.skipif(os.geteuid() != 0, reason="gives a folder to another user")
def test_a_write_names_the_cache_of_another_users_dead_server(cache, patchbay, tmp_path, monkeypatch):
    (tmp_path / "passwd").write_text("".join(f"{n}:x:1234:1234::{tmp_path}/{n}:/bin/sh\n" for n in "abc"))
    monkeypatch.setattr(roots, "ACCOUNTS", os.fspath(tmp_path / "passwd"))
    theirs, disused = (VllmCache(tmp_path / name / ".cache/vllm") for name in "ab")
    for each in (theirs, disused):
        each.build("original")
        os.chown(each.root, 1234, 1234)
    os.utime(disused.root / COMPILED, (0, 0))
    said = patchbay("apply", "one").ok().out
    assert theirs.compiled == "original" and os.fspath(disused.root) not in said
    patchbay(*said.rpartition("with: patchbay ")[2].split()).ok()
    assert theirs.compiled is None
    assert "left alone" not in patchbay("undo").ok().out


def test_read_only_moves_nothing(cache, patchbay):
    cache.build("original")
    assert patchbay("--read-only", "caches", "--set-aside").status == 1 and cache.compiled == "original"
