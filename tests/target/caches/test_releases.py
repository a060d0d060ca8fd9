"""The hook against the `envs.py` and the compiler backend of every release."""

import ast
import os
import subprocess
import zipfile

import pytest

from tests.support.releases import RELEASES, release_wheel
from tests.support.venvs import numbered

pytestmark = pytest.mark.real

BACKENDS = "vllm/compilation/backends.py"
ASK = "from vllm import envs; print(envs.VLLM_CACHE_ROOT)"


@pytest.mark.parametrize("version", sorted({*RELEASES, "0.36.0"}))
def test_the_hook_moves_the_cache_of_every_release(cache, patchbay, venv, version):
    with zipfile.ZipFile(release_wheel(version)) as wheel:
        venv.ship({"vllm/envs.py": wheel.read("vllm/envs.py"), "vllm/a.py": numbered(40)}, version)
        backends = ast.parse(wheel.read(BACKENDS))

    def root():
        return subprocess.check_output([venv.python, "-c", ASK], stderr=subprocess.STDOUT, text=True).strip()

    patchbay("apply", "one").ok()
    assert os.path.dirname(root()) == str(cache)
    patchbay("undo").ok()
    assert root() == str(cache)

    # The backend needs torch to run. The wrap relies on its `__call__` being the one to read `cache_dir`.
    (backend,) = (node for node in backends.body if getattr(node, "name", "") == "VllmBackend")
    methods = {node.name: ast.unparse(node) for node in backend.body if isinstance(node, ast.FunctionDef)}
    assert [name for name, code in methods.items() if "compilation_config.cache_dir" in code] == ["__call__"]
    assert "self.compilation_config = " in methods["__init__"]
