"""Whole screens of the sample build. After a change that is meant: ./test tests/app --snapshot-update"""

import re

import pytest

from tests.support.app import opened
from tests.support.venvs import PYTHON_VERSION

SCENES = {
    "states": ["g", "space"],
    "drift": ["g", "j", "j", "j"],
    "review": ["g", "space", "j", "space", "w"],
    "audit": ["a", "j"],
    "quit": ["g", "space", "q"],
}


async def screen_after(keys, **options):
    async with opened(demo="", **options) as operator:
        for key in keys:  # One at a time: a diff's context depends on a layout that has settled.
            screen = await operator.press(key)
    screen = re.sub(r"\d\d:\d\d:\d\d", "hh:mm:ss", screen.replace(PYTHON_VERSION, "3.xx"))
    return re.sub(r"\d\d:\d\d", "hh:mm", screen)


@pytest.mark.parametrize("scene", SCENES)
async def test_at_80_by_24(scene, snapshot):
    assert await screen_after(SCENES[scene]) == snapshot


async def test_at_200_by_60(snapshot):
    assert await screen_after(SCENES["drift"], size=(200, 60)) == snapshot


async def test_in_ascii(snapshot):
    assert await screen_after(SCENES["states"], unicode=False) == snapshot


@pytest.mark.parametrize("look", ["dark", "light", "terminal"])
async def test_the_colours_of_a_changed_line(look, snapshot, monkeypatch):
    monkeypatch.setenv("PATCHBAY_THEME", look)
    async with opened(demo="") as operator:
        await operator.press("g", "enter")
        line = next(strip for strip in operator.strips if "page_size_padded=None" in strip.text)
    assert [f"{each.text.strip()}: {each.style}" for each in line.simplify()] == snapshot
