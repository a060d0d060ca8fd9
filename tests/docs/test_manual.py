"""The manual's examples, run as they are written."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from patchbay._cli.arguments import parse
from patchbay._commands.declarations import COMMANDS
from tests.docs.stages import STAGES
from tests.support.command import COMMAND, run_patchbay
from tests.support.containers import Engine
from tests.support.mods import make_mod
from tests.support.releases import WHEELS, install_release, release_wheel
from tests.support.sshd import Sshd

ROOT = Path(__file__).parents[2]
HOW_TOS = sorted((ROOT / "docs/how-to").glob("*.md"))
REFERENCE = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "benchmarks/README.md", *HOW_TOS, *REFERENCE]
CLUSTER_PAGE = ROOT / "docs/containers.md"
PATCHBAY = f'patchbay() {{ {shlex.join(COMMAND)} "$@"; }}'
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(WHEELS)}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def transcript(page, upgrade=False):
    """Each `$` line of the page, with the lines that it has to print; … stands for anything."""
    chosen = [block for block in blocks(page, "console") if ("image:vllm-old" in block) == upgrade]
    steps = [step.splitlines() for block in chosen for step in re.split(r"(?m)^\$ ", block)[1:]]
    return [(command, shown) for command, *shown in steps]


def play(page, folder, preamble, variables, upgrade=False):
    (folder / "docs").symlink_to(ROOT / "docs")
    (folder / "patches").mkdir()
    variables = {**os.environ, **variables, "LC_ALL": "C.UTF-8"}
    for command, shown in transcript(page, upgrade):
        script = f"set -e\n{preamble}\n{command}"
        ran = subprocess.run(
            ["bash", "-c", script], cwd=folder, env=variables, capture_output=True, text=True
        )
        assert ran.returncode == 0, f"{command}\n{ran.stdout}{ran.stderr}"
        for line in shown:
            assert re.search(".*".join(map(re.escape, line.split("…"))), ran.stdout), f"{line}\n{ran.stdout}"


def anchors(page):
    titles = re.findall(r"^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_commands_quoted_in_the_manual_and_the_help_are_valid():
    quoted = [line for page in PAGES for line in re.findall(r"`patchbay ([^`\n[|…]*)`", page.read_text())]
    examples = "\n".join(command.examples for command in COMMANDS.values())
    quoted += re.findall(r"(?m)^patchbay ([^|&#\n]*)", examples)
    assert len(quoted) > 50
    for line in quoted:
        if not line.startswith(("COMMAND", "--help")):
            parse(shlex.split(line))


def test_manifests_in_the_manual_are_valid(patchbay, catalog):
    manifests = [block for page in PAGES for block in blocks(page, "toml") if "[[edit]]" in block]
    for number, manifest in enumerate(manifests):
        catalog.folder(f"example-{number}", manifest, {"hook.py": "def wrap_remap(module): ...\n"})
    patches = patchbay("status", "--json").ok().patches
    assert {patches[f"example-{number}"]["state"] for number in range(len(manifests))} <= {
        "pristine",
        "inapplicable",
    }
    assert manifests


@pytest.mark.real
@pytest.mark.parametrize(
    "page",
    [page for page in REFERENCE if transcript(page) and page != CLUSTER_PAGE],
    ids=lambda page: page.name,
)
def test_examples_run_on_a_real_release(page, tmp_path):
    release = install_release("0.35.0", tmp_path / "venv")
    for wheel in map(release_wheel, ("0.15.0", "0.35.0")):
        (tmp_path / wheel.name).symlink_to(wheel)
    preamble = f'patchbay() {{ {shlex.join([*COMMAND, "--env", str(release.root)])} "$@"; }}'
    play(page, tmp_path, preamble, {"VLLM_ROOT": str(release.site / "vllm"), **OFFLINE})


@pytest.mark.real
@pytest.mark.parametrize("page", HOW_TOS, ids=lambda page: page.stem)
def test_how_tos_run_on_a_real_release_in_a_container(page, tmp_path, monkeypatch):
    with Engine() as engine:
        engine.use(monkeypatch)
        STAGES[page.stem](engine, tmp_path)
        play(page, tmp_path, PATCHBAY, {"EDITOR": str(tmp_path / "editor"), **OFFLINE})


@pytest.mark.real
def test_cluster_examples_run_on_real_containers_over_a_real_sshd(tmp_path):
    release = install_release("0.35.0", tmp_path / "venv")
    with Engine() as head, Engine() as worker, Sshd() as sshd:
        for engine in (head, worker):
            image = engine.image(release)
            engine.podman("tag", image, "vllm-node")
            engine.start(image, name="vllm_node")
        sshd.add_host("spark2", environment=worker.environment)
        play(CLUSTER_PAGE, tmp_path, PATCHBAY, {**head.environment, **sshd.environment})


@pytest.mark.real
def test_the_upgrade_recipe_moves_a_folder_of_mods_to_two_nodes(tmp_path):
    old, new = (install_release(version, tmp_path / version) for version in ("0.34.0", "0.35.0"))
    make_mod(tmp_path / "mods/gpu-mem", 'echo "GB = 100" > "$VLLM_ROOT/gpu_mem.py"')
    # Its context is the version's own line, so that its hunk drifts while its script still works.
    make_mod(
        tmp_path / "mods/kv-cleanup", """sed -i '/^__version__ =/a CLEAN = 1' "$VLLM_ROOT/_version.py" """
    )
    with Engine() as head, Engine() as worker, Sshd() as sshd:
        head.podman("tag", head.image(old), "vllm-old")
        for engine in (head, worker):
            engine.podman("tag", engine.image(new), "vllm-new")
            engine.start("vllm-new", name="vllm_node")
        sshd.add_host("spark2", environment=worker.environment)
        variables = {**head.environment, **sshd.environment, **OFFLINE}
        play(ROOT / "docs/adopting.md", tmp_path, PATCHBAY, variables, upgrade=True)
        for engine in (head, worker):
            assert "CLEAN = 1" in engine.read("vllm_node", "vllm/_version.py")
            assert engine.read("vllm_node", "vllm/gpu_mem.py") == "GB = 100\n"


@pytest.mark.real
def test_the_first_manifest_applies_to_a_real_release(catalog, tmp_path):
    release = install_release("0.35.0", tmp_path / "venv")
    catalog.folder("example", blocks(ROOT / "docs/writing-a-patch.md", "toml")[0])
    run_patchbay("apply", "example", "--env", release.root, "--patches", catalog.root).ok()
