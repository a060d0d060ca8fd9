"""A target's Python may be older than the one that Patchbay itself needs."""

import subprocess
from pathlib import Path

import pytest

import patchbay
from tests.support.interpreters import real_python

COMMIT = """
import importlib, pkgutil, sys
sys.path.insert(0, sys.argv[1])
import patchbay._target as target
for module in pkgutil.walk_packages(target.__path__, "patchbay._target."):
    importlib.import_module(module.name)
install = target.discovery.install_finder.at_path(sys.argv[2])
before = target.packages.snapshots.snapshot(install, ["vllm/a.py"]).files["vllm/a.py"]
change = target.core.requests.Change("vllm/a.py", before, b"patched = True\\n")
request = target.core.requests.Request("apply", "apply one", ("one",), (change,), {})
target.transaction.phases.commit(install, request)
"""


@pytest.mark.real
def test_the_target_code_imports_and_commits_under_python_3_9(venv):
    sources = Path(patchbay.__file__).parents[1]
    subprocess.run([real_python("3.9"), "-I", "-S", "-B", "-c", COMMIT, sources, venv.root], check=True)
    assert venv.read("vllm/a.py") == "patched = True\n"
