"""A target's Python may be older than the one that Patchbay itself needs."""

import subprocess
from pathlib import Path

import pytest

import patchbay
from tests.support.interpreters import real_python

COMMIT = """
import importlib, pkgutil, sys
sys.path.insert(0, sys.argv[1])
import patchbay._writer as writer
for module in pkgutil.iter_modules(writer.__path__):
    importlib.import_module(f"{writer.__name__}.{module.name}")
install = writer.discovery.at_path(sys.argv[2])
before = writer.reading.snapshot(install, ["vllm/a.py"]).files["vllm/a.py"]
change = writer.request.Change("vllm/a.py", before, b"patched = True\\n")
writer.transaction.commit(install, writer.request.Request("apply", "apply one", ("one",), (change,), {}))
"""


@pytest.mark.real
def test_the_writer_imports_and_commits_under_python_3_9(venv):
    sources = Path(patchbay.__file__).parents[1]
    subprocess.run([real_python("3.9"), "-I", "-S", "-B", "-c", COMMIT, sources, venv.root], check=True)
    assert venv.read("vllm/a.py") == "patched = True\n"
