import hashlib
import os
import platform
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.fetch import releases
from patchbay._ops.fetch.releases import Release
from patchbay._ops.user_folders import cache_dir
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.packages import bulk_reads, snapshots
from tests.support.cache import OPERATOR_ENVIRONMENT
from tests.support.index import Index, wheel_bytes
from tests.support.releases import release_wheel
from tests.support.watching import Watcher
from tests.support.web import Web


@pytest.fixture
def index(monkeypatch):
    with Index(monkeypatch) as server:
        yield server


def opened(index, version):
    """The name of the wheel that is read for a release."""
    Release(version, Dialogue()).paths()
    return index.downloads[-1]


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
    index.publish("1.0", {"vllm/_C.so": "compiled"}, ranges=False)
    wanted = {"vllm/_C.so": hashlib.sha256(b"compiled").hexdigest()}
    assert Release("1.0", Dialogue()).files_with_digests(wanted) == {"vllm/_C.so": b"compiled"}
    (wheel,) = Path(cache_dir()).rglob("*.whl")
    whole, asked = wheel.read_bytes(), len(index.seen)
    releases.unpacked("1.0", Dialogue())
    assert len(index.seen) == asked
    wheel.write_bytes(whole[:100])
    Release("1.0", Dialogue()).files_with_digests(wanted)
    assert wheel.read_bytes() == whole


def test_writing_to_a_throwaway_copy_leaves_the_cache_alone(index, tmp_path):
    index.publish("1.0", {"vllm/a.py": "a = 1\n"})
    Path(releases.throwaway("1.0", str(tmp_path), Dialogue()), "vllm/a.py").write_text("a = 2\n")
    assert Path(releases.unpacked("1.0", Dialogue()), "vllm/a.py").read_text() == "a = 1\n"


def test_an_index_that_only_uv_was_told_of_is_used_with_its_login(index, monkeypatch):
    index.publish("1.0")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"ours={index.address}")
    monkeypatch.setenv("UV_INDEX_OURS_USERNAME", "ada")
    releases.unpacked("1.0", Dialogue())
    assert index.seen[0].headers["authorization"] == "Basic YWRhOg=="


def test_pips_file_names_the_index_and_its_constraints_do_not_apply(index, monkeypatch, tmp_path):
    index.publish("1.0")
    (tmp_path / "pins").write_text("vllm==2.0\n")
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex-url = {index.address}\nconstraint = {tmp_path}/pins\nrequire-hashes = true\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    # This outranks the machine's own files, which pip reads as well.
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{index.url}/empty")
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.delenv("PIP_INDEX_URL")
    assert opened(index, "1.0").endswith(".whl")


def test_an_arm_host_prefers_its_own_wheel_and_makes_do_with_another(index, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr("patchbay._ops.fetch.index._native_tags", dict)
    index.publish("1.0", platform="manylinux1_x86_64")
    index.publish("2.0", platform="manylinux_2_35_x86_64")
    index.publish("2.0", platform="manylinux2014_aarch64")
    assert opened(index, "1.0").endswith("x86_64.whl")
    assert opened(index, "2.0").endswith("aarch64.whl")


def test_an_unknown_release_is_refused_with_those_that_exist(index):
    index.publish("1.0")
    with pytest.raises(PatchbayError, match=r"no wheel of vLLM 9\.9\.\n  Its newest are 1\.0\."):
        releases.unpacked("9.9", Dialogue())


def test_an_index_that_is_down_is_not_taken_for_an_unknown_release(index):
    index.serve("/simple/vllm/", "", 503)
    with pytest.raises(PatchbayError, match=r"Could not fetch vLLM 1\.0"):
        releases.unpacked("1.0", Dialogue())


def test_an_index_that_is_down_is_asked_once_for_each_operation(index):
    index.serve("/simple/vllm/", "", 503)
    for asked, dialogue in enumerate([Dialogue(), Dialogue()], start=1):
        for version in ("1.0", "2.0"):
            with pytest.raises(PatchbayError, match="503"):
                releases.unpacked(version, dialogue)
        assert len(index.seen) == asked


def test_a_wheel_that_differs_from_the_indexs_digest_is_not_kept(index):
    index.serve(index.publish("1.0"), wheel_bytes("1.0", {"vllm/planted.py": ""}))
    with pytest.raises(PatchbayError, match="does not have the checksum"):
        releases.unpacked("1.0", Dialogue())
    assert cached_files() == []


def test_progress_counts_bytes_and_a_cancel_keeps_nothing(index):
    def half(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 4000000\r\n\r\n" + bytes(2_000_000))
        index.closing.wait()

    index.route(index.publish("1.0"), half)
    watcher = Watcher(cancel_when=lambda label, done: done > 1_000_000)
    with pytest.raises(CancelledError):
        releases.unpacked("1.0", watcher)
    assert watcher.steps[-1][2] == 4_000_000
    assert cached_files() == []


@pytest.mark.parametrize("version", ["", "latest", "../1.0", "1.0 --pre", "1.*", "1" * 5000])
def test_what_is_no_version_is_wrong_usage(version):
    with pytest.raises(UsageError, match="not a version"):
        releases.unpacked(version, Dialogue())


def test_a_cache_that_cannot_be_made_is_named(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    with pytest.raises(PatchbayError, match="XDG_CACHE_HOME"):
        releases.unpacked("1.0", Dialogue())


def test_one_file_costs_a_small_part_of_its_wheel_and_nothing_the_second_time(index):
    content = wheel_bytes("1.0", {"vllm/a.py": "a = 1\n", "vllm/_C.so": bytes(20 << 20), "vllm/z.py": "z"})
    index.publish("1.0", content=content)
    paths = ["vllm/a.py", "vllm/_C.so", "vllm/absent.py"]
    expected = dict(zip(paths, [b"a = 1\n", None, None], strict=True))
    assert Release("1.0", Dialogue()).files(paths) == expected
    assert index.sent < len(content) / 100
    index.seen.clear()
    assert Release("1.0", Dialogue()).files(paths) == expected
    assert (index.seen, releases.cached()) == ([], ["1.0"])


def test_an_index_without_ranges_is_read_whole_and_only_once(index):
    index.publish("1.0", {"vllm/a.py": "a", "vllm/b.py": "b"}, ranges=False)
    with pytest.raises(PatchbayError, match="does not send parts"):
        Release("1.0", Dialogue(), whole_wheel=False).paths()
    assert Release("1.0", Dialogue()).files(["vllm/a.py"]) == {"vllm/a.py": b"a"}
    index.seen.clear()
    assert Release("1.0", Dialogue()).files(["vllm/b.py"]) == {"vllm/b.py": b"b"}
    assert index.seen == []


def test_a_damaged_file_in_the_cache_is_fetched_again(index):
    index.publish("1.0", {"vllm/a.py": "a = 1\n"})
    Path(releases.unpacked("1.0", Dialogue()), "vllm/a.py").write_text("")
    assert Release("1.0", Dialogue()).files(["vllm/a.py"]) == {"vllm/a.py": b"a = 1\n"}


def test_a_release_reads_like_an_install_though_its_files_were_never_fetched(index):
    index.publish(
        "1.0", {"vllm/a.py": "a", "vllm/sub/b.py": "b", "vllm/other/b.py": "c", "vllm/third/c.py": ""}
    )
    link, install = Release("1.0", Dialogue()).environment()
    assert install.vllm_version == "1.0"
    assert link.call(snapshots.existing, install, ["vllm/sub", "vllm/no.py"]) == {"vllm/sub"}
    assert link.call(snapshots.ending_with, install, "b.py") == ["vllm/other/b.py", "vllm/sub/b.py"]
    taken = link.call(snapshots.snapshot, install, ["vllm/a.py", "vllm/no.py"], ["vllm/sub"])
    assert taken.files == {"vllm/a.py": b"a", "vllm/no.py": None, "vllm/sub/b.py": b"b"}
    assert not Path(install.package_dir, "other").exists()
    assert "vllm/third" in link.call(snapshots.snapshot, install, ["vllm/third"]).unreadable
    assert [each.path for each in link.call(bulk_reads.listing, install, ["vllm/other"])] == [
        "vllm/other/b.py"
    ]


@pytest.mark.parametrize("kept_in", ["address", "netrc"])
def test_the_login_goes_to_the_index_and_not_to_where_it_redirects(index, monkeypatch, tmp_path, kept_in):
    if kept_in == "address":
        monkeypatch.setenv("PIP_INDEX_URL", index.address.replace("//", "//ada:p%40ss@"))
    else:
        (tmp_path / "netrc").write_text("machine 127.0.0.1 login ada password p@ss\n")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Web() as storage:
        index.redirect(index.publish("1.0"), storage.serve_in_ranges("/blob", wheel_bytes("1.0", {})))
        assert "vllm/__init__.py" in Release("1.0", Dialogue()).paths()
    assert {seen.headers["authorization"] for seen in index.seen} == {"Basic YWRhOnBAc3M="}
    assert all("range" in seen.headers and "authorization" not in seen.headers for seen in storage.seen)


def test_a_folder_of_wheels_is_read_in_place(index, monkeypatch, tmp_path):
    (tmp_path / "vllm-1.0-py3-none-any.whl").write_bytes(wheel_bytes("1.0", {"vllm/a.py": "a"}))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    assert (Release("1.0", Dialogue()).files(["vllm/a.py"]), index.seen) == ({"vllm/a.py": b"a"}, [])


def test_a_cached_release_takes_on_another_build_whole(index):
    index.publish("1.0", {"vllm/a.py": "plain", "vllm/b.py": "plain"})
    Release("1.0", Dialogue()).files(["vllm/a.py"])
    index.publish("1.0+cu1", {"vllm/a.py": "cuda", "vllm/b.py": "cuda"})
    site = releases.unpacked("1.0", Dialogue())
    assert [path.name for path in Path(site).glob("*.dist-info")] == ["vllm-1.0+cu1.dist-info"]
    assert [Path(site, "vllm", name).read_text() for name in ("a.py", "b.py")] == ["cuda", "cuda"]


@pytest.mark.parametrize("version", ["1.0", "1.0+cu130"])
def test_each_index_has_its_own_cache_which_serves_offline_with_any_login(index, monkeypatch, version):
    def read():
        return Release("1.0", Dialogue()).files(["vllm/a.py"])["vllm/a.py"]

    index.publish("1.0", {"vllm/a.py": "first"})
    assert read() == b"first"
    with Index(monkeypatch) as other:
        other.publish(version, {"vllm/a.py": "second"})
        assert releases.cached() == [] and read() == b"second"
    index.seen.clear()
    monkeypatch.setenv("PIP_INDEX_URL", index.address.replace("//", "//ada:new@") + "/")
    assert (read(), releases.cached(), index.seen) == (b"first", ["1.0"], [])


def test_a_relative_folder_of_wheels_is_another_index_from_elsewhere(index, monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", ".")
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        Path("vllm-1.0-py3-none-any.whl").write_bytes(wheel_bytes("1.0", {"vllm/a.py": name}))
        assert Release("1.0", Dialogue()).files(["vllm/a.py"]) == {"vllm/a.py": name.encode()}


@pytest.mark.real
def test_a_real_release_comes_through_the_machines_own_index(monkeypatch):
    for name in ("XDG_CONFIG_HOME", "PIP_INDEX_URL"):
        monkeypatch.delenv(name)
        if name in OPERATOR_ENVIRONMENT:
            monkeypatch.setenv(name, OPERATOR_ENVIRONMENT[name])
    watcher, whole = Watcher(), release_wheel("0.35.0")
    site = Path(releases.unpacked("0.35.0", watcher))
    with zipfile.ZipFile(whole) as wheel:
        sources = [name for name in wheel.namelist() if name.endswith(".py")]
        assert len(sources) > 1000 and all((site / name).read_bytes() == wheel.read(name) for name in sources)
    counted = [done for label, done, _ in watcher.steps if label == "Downloading vLLM 0.35.0"]
    assert counted == sorted(counted)
    assert 1e6 < counted[-1] < whole.stat().st_size / 4
