"""Small mods, as launchers expect them."""

import io
import zipfile

from tests.support.venvs import as_bytes

EDIT = 'sed -i "s/^line_5 = 5$/line_5 = 500/" "$VLLM_ROOT/a.py"\n'
FAR_AWAY = 'sed -i "s/^line_20 = 20$/line_20 = 0/" "$VLLM_ROOT/a.py"\n'


def make_mod(folder, script, files=None):
    for name, content in {"run.sh": f"#!/bin/bash\nset -e\n{script}\n", **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(as_bytes(content))
    return folder


def make_recipe(root, name, mods, rest=""):
    """In a checkout like spark-vllm-docker. `mods` maps names to scripts; None for one that is there."""
    for mod, script in mods.items():
        if script is not None:
            make_mod(root / "mods" / mod, script)
    (root / "recipes").mkdir(parents=True, exist_ok=True)
    (root / "run-recipe.py").touch()
    listed = "".join(f"  - mods/{mod}\n" for mod in mods)
    (root / f"recipes/{name}.yaml").write_text(f"name: {name}\ncommand: vllm serve\nmods:\n{listed}{rest}")
    return root / f"recipes/{name}.yaml"


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()
