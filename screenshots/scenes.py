"""Plays each scene in the real app, and saves its last screen."""

import asyncio
import os
import tempfile
from pathlib import Path

from patchbay._ops.demo.sample import build_sample
from screenshots.picture import png, require_font
from tests.support.app import opened
from tests.support.command import run_patchbay

FOLDER = Path(__file__).parent
SIZE = (100, 28)
APPLY_HYBRID_LOADER = ("j", "j", "space", "w", "enter")
KEYS = {
    "states": (*APPLY_HYBRID_LOADER, "g", "space"),
    "drift": ("j", "j", "j"),
    "review": ("space", "j", "space", "w"),
    "audit": (*APPLY_HYBRID_LOADER, "a", "j"),
}


def save(name, operator):
    (FOLDER / f"{name}.png").write_bytes(png(operator.strips))
    print(FOLDER / f"{name}.png")


async def on_the_sample(name, keys):
    async with opened(demo="", size=SIZE) as operator:
        await operator.press(*keys)
        save(name, operator)


async def on_three_samples(folder):
    nodes = []
    for name in ("sample-1", "sample-2", "sample-3"):
        sample = build_sample(os.fspath(folder / "built" / name))
        nodes.append(Path(sample.env).rename(folder / name))
    for node, ids in zip(nodes, (["draft-page"], ["draft-page"], []), strict=True):
        run_patchbay("--env", node, "apply", "hybrid-loader", *ids).ok()
    async with opened(among=nodes, patches=[sample.catalog], size=SIZE) as operator:
        await operator.press("space", "j", "space", "j", "space", "enter", "space")
        save("nodes", operator)


async def main():
    require_font()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.pop("NO_COLOR", None)
        os.environ.update(PATCHBAY_THEME="dark", PATCHBAY_CONTAINERS="off")
        os.environ.update({f"XDG_{kind}_HOME": folder for kind in ("CONFIG", "DATA", "STATE")})
        for name, keys in KEYS.items():
            await on_the_sample(name, keys)
        await on_three_samples(Path(folder))


if __name__ == "__main__":
    asyncio.run(main())
