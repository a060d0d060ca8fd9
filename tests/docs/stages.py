"""What stands ready before a how-to's first command. Each stage has the container `vllm_node`."""

from pathlib import Path
from types import SimpleNamespace

from patchbay._ops.demo.sample import build_sample
from patchbay._ops.demo.sample_sources import SHIPPED
from tests.support.command import run_patchbay
from tests.support.mods import make_recipe
from tests.support.releases import install_release
from tests.support.venvs import unified

ROPE = "vllm/model_executor/layers/rotary_embedding/__init__.py"
WORKER = "vllm/v1/worker/gpu_worker.py"
TIMEOUT = 'os.environ.get("VLLM_ENGINE_READY_TIMEOUT_S", "600")'
LONGER_TIMEOUT = TIMEOUT.replace("600", "1800")
NODE = ("--on", "docker:vllm_node")


def start_node(engine, release):
    engine.podman("tag", engine.image(release), "vllm-node")
    engine.start("vllm-node", "--workdir=/tmp", name="vllm_node")


def add_diff(release, folder, patch_id, path, old, new):
    text = release.read(path)
    assert old in text
    diff = folder / f"{patch_id}.patch"
    diff.write_text(unified(path, text, text.replace(old, new, 1)))
    run_patchbay("add", diff, "--env", release.root).ok()


def server_down(engine, folder):
    """The demo's sample server, as the main process of a container, and a patch that crashes it."""
    root, rope = Path(build_sample(str(folder)).env), "vllm/model_executor/rope.py"
    (root / "bin/vllm").write_text("from vllm.entrypoints.cli.main import main\nmain()\n")
    sample = SimpleNamespace(root=root, read=SHIPPED.get)
    add_diff(sample, folder, "rope-style", rope, "    rotary_dim =", "    rope_style(neox)\n    rotary_dim =")
    serve = ("python", "/opt/venv/bin/vllm", "serve", "sample", "--port", "0")
    engine.run("create", "--network=none", "--name=vllm_node", engine.image(sample), *serve)
    run_patchbay("apply", "rope-style", *NODE).ok()
    engine.run("start", "--attach", "vllm_node", check=False)


def audit(engine, folder):
    release = install_release("0.35.0", folder / "venv")
    start_node(engine, release)
    run_patchbay("apply", "hybrid-loader", *NODE).ok()
    site = release.site.relative_to(release.root)
    engine.run(
        "exec", "vllm_node", "sed", "-i", f"s/{TIMEOUT}/{LONGER_TIMEOUT}/", f"/opt/venv/{site}/vllm/envs.py"
    )


def recipe(engine, folder):
    start_node(engine, install_release("0.35.0", folder / "venv"))
    site = '"$(python3 -c "import site; print(site.getsitepackages()[0])")"'
    mods = {
        "longer-timeout": f"sed -i 's/{TIMEOUT}/{LONGER_TIMEOUT}/' {site}/vllm/envs.py",
        "chat-template": 'echo "{{ messages }}" > "$WORKSPACE_DIR/chat.jinja"',
        "drop-caches": "sleep 600 >/dev/null 2>&1 &",
    }
    make_recipe(folder, "qwen", mods)


def upgrade(engine, folder):
    """`vllm_node` runs 0.34.0 with three patches on; `vllm_new` is a fresh container of 0.35.0."""
    old, new = (install_release(version, folder / version) for version in ("0.34.0", "0.35.0"))
    start_node(engine, old)
    engine.start(engine.image(new), name="vllm_new")
    add_diff(old, folder, "longer-timeout", "vllm/envs.py", TIMEOUT, LONGER_TIMEOUT)
    line = "        self.profiler: Any | None = None\n"
    add_diff(old, folder, "count-steps", WORKER, line, f"{line}        self.steps = 0\n")
    run_patchbay("apply", "longer-timeout", "count-steps", "hybrid-loader", *NODE).ok()


def write_a_patch(engine, folder):
    start_node(engine, install_release("0.35.0", folder / "venv"))
    editor = folder / "editor"
    editor.write_text(f"#!/bin/sh\nsed -i 's/{TIMEOUT}/{LONGER_TIMEOUT}/' \"$@\"\n")
    editor.chmod(0o755)


STAGES = {
    "server-down": server_down,
    "audit": audit,
    "lasting": audit,
    "recipe": recipe,
    "upgrade": upgrade,
    "write-a-patch": write_a_patch,
}
