import io
import subprocess
import sys
import zipfile

import pytest

from patchbay._ops.fetch.wheels import Wheel
from patchbay._target.core.errors import PatchbayError


def test_a_zip_is_read_by_a_python_without_lzma():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("run.sh", "true")
    program = (
        "import sys; sys.modules['lzma'] = None; from patchbay._ops.fetch.zips import mod_files;"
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
    wheel.write_bytes(content)
    with pytest.raises(PatchbayError, match="not a usable wheel"):
        Wheel(str(wheel), "vllm.whl")
