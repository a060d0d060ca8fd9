import os
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.fetch import releases
from patchbay._ops.user_folders import cache_dir
from patchbay._target.core.errors import PatchbayError, UsageError
from tests.support.cache import OPERATOR_ENVIRONMENT
from tests.support.index import Index, wheel_bytes
from tests.support.watching import Watcher


@pytest.fixture
def index(monkeypatch):
    with Index(monkeypatch) as server:
        yield server


def cached_files():
    return [path.name for path in Path(cache_dir()).rglob("*") if path.is_file() and path.name != "lock"]


def test_a_release_is_fetched_once_however_many_ask(index):
    index.publish("1.0", {"vllm/a.py": "a = 1\n"})
    with ThreadPoolExecutor() as pool:
        (site,) = set(pool.map(lambda version: releases.unpacked(version, Dialogue()), ["1.0", "v1.0"] * 2))
    assert Path(site, "vllm/a.py").read_text() == "a = 1\n"
    assert len(index.downloads) == 1
    assert not [name for name in cached_files() if name.endswith(".whl")]


def test_a_cached_wheel_serves_for_unpacking_and_a_damaged_one_is_fetched_again(index):
    index.publish("1.0")
    wheel = Path(releases.wheel("1.0", Dialogue()))
    whole = wheel.read_bytes()
    releases.unpacked("1.0", Dialogue())
    assert len(index.downloads) == 1
    wheel.write_bytes(whole[:100])
    assert Path(releases.wheel("1.0", Dialogue())).read_bytes() == whole


def test_writing_to_a_throwaway_copy_leaves_the_cache_alone(index, tmp_path):
    index.publish("1.0", {"vllm/a.py": "a = 1\n"})
    Path(releases.throwaway("1.0", str(tmp_path), Dialogue()), "vllm/a.py").write_text("a = 2\n")
    assert Path(releases.unpacked("1.0", Dialogue()), "vllm/a.py").read_text() == "a = 1\n"


def test_an_index_that_only_uv_was_told_of_is_used_with_its_login(index, monkeypatch):
    index.publish("1.0")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"ours={index.address}")
    monkeypatch.setenv("UV_INDEX_OURS_USERNAME", "ada")
    releases.wheel("1.0", Dialogue())
    assert index.seen[0].headers["authorization"] == "Basic YWRhOg=="


def test_pips_file_names_the_index_and_its_constraints_do_not_apply(index, monkeypatch, tmp_path):
    index.publish("1.0")
    (tmp_path / "pins").write_text("vllm==2.0\n")
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex-url = {index.address}\nconstraint = {tmp_path}/pins\nrequire-hashes = true\n"
    )
    (tmp_path / "pip.py").write_text("raise SystemExit('the working folder was run')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    # This outranks the machine's own files, which pip reads as well.
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{index.url}/empty")
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.delenv("PIP_INDEX_URL")
    assert releases.wheel("1.0", Dialogue()).endswith(".whl")


def test_an_arm_host_prefers_its_own_wheel_and_makes_do_with_another(index, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    index.publish("1.0", platform="manylinux1_x86_64")
    index.publish("2.0", platform="manylinux_2_35_x86_64")
    index.publish("2.0", platform="manylinux2014_aarch64")
    assert releases.wheel("1.0", Dialogue()).endswith("x86_64.whl")
    assert releases.wheel("2.0", Dialogue()).endswith("aarch64.whl")


def test_an_unknown_release_is_refused_with_those_that_exist(index):
    index.publish("1.0")
    with pytest.raises(PatchbayError, match=r"no wheel of vLLM 9\.9\.\n  Its newest are 1\.0\."):
        releases.wheel("9.9", Dialogue())


def test_an_index_that_is_down_is_not_taken_for_an_unknown_release(index):
    index.serve("/simple/vllm/", "", 503)
    with pytest.raises(PatchbayError, match=r"Could not fetch vLLM 1\.0"):
        releases.wheel("1.0", Dialogue())


def test_a_wheel_that_differs_from_the_indexs_digest_is_not_kept(index):
    index.serve(index.publish("1.0"), wheel_bytes("1.0", {"vllm/planted.py": ""}))
    with pytest.raises(PatchbayError, match="does not have the digest"):
        releases.unpacked("1.0", Dialogue())
    assert cached_files() == []


def test_progress_counts_bytes_and_a_cancel_ends_pip_and_keeps_nothing(index):
    def half(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 4000000\r\n\r\n" + bytes(2_000_000))
        index.closing.wait()

    index.route(index.publish("1.0"), half)
    watcher = Watcher(cancel_when=lambda label, done: done > 1_000_000)
    with pytest.raises(CancelledError):
        releases.wheel("1.0", watcher)
    assert watcher.steps[-1][2] == 4_000_000
    assert not [child for child in psutil.Process().children() if "vllm==1.0" in child.cmdline()]
    assert cached_files() == []


@pytest.mark.parametrize("version", ["", "latest", "../1.0", "1.0 --pre", "1.*", "1" * 5000])
def test_what_is_no_version_is_wrong_usage(version):
    with pytest.raises(UsageError, match="not a version"):
        releases.unpacked(version, Dialogue())


def test_a_cache_that_cannot_be_made_is_named(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    with pytest.raises(PatchbayError, match="XDG_CACHE_HOME"):
        releases.unpacked("1.0", Dialogue())


@pytest.mark.real
def test_a_real_release_comes_through_the_machines_own_index(monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", OPERATOR_ENVIRONMENT.get("XDG_CONFIG_HOME", ""))
    watcher = Watcher()
    site = Path(releases.unpacked("0.35.0", watcher))
    assert "def get_model(" in (site / "vllm/model_executor/model_loader/__init__.py").read_text()
    counted = [done for label, done, _ in watcher.steps if label == "Downloading vLLM 0.35.0"]
    assert counted == sorted(counted)
    assert counted[-1] > 200e6
