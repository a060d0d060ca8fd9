"""Small mods, as launchers expect them."""

from tests.support.venvs import as_bytes

EDIT = 'sed -i "s/^line_5 = 5$/line_5 = 500/" "$VLLM_ROOT/a.py"\n'


def make_mod(folder, script, files=None):
    for name, content in {"run.sh": f"#!/bin/bash\nset -e\n{script}\n", **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(as_bytes(content))
    return folder
