import io
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch import wheels
from patchbay._ops.fetch.releases import ReleaseCache
from patchbay._target.core.errors import PatchbayError
from tests.support.index import wheel_bytes


@pytest.fixture
def unpack(tmp_path):
    def run(content):
        (tmp_path / "vllm.whl").write_bytes(content)
        cache = ReleaseCache("1.0")
        cache.site = str(tmp_path / "site")
        with cache.locked(Dialogue()), wheels.local_wheel(str(tmp_path / "vllm.whl")) as wheel:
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
    with pytest.raises(PatchbayError, match="Cannot read the wheel"):
        unpack(wheel_bytes("1.0", {}, {link: str(tmp_path), "vllm/out/escaped": "x"}))
    assert not (tmp_path / "escaped").exists()


def test_a_member_that_differs_from_record_is_refused(unpack):
    with pytest.raises(PatchbayError, match=r"vllm/a\.py does not have the checksum"):
        unpack(wheel_bytes("1.0", {"vllm/a.py": "shipped"}, {"vllm/a.py": "altered"}))


def test_a_truncated_wheel_is_refused(unpack):
    with pytest.raises(PatchbayError, match="Cannot read the wheel"):
        unpack(wheel_bytes("1.0", {})[:-30])


@pytest.mark.parametrize("limit", ["MAX_MEMBERS", "MAX_UNPACKED_BYTES"])
def test_a_wheel_past_a_limit_is_refused_before_anything_is_written(unpack, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(wheels, limit, 3)
    with pytest.raises(PatchbayError, match="more than 3 "):
        unpack(wheel_bytes("1.0", {}))
    assert not (tmp_path / "site").exists()


def test_a_zip_is_read_by_a_python_without_lzma():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("run.sh", "true")
    program = (
        "import sys; sys.modules['lzma'] = None; from patchbay._ops.fetch.wheels import mod_files;"
        "print(mod_files('mod.zip', sys.stdin.buffer.read()))"
    )
    ran = subprocess.run([sys.executable, "-c", program], input=buffer.getvalue(), capture_output=True)
    assert ran.stdout == b"{'run.sh': b'true'}\n", ran.stderr


def test_a_wheel_with_a_damaged_lzma_member_is_refused(tmp_path):
    wheel, name = tmp_path / "vllm.whl", "vllm-1.dist-info/RECORD"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr(name, "vllm/a.py,,\n" * 50)
    content = bytearray(wheel.read_bytes())
    content[content.index(name.encode()) + len(name) + 4] = 0xFF  # the first of the stream's properties
    with pytest.raises(PatchbayError, match="Cannot read the wheel"):
        wheels.Wheel(io.BytesIO(content), "vllm.whl")
