"""Each place that an original can come from, proved by restoring a file from it."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.cluster import Cluster
from tests.support.command import run_patchbay
from tests.support.index import Index, wheel_bytes
from tests.support.venvs import Venv

NIGHTLY = "0.22.1rc1.dev124+gace95c9cf.d20260603.cu132"
ORIGINAL, EDITED = "nightly = 1\n", "nightly = 2\n"
DIFF = "-nightly = 1\n+nightly = 2\n"


@pytest.fixture(autouse=True)
def nightly(venv):
    venv.ship({"vllm/a.py": ORIGINAL, "vllm/_C.so": "built"}, NIGHTLY)
    venv.write("vllm/a.py", EDITED)


@pytest.fixture
def index(monkeypatch):
    with Index(monkeypatch) as server:
        for version in ("0.20.0", "0.21.0", "0.22.0", "0.22.1"):
            server.publish(version, {"vllm/a.py": f"release = {version!r}\n"})
        yield server


@pytest.fixture
def source(web, monkeypatch):
    monkeypatch.setenv("PATCHBAY_VLLM_SOURCE", web.url)
    return web


@pytest.fixture
def restored(venv, patchbay):
    def restore(*flags):
        patchbay("restore", "vllm/a.py", *flags).ok()
        return venv.read("vllm/a.py") == ORIGINAL

    return restore


@pytest.mark.parametrize("name", ["a.py.orig", "a.py.bak", "a.py.bak-0612", "a.py~", "a_orig.py"])
def test_a_backup_beside_the_file_counts_only_if_it_is_the_original(venv, patchbay, restored, name):
    venv.write("vllm/a.py.0", "an earlier = 'edit'\n")
    assert patchbay("restore", "vllm/a.py").status == 1
    venv.write(f"vllm/{name}", ORIGINAL)
    assert restored()


def test_the_base_that_was_kept_for_porting(tmp_path, restored):
    gone = Venv(tmp_path / "gone")
    gone.ship({"vllm/a.py": ORIGINAL}, NIGHTLY)
    patch = tmp_path / "patches/p.patch"
    patch.parent.mkdir()
    patch.write_text("--- a/vllm/a.py\n+++ b/vllm/a.py\n@@ -1 +1 @@\n-nightly = 1\n+nightly = 3\n")
    run_patchbay("--env", gone.root, "--patches", patch.parent, "apply", "p").ok()
    shutil.rmtree(gone.root)
    assert restored()


@pytest.mark.parametrize("version", ["0.22.0", "0.22.0+cu1"])
def test_a_compiled_file_comes_from_whichever_wheel_of_the_release_has_it(index, venv, patchbay, version):
    venv.ship({"vllm/_C.so": "built"}, version)
    venv.write("vllm/_C.so", "edited")
    index.publish("0.22.0+cu2", {"vllm/_C.so": "another CUDA"})
    index.publish(version, {"vllm/_C.so": "built"}, platform="manylinux_2_28_aarch64")
    patchbay("restore", "vllm/_C.so", "--fetch").ok()
    assert venv.read("vllm/_C.so") == "built"


def test_uvs_cache(tmp_path, restored):
    wheel = tmp_path / "vllm-1.0-py3-none-any.whl"
    wheel.write_bytes(wheel_bytes("1.0", {"vllm/a.py": ORIGINAL}))
    install = ["pip", "install", "--no-config", "--no-index", "--python", sys.executable, "--target"]
    subprocess.run([sys.executable, "-m", "uv", *install, tmp_path / "elsewhere", wheel], check=True)
    assert restored()


def test_another_environment_on_the_machine(tmp_path, monkeypatch, restored):
    other = Venv(tmp_path / "other")
    other.ship({"vllm/a.py": ORIGINAL})
    monkeypatch.setenv("VIRTUAL_ENV", os.fspath(other.root))
    assert restored()


def test_another_node(tmp_path, catalog, monkeypatch):
    cluster = Cluster(tmp_path, catalog, monkeypatch, "ab")
    for node in cluster.nodes.values():
        node.ship({"vllm/a.py": ORIGINAL}, NIGHTLY)
    cluster.nodes["a"].write("vllm/a.py", EDITED)
    assert cluster.patchbay("restore", "vllm/a.py", on="a").status == 1
    assert DIFF in cluster.patchbay("audit", "--json").json["environments"][0]["files"][0]["diff"]
    cluster.patchbay("restore", "vllm/a.py").ok()
    assert cluster.nodes["a"].read("vllm/a.py") == ORIGINAL


def test_a_neighbouring_release_and_only_with_fetch(index, source, patchbay, restored):
    index.publish("0.23.0", {"vllm/a.py": ORIGINAL})
    assert "restore vllm/a.py --fetch" in patchbay("restore", "vllm/a.py").err
    assert index.seen == []
    assert restored("--fetch")
    assert [path.split("-")[1] for path in index.downloads] == ["0.22.0", "0.22.1", "0.21.0", "0.23.0"]
    assert source.seen == []


def test_the_commit_in_the_version_even_with_the_index_down(index, source, patchbay):
    index.serve("/simple/vllm/", "", 503)
    source.serve("/ace95c9cf/vllm/a.py", ORIGINAL)
    assert DIFF in patchbay("audit", "--fetch").ok().out
    source.seen.clear()
    assert (DIFF in patchbay("audit").ok().out, source.seen) == (True, [])


def test_sources_that_fail_are_named_under_a_whole_report(index, source, patchbay):
    index.serve("/simple/vllm/", "", 503)
    source.serve("/ace95c9cf/vllm/a.py", "", 502)
    said = patchbay("audit", "--fetch").ok().out
    assert "vllm/a.py  unexplained" in said and "503" in said and "502" in said
    assert "--fetch" in patchbay("restore", "vllm/a.py").err  # It may work another day.


def test_fetch_is_not_suggested_once_it_has_found_nothing(index, source, patchbay):
    source.serve("/ace95c9cf/vllm/a.py", "the tree = 'had local changes'\n")
    for command in (["restore", "vllm/a.py", "--fetch"], ["restore", "vllm/a.py"], ["capture", "--id", "x"]):
        ran = patchbay(*command)
        assert (ran.status, "--fetch" in ran.err, "--wheel" in ran.err) == (1, False, True)
    assert "--fetch" not in patchbay("audit").out


@pytest.mark.parametrize("path", ["vllm/_C.so", "other/x.py"])
def test_fetch_is_not_suggested_for_a_file_that_it_cannot_have(venv, patchbay, path):
    venv.ship({"other/__init__.py": "", "other/x.py": "x = 1\n"}, "1.0", "other")
    venv.write(path, "edited")
    ran = patchbay("restore", path)
    assert (ran.status, "--fetch" in ran.err, "pip install" in ran.err) == (1, False, False)


@pytest.mark.parametrize("command", [["restore", "vllm"], ["capture", "--id", "x"]])
def test_the_fetch_that_is_suggested_leaves_out_what_it_cannot_have(index, source, venv, patchbay, command):
    venv.write("vllm/_C.so", "edited")
    (advice,) = [line for line in patchbay(*command).err.splitlines() if "--fetch" in line]
    assert "vllm/a.py" in advice and "_C.so" not in advice
