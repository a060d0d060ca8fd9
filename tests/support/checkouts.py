"""Editable installs over real git repositories."""

import json
import os
import shutil
import subprocess

from patchbay._target.core.install import digest


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", *identity, "-C", folder, *arguments]
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout


def commit(folder):
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "Change")


def editable(venv, folder, way="finder", name="vllm", tracked=True):
    """Moves an installed package into `folder`, and points the environment there in one of three ways."""
    folder.mkdir(parents=True)
    shutil.move(venv.site / name, folder / name)
    (folder / ".gitignore").write_text("*.so\n__pycache__\n")
    (folder / "pyproject.toml").write_text("")
    if tracked:
        git(folder, "init")
        commit(folder)
    link_to(venv, folder, way, name)
    return folder / name


def link_to(venv, folder, way="finder", name="vllm"):
    shutil.rmtree(venv.site / name, ignore_errors=True)
    [info] = venv.site.glob(f"{name}-*.dist-info")
    if way == "finder":
        module = f"__editable___{name}_finder"
        venv.write(f"__editable__.{name}.pth", f"import {module}; {module}.install()")
        mapping = {name: os.fspath(folder / name)}
        venv.write(f"{module}.py", f"MAPPING: dict[str, str] = {mapping!r}\ndef install(): pass\n")
    elif way == "pth":
        venv.write(f"__editable__.{name}.pth", f"{folder}\n")
    else:
        origin = {"url": folder.as_uri(), "dir_info": {"editable": True}}
        (info / "direct_url.json").write_text(json.dumps(origin))
    made = {path.name: digest(path.read_bytes()) for path in venv.site.glob(f"__editable__*{name}*")}
    (info / "RECORD").write_text("".join(f"{path},sha256={hashed},1\n" for path, hashed in made.items()))
