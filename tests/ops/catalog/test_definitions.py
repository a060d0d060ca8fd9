"""One change gives the same bytes and modes, whichever command makes the patch of it."""

import os
import subprocess
import zipfile

import pytest

from tests.support.mods import make_mod
from tests.support.venvs import numbered, unified

SHIPPED = {
    "vllm/a.py": numbered(40),
    "vllm/gone.py": "x = 1\n",
    "vllm/windows.txt": "one\r\ntwo",
    "vllm/table.bin": b"\0\1\n\xff",
}
TEXT = r"""
sed -i 's/^line_5 = 5$/line_5 = 500/' a.py; sed -i s/two/three/ windows.txt; rm gone.py
printf '#!/bin/sh\n' > tool.sh; chmod +x tool.sh; printf 'plain = 1\n' > plain.py
"""
BINARY = r"printf '\0\2\r\n\377' > table.bin; printf '\177ELF\0\n' > helper; chmod +x helper"
EDITED = ["a.py", "windows.txt", "gone.py", "tool.sh", "plain.py"]


def outcome(venv):
    return {path: (data, os.access(venv.site / path, os.X_OK)) for path, data in venv.contents().items()}


@pytest.mark.parametrize(
    "route",
    [
        "capture",
        "capture --into",
        "edit",
        "edit anew",
        "capture a command",
        pytest.param("add", marks=pytest.mark.real),
    ],
)
def test_every_route_gives_the_same_bytes_and_modes(patchbay, venv, catalog, tmp_path, monkeypatch, route):
    venv.ship(SHIPPED)
    shipped, package = outcome(venv), venv.site / "vllm"
    with zipfile.ZipFile(wheel := tmp_path / "vllm.whl", "w") as archive:
        for path, content in venv.contents().items():
            archive.writestr(path, content)
    script = TEXT if route.startswith("edit") else TEXT + BINARY  # An editor is given no binary file.
    subprocess.run(["sh", "-ec", script], cwd=package, check=True)
    wanted = outcome(venv)
    for path in wanted.keys() - shipped.keys():
        (venv.site / path).unlink()
    venv.ship(SHIPPED)

    if route in ("capture --into", "edit"):
        catalog.diff("fix", unified("vllm/a.py", numbered(40), numbered(40).replace("5 = 5\n", "5 = 500\n")))
        patchbay("apply", "fix").ok()
    if route in ("capture", "capture --into"):
        subprocess.run(["sh", "-ec", script], cwd=package, check=True)
        patchbay("capture", "--id" if route == "capture" else "--into", "fix", "--wheel", wheel).ok()
    elif route == "capture a command":
        patchbay("capture", "--id", "fix", "--", "sh", "-ec", f'cd "$VLLM_ROOT"{script}').ok()
    elif route == "add":
        patchbay("add", make_mod(tmp_path / "fix", f'cd "$VLLM_ROOT"{script}'), "--yes").ok()
    else:
        (tmp_path / "editor").write_text(f'cd "$(dirname "$1")"{script}')
        monkeypatch.setenv("VISUAL", f"sh -e {tmp_path / 'editor'}")
        patchbay("edit", "fix", *(f"vllm/{name}" for name in EDITED)).ok()

    patchbay("revert", "fix").ok()
    assert outcome(venv) == shipped
    patchbay("apply", "fix").ok()
    assert outcome(venv) == wanted


@pytest.mark.parametrize("command", ["edit", "capture"])
def test_a_file_that_a_patch_adds_can_gain_and_lose_its_execute_bit(
    patchbay, venv, catalog, monkeypatch, command
):
    catalog.folder(
        "fix", '[[edit]]\nkind = "add-file"\nfile = "vllm/t.sh"\nfrom = "t.sh"\n', {"t.sh": "true\n"}
    )
    patchbay("apply", "fix").ok()
    for mode in ("+x", "-x"):
        if command == "edit":
            monkeypatch.setenv("VISUAL", f"chmod a{mode}")
            patchbay("edit", "fix").ok()
        else:
            subprocess.run(
                ["sh", "-c", f"chmod a{mode} t.sh; echo : >> t.sh"], cwd=venv.site / "vllm", check=True
            )
            patchbay("capture", "--into", "fix").ok()
        patchbay("revert", "fix").ok()
        patchbay("apply", "fix").ok()
        assert os.access(venv.site / "vllm/t.sh", os.X_OK) == (mode == "+x")


def test_an_edit_keeps_a_change_that_is_only_to_a_mode(patchbay, venv, catalog, monkeypatch):
    mode = "diff --git a/vllm/b.py b/vllm/b.py\nold mode 100644\nnew mode 100755\n"
    mode += "diff --git a/vllm/a.py b/vllm/a.py\n"
    catalog.diff("fix", mode + unified("vllm/a.py", numbered(40), numbered(40) + "x = 60\n"))
    monkeypatch.setenv("VISUAL", "sed -i s/60/90/")
    patchbay("edit", "fix").ok()
    patchbay("apply", "fix").ok()
    assert venv.read("vllm/a.py").endswith("x = 90\n") and os.access(venv.site / "vllm/b.py", os.X_OK)
