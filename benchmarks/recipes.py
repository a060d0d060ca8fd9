"""Compares `add` and `sync` of each recipe with running its mods in order, as its launcher does.

    python -m benchmarks.recipes CHECKOUT [--release VERSION ...] [--set NAME=VALUE ...] [--only NAME ...]

CHECKOUT is a clone of spark-vllm-docker. Its mods run only in podman containers that have no network.
Each list of mods is compared on the newest release that it runs on, and again on the newest on which it
edits the packages with no hunk rejected.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.support.containers import SITE, TOOLS, VENV, Engine
from tests.support.releases import RELEASES, install_release

WORKSPACE = "/workspace/vllm"
USUAL_SITE = "/usr/local/lib/python3.12/dist-packages"
MORE_TOOLS = "patch git grep find tr curl wget nohup sync mv install basename head tail cmp awk mktemp touch"
LEFTOVERS = (".orig", ".rej")  # of GNU patch; `add` names them, and keeps them out of the patch
HASH_FILES = f"""
import hashlib, json, os
found = {{}}
for top in ({SITE!r}, {WORKSPACE!r}):
    for folder, inner, names in os.walk(top):
        inner[:] = [name for name in inner if name not in ("__pycache__", ".patchbay")]
        for name in (name for name in names if not name.startswith("_patchbay_cache.")):
            with open(f"{{folder}}/{{name}}", "rb") as file:
                found[file.name] = hashlib.sha256(file.read()).hexdigest()
print(json.dumps(found))
"""


def spark_image(engine, venv):
    """With vLLM and the working folder where the launcher's own image has them."""
    container = engine.start(engine.image(venv, tools=(*TOOLS, "ln", *MORE_TOOLS.split())))
    prepare = f"mkdir -p {WORKSPACE} {os.path.dirname(USUAL_SITE)} && ln -s {SITE} {USUAL_SITE}"
    prepare += f" && ln -sf python {VENV}/bin/python3"
    engine.podman("exec", container, "sh", "-c", prepare)
    image = engine.podman("commit", "--quiet", f"--change=WORKDIR {WORKSPACE}", container).strip()
    engine.remove_containers()
    return image


def hashes(engine, container):
    return json.loads(engine.podman("exec", container, "python3", "-B", "-c", HASH_FILES))


def launch(engine, container, checkout, mods, variables):
    """Runs the mods as launch-cluster.sh does. Returns why one failed, or None."""
    for mod in mods:
        folder = f"/workspace/mods/{os.path.basename(mod)}"
        engine.podman("exec", container, "mkdir", "-p", folder)
        engine.podman("cp", f"{checkout / mod}/.", f"{container}:{folder}/")
        script = f'export WORKSPACE_DIR=$PWD && cd {folder} && chmod +x run.sh && ./run.sh 2>&1; echo "\n$?"'
        settings = [f"--env={variable}" for variable in variables]
        *said, status = engine.podman("exec", *settings, container, "bash", "-c", script).splitlines()
        if status != "0":
            return f"{os.path.basename(mod)} exits {status}: {next(filter(None, reversed(said)), '')[:90]}"
    return None


def differing(one, other):
    return sorted(path for path in {*one, *other} if one.get(path) != other.get(path))


def compare(engine, image, launched, recipe, shipped, wanted, settings):
    """The cells of one row, and whether all is well. `launched` is the container that the mods ran in."""
    with tempfile.TemporaryDirectory() as catalog:

        def patchbay(container, *words):
            command = [sys.executable, "-m", "patchbay", "--on", f"podman:{container}", "--patches", catalog]
            ran = subprocess.run([*command, *map(str, words), "--json"], capture_output=True, text=True)
            return ran.returncode, json.loads(ran.stdout)

        status, added = patchbay(launched, "add", recipe, "--yes", *settings)
        outcomes = ", ".join(source["outcome"] for source in added.get("sources", []))
        if status:
            error = next((source["error"] for source in added.get("sources", []) if "error" in source), added)
            return [outcomes, f"refused: {error.get('title', error)}", "", "", ""], False
        fresh = engine.start(image)
        status, synced = patchbay(fresh, "sync", recipe)
        wrong = [path for path in differing(hashes(engine, fresh), wanted) if not path.endswith(LEFTOVERS)]
        checks = [patchbay(container, "sync", recipe, "--check")[0] for container in (fresh, launched)]
        patchbay(fresh, "undo")
        left = differing(hashes(engine, fresh), shipped)
        cells = [
            outcomes,
            f"{len(wrong)} differ: {wrong[0]}" if wrong else f"sync exits {status}" if status else "equal",
            "fails" if any(checks) else "passes",
            f"{len(left)} differ" if left else "clean",
            ", ".join(dict.fromkeys(mod["id"] for mod in synced.get("unmanaged", []))) or "none",
        ]
        return cells, not (status or wrong or any(checks) or left)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recipes", description=__doc__)
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("--release", nargs="+", default=RELEASES[::-1], help="in the order to try them")
    parser.add_argument("--set", action="append", default=[], help="a variable for the mods, on both sides")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="parts of the paths of the recipes to compare"
    )
    parser.add_argument("--install", nargs="+", default=[], help="more packages, such as transformers==5.3.0")
    parser.add_argument(
        "--unmanaged", nargs="+", default=[], help="mods that download; neither side runs them"
    )
    options = parser.parse_args()
    waiting = {}  # Recipes with the same mods give the same result.
    for recipe in sorted((options.checkout / "recipes").rglob("*.yaml")):
        is_named = any(part in str(recipe.relative_to(options.checkout)) for part in options.only)
        if is_named and (mods := yaml.safe_load(recipe.read_bytes()).get("mods")):
            waiting.setdefault(tuple(mods), []).append(recipe)
    failures, compared, all_well = {}, set(), True

    def row(recipes, *cells):
        names = ", ".join(
            str(recipe.relative_to(options.checkout / "recipes").with_suffix("")) for recipe in recipes
        )
        print("|", " | ".join([names, *map(str, cells)]), "|", flush=True)

    print("| Recipes | vLLM | Files | Mods | Bytes | `--check` | Undo | Unmanaged |\n" + "|---" * 8 + "|")
    for version in options.release:
        if not waiting:
            break
        with tempfile.TemporaryDirectory() as folder, Engine() as engine:
            os.environ.update(engine.environment, XDG_CONFIG_HOME=folder, XDG_STATE_HOME=folder)
            venv = install_release(version, Path(folder, "venv"))
            if options.install:
                pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
                subprocess.run([*pip, f"--target={venv.site}", *options.install], check=True)
            image = spark_image(engine, venv)
            shipped = hashes(engine, engine.start(image))
            for mods, recipes in list(waiting.items()):
                engine.remove_containers()
                container = engine.start(image)
                left_out = [name for name in map(os.path.basename, mods) if name in options.unmanaged]
                run = [mod for mod in mods if os.path.basename(mod) not in left_out]
                settings = [f"--set={variable}" for variable in options.set] + [
                    f"--unmanaged={mod}" for mod in left_out
                ]
                if failure := launch(engine, container, options.checkout, run, options.set):
                    failures.setdefault(mods, f"on {version}, {failure}")
                    continue
                wanted = hashes(engine, container)
                changed = differing(wanted, shipped)
                edits = any(path.startswith(SITE) for path in changed)
                is_clean = edits and not any(path.endswith(".rej") for path in changed)
                if is_clean or mods not in compared:
                    cells, is_well = compare(engine, image, container, recipes[0], shipped, wanted, settings)
                    row(recipes, version, sum(not path.endswith(LEFTOVERS) for path in changed), *cells)
                    compared.add(mods)
                    all_well = all_well and is_well
                scripts = b"".join((options.checkout / mod / "run.sh").read_bytes() for mod in run)
                if is_clean or b"-packages" not in scripts:
                    del waiting[mods]
    for mods in waiting.keys() - compared:
        row(waiting[mods], "none", "", f"The launcher fails too: {failures[mods]}", "", "", "", "")
    return 0 if all_well else 1


if __name__ == "__main__":
    sys.exit(main())
