"""Plays each scene in the real app, on a real vLLM release, and saves its screens."""

import asyncio
import os
import tempfile
from pathlib import Path

from rich.segment import Segment
from rich.style import Style

from screenshots.picture import png, require_font
from screenshots.recording import animation
from tests.support.app import opened
from tests.support.command import run_patchbay
from tests.support.releases import install_release
from tests.support.venvs import Catalog, unified

FOLDER = Path(__file__).parent
RELEASE = "0.35.0"
SIZE, SMALL, WIDE = (100, 28), (80, 24), (200, 30)
ROPE = "vllm/model_executor/layers/rotary_embedding/__init__.py"
BAD_LINE = "    is_neox_style = rope_style(is_neox_style)\n"
CAPTION = Style.parse("bold #14161d on #f2c261")


def save(name, picture):
    (FOLDER / f"{name}.png").write_bytes(picture)
    print(FOLDER / f"{name}.png")


def own_patches(folder, release):
    catalog = Catalog(folder)
    for patch_id, title, path, old, new in (
        (
            "long-timeout",
            "Wait an hour for the engine",
            "vllm/envs.py",
            'READY_TIMEOUT_S", "600"',
            'READY_TIMEOUT_S", "3600"',
        ),
        (
            "rope-style",
            "Pick the rope style by model",
            ROPE,
            "    if dtype is None:\n",
            f"{BAD_LINE}    if dtype is None:\n",
        ),
    ):
        before = release.read(path)
        manifest = f'title = "{title}"\n[[edit]]\nkind = "diff"\nfrom = "change.diff"\n'
        catalog.folder(
            patch_id, manifest, {"change.diff": unified(path, before, before.replace(old, new, 1))}
        )
    return catalog.root


def apply(release, patches, *ids):
    for patch_id in ids:
        run_patchbay("--env", release.root, "--patches", patches, "apply", patch_id).ok()


async def rollback():
    """The demo's story, on its sample server."""
    frames = []
    async with opened(demo="", size=SMALL) as operator:

        def record(caption):
            frames.append((png([*operator.strips, [Segment(f" {caption}".ljust(SMALL[0]), CAPTION)]]), 4))

        record("1. The server is down. Patchbay opens on the patch that broke it.")
        await operator.press("x")
        record("2. Press x. The patch is off, and the others stay.")
        await operator.press("enter")
        await operator.sees("Loading weights")
        record("3. Press enter. The server starts again.")
        await operator.sees("Paris")
        await operator.settle()
        record("4. It answers a real request.")
    save("rollback", animation(frames))


async def still(name, release, patches, patch_id, *keys, size=SIZE):
    async with opened(release.root, patches=[patches], size=size) as operator:
        operator.app.home.select(patch_id)
        await operator.press(*keys)
        save(name, png(operator.strips))


async def on_one_node(release, patches):
    apply(release, patches, "hybrid-loader", "long-timeout")
    await still("states", release, patches, "hybrid-loader")
    await still("wide", release, patches, "long-timeout", size=WIDE)
    await still("review", release, patches, "rope-style", "space", "k", "space", "w")
    release.write("vllm/envs.py.bak", release.read("vllm/envs.py"))
    release.write("vllm/envs.py", release.read("vllm/envs.py").replace('_S", "3600"', '_S", "900"'))
    await still("drift", release, patches, "long-timeout")
    release.write("vllm/debug_dump.py", "def dump(batch:\n    print(batch)\n")
    release.write("triton_fix.pth", 'import os; os.environ["TRITON_ALWAYS_COMPILE"] = "1"\n')
    await still("audit", release, patches, None, "a")


async def on_two_nodes(nodes, patches):
    apply(nodes[0], patches, "hybrid-loader", "long-timeout")
    apply(nodes[1], patches, "hybrid-loader")
    async with opened(among=[node.root for node in nodes], patches=[patches], size=SIZE) as operator:
        await operator.press("space", "j", "space", "enter")
        save("nodes", png(operator.strips))


async def main():
    require_font()
    with tempfile.TemporaryDirectory(prefix="") as temporary:
        folder = Path(temporary)
        single, *nodes = (install_release(RELEASE, folder / name) for name in ("venv", "spark1", "spark2"))
        os.environ.pop("NO_COLOR", None)
        os.environ.update(PATCHBAY_THEME="dark", PATCHBAY_CONTAINERS="off", VLLM_CACHE_ROOT=f"{folder}/cache")
        os.environ.update({f"XDG_{kind}_HOME": temporary for kind in ("CONFIG", "DATA", "STATE", "CACHE")})
        patches = own_patches(folder / "patches", single)
        await rollback()
        await on_one_node(single, patches)
        await on_two_nodes(nodes, patches)


if __name__ == "__main__":
    asyncio.run(main())
