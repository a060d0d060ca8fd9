"""A small vLLM that patches can crash, for the tests of `blame`."""

import subprocess

import pytest

from tests.support.venvs import unified

ENGINE = """\
from vllm import rope
from vllm.sizes import head_size


def start():
    layers = 2
    return rope.get_rope(
        head_size(),
        base=10000,
    )


def stop():
    return None
"""
ROPE = '''\
import math

from vllm import sizes


def get_rope(size, base):
    """Makes one.

Its text may start in column 0.
"""
    scale = 1
    half = size // 2
    return math.log(base) * scale / half + sizes.LIMITS.offset


def other():
    return 1
'''
SIZES = """\
class LIMITS:
    offset = 0


def head_size():
    return 64
"""
SHIPPED = {"vllm/engine.py": ENGINE, "vllm/rope.py": ROPE, "vllm/sizes.py": SIZES, "vllm/idle.py": "x = 1\n"}


@pytest.fixture(autouse=True)
def shipped(venv):
    venv.ship(SHIPPED)


@pytest.fixture
def apply(venv, catalog, patchbay):
    def one(patch_id, file, old, new):
        path = f"vllm/{file}.py"
        assert old in venv.read(path)
        catalog.diff(patch_id, unified(path, venv.read(path), venv.read(path).replace(old, new), context=1))
        patchbay("apply", patch_id, "--force").ok()

    return one


@pytest.fixture
def crash(venv):
    def run(*flags):
        argv = [venv.python, "-B", *flags, "-c", "import vllm.engine; vllm.engine.start()"]
        ran = subprocess.run(argv, capture_output=True, text=True)
        assert ran.returncode
        return ran.stderr.replace(str(venv.site), "/usr/local/lib/python3.12/dist-packages")

    return run
