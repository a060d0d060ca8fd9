"""One patch that uses the kinds on top of one another, through the command line."""

import shutil

import pytest

RUNNER = (
    '"""Doc."""\nimport os\n\nLIMITS = {"a": 1}\n\n\ndef step(batch):\n    return dict(size=len(batch))\n'
)
MANIFEST = """
probe = "probe.py"
edit = [
  {kind = "add-tree", file = "drafter", from = "drafter"},
  {kind = "add-file", file = "drafter/seam.py", from = "seam.py"},
  {kind = "add-import", file = "drafter/client.py", code = "from . import seam"},
  {kind = "replace", file = "drafter/client.py", old = "return 1", new = "seam.see(0)\\n    return 1"},
  {kind = "add-import", file = "vllm/a.py", code = "import os"},
  {kind = "add-import", file = "vllm/a.py", code = "from drafter import seam"},
  {kind = "add-entries", file = "vllm/a.py", dictionary = "LIMITS", entries = "'b': 2"},
  {kind = "add-definition", file = "vllm/a.py", before = "step", code = "def f():\\n    return 0"},
  {kind = "rewrite-statements", file = "vllm/a.py", function = "f", old = "return 0", new = "return 1"},
  {kind = "set-argument", file = "vllm/a.py", function = "step", call = "dict", argument = "n", new = "f()"},
  {kind = "append", file = "vllm/a.py", code = "\\nstep = seam.see(step)"},
]
check = [{kind = "import-boundary", package = "drafter", roots = ["client"], forbid = ["vllm"]}]
"""
FILES = {
    "drafter/__init__.py": "",
    "drafter/client.py": "from __future__ import annotations\n\n\ndef call():\n    return 1\n",
    "seam.py": "def see(thing):\n    return thing\n",
    "probe.py": "from vllm.a import *\nassert step([0]) == {'size': 1, 'n': 1} and LIMITS['b'] == 2\n",
}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("keep_records", [True, False])
def test_the_edits_of_one_patch_compose_and_come_off(patchbay, venv, catalog, line_end, keep_records):
    venv.ship({"vllm/a.py": RUNNER.replace("\n", line_end)})
    catalog.folder("all", MANIFEST.replace("\n", line_end), FILES)
    shipped = venv.contents()
    assert "all: passed" in patchbay("apply", "all", "--verify").ok().out
    if not keep_records:
        shutil.rmtree(venv.site / ".patchbay")
    assert patchbay("status", "--json").patches["all"]["state"] == "patched"
    patchbay("revert", "all").ok()
    assert venv.contents() == shipped


def test_a_patch_that_breaks_its_boundary_is_refused(patchbay, catalog, venv):
    venv.ship({"vllm/a.py": RUNNER})
    catalog.folder("all", MANIFEST, FILES | {"seam.py": "import vllm\n"})
    assert "drafter/seam.py:1 imports vllm" in patchbay("apply", "all").err
    assert not (venv.site / "drafter").exists()
