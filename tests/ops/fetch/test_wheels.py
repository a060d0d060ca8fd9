import stat
import zipfile
from pathlib import Path

import pytest

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch import wheels
from patchbay._ops.fetch.release_cache import ReleaseCache
from patchbay._target.core.errors import PatchbayError
from tests.support.index import wheel_bytes


@pytest.fixture
def unpack(tmp_path):
    def run(content):
        (tmp_path / "vllm.whl").write_bytes(content)
        wheel, cache = wheels.Wheel(str(tmp_path / "vllm.whl"), "vllm.whl"), ReleaseCache("1.0")
        cache.site = str(tmp_path / "site")
        with cache.locked(Dialogue()):
            cache.add(wheel, wheel.sources, Dialogue())
        return Path(cache.site)

    return run


def test_compiled_files_are_left_out_of_the_folder_and_of_record(unpack, monkeypatch):
    monkeypatch.setattr(wheels, "MAX_SOURCE_BYTES", 1000)
    files = {"vllm/a.py": "a", "vllm/_C.abi3.so": "x", "vllm/lib.so.1": "x", "vllm/program": "x" * 1001}
    site = unpack(wheel_bytes("1.0", files))
    on_disk = {str(path.relative_to(site)) for path in site.rglob("*") if path.is_file()}
    recorded = {row.split(",")[0] for row in (site / "vllm-1.0.dist-info/RECORD").read_text().splitlines()}
    assert on_disk == recorded
    assert {path for path in on_disk if path.startswith("vllm/")} == {"vllm/__init__.py", "vllm/a.py"}


@pytest.mark.parametrize("name", ["../escaped", "vllm/../../escaped", "{}/escaped", "..\\escaped"])
def test_no_member_is_written_outside(unpack, tmp_path, name):
    with pytest.raises(PatchbayError, match="not a plain path"):
        unpack(wheel_bytes("1.0", {name.format(tmp_path): "x"}))
    assert [path.name for path in tmp_path.iterdir()] == ["vllm.whl"]


def test_a_member_that_is_a_link_is_not_written_through(unpack, tmp_path):
    link = zipfile.ZipInfo("vllm/out")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with pytest.raises(PatchbayError, match="not a usable wheel"):
        unpack(wheel_bytes("1.0", {}, {link: str(tmp_path), "vllm/out/escaped": "x"}))
    assert not (tmp_path / "escaped").exists()


def test_a_member_that_differs_from_record_is_refused(unpack):
    with pytest.raises(PatchbayError, match=r"vllm/a\.py does not have the checksum"):
        unpack(wheel_bytes("1.0", {"vllm/a.py": "shipped"}, {"vllm/a.py": "altered"}))


def test_a_truncated_wheel_is_refused(unpack):
    with pytest.raises(PatchbayError, match="not a usable wheel"):
        unpack(wheel_bytes("1.0", {})[:-30])


@pytest.mark.parametrize("limit", ["MAX_MEMBERS", "MAX_UNPACKED_BYTES"])
def test_a_wheel_past_a_limit_is_refused_before_anything_is_written(unpack, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(wheels, limit, 3)
    with pytest.raises(PatchbayError, match="more than 3 "):
        unpack(wheel_bytes("1.0", {}))
    assert not (tmp_path / "site").exists()
