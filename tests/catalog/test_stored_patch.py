"""The sample is a catalog with every kind of edit, and a site-packages folder before and after applying it.
Every later Patchbay has to read them, the journal's memos included."""

import json
import shutil
from pathlib import Path

import pytest

SAMPLE = json.loads((Path(__file__).parent / "samples/patch-format-1.json").read_text())


def lay(folder, files):
    shutil.rmtree(folder)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def texts(venv):
    return {path: data.decode() for path, data in venv.contents().items()}


def test_the_stored_patch_still_makes_the_same_edits(patchbay, venv, catalog):
    lay(venv.site, SAMPLE["shipped"])
    lay(catalog.root, SAMPLE["catalog"])
    patchbay("apply", "every-kind").ok()
    edited = {path: text for path, text in SAMPLE["patched"].items() if path.startswith(("vllm/", "extra/"))}
    assert edited.items() <= texts(venv).items()


@pytest.mark.parametrize("in_catalog", [True, False])
def test_what_was_applied_then_still_reads_patched_and_comes_off_exactly(patchbay, venv, catalog, in_catalog):
    lay(venv.site, SAMPLE["patched"])
    if in_catalog:
        lay(catalog.root, SAMPLE["catalog"])
    patches = patchbay("status", "--json").ok().patches
    assert [patches[name]["state"] for name in ("bare", "every-kind")] == ["patched", "patched"]
    patchbay("revert", "--all").ok()
    assert texts(venv) == SAMPLE["shipped"]
