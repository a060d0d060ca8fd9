"""A small vLLM that can be imported, and patches with probes, for the tests of `verify`."""

import pytest

BROKEN = "exec('from os import no_such_name')"  # Only an import shows this.


@pytest.fixture(autouse=True)
def shipped(venv):
    venv.ship(
        {
            "vllm/a.py": "value = 1\n",
            "vllm/b.py": "import vllm.a\n",
            "vllm/gpu/__init__.py": "import no_such_driver\n",
            "vllm/gpu/kernel.py": "",
            "vllm/sizes.json": "[1]\n",
            "vllm/sizes.py": "import json, pathlib\n"
            "json.loads(pathlib.Path(__file__).with_suffix('.json').read_text())\n",
        }
    )


@pytest.fixture
def patch(catalog):
    def write(code="value = 2", file="vllm/a.py", probe=None, patch_id="p", edit=None, more=""):
        head = 'probe = "probe.py"\n' if probe else ""
        edit = edit or f'kind = "append"\nfile = "{file}"'
        manifest = f'{head}[[edit]]\n{edit}\nfrom = "code.py"\n{more}'
        catalog.folder(patch_id, manifest, {"code.py": code, "probe.py": probe or ""})

    return write
