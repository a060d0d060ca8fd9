import re

import pytest

from patchbay._app.pages import audit
from patchbay._ops.node_differences import NodeDifferences
from patchbay._target.core.errors import PatchbayError
from tests.support.app import opened
from tests.support.app_samples import A, B
from tests.support.index import Index, wheel_bytes
from tests.support.venvs import Venv


async def test_the_audit_tells_patched_files_from_unexplained_ones(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    venv.write("vllm/deep/stray.py", "stray = 1\n")
    async with app() as operator:
        screen = await operator.press("a")
        assert (
            "1 file differs from the original" in screen and "● alpha" in screen and "+ stray = 1" in screen
        )
        assert "Patches account for every difference" in await operator.press("x", "enter")
    assert "vllm/deep/stray.py" not in venv.contents()


async def test_the_audit_says_when_it_was_taken_and_stops_vouching_after_a_change(app, venv):
    async with app() as operator:
        screen = await operator.press("a")
        assert "Clean" in screen and re.search(r"as of \d\d:\d\d:\d\d", screen) and "R again" in screen
        venv.edit("vllm/a.py", "line_35 = 35", "line_35 = 0")
        await operator.sees("Out of date")
        assert "Clean" not in await operator.press()
        assert "1 file differs from the original" in await operator.press("R")


@pytest.fixture
def messy(venv, patchbay):
    patchbay("apply", "alpha").ok()
    venv.write("vllm/a.py.bak", "old = 1\n")
    venv.write("vllm/zz_broken.py", "def (\n")
    for number in range(3):
        venv.write(f"vllm/extra/n{number}.py", "x = 1\ny = 2\n")
    venv.write("triton_fix.pth", "import triton_fix\n")


async def test_the_gravest_comes_first_with_counts_and_times_and_litter_is_folded(app, messy):
    async with app() as operator:
        screen = await operator.press("a")
        order = ["zz_broken.py", "n0.py", "triton_fix.pth", "vllm/a.py ", "▸ Leftover backups (1)"]
        assert sorted(order, key=screen.index) == order and "a.py.bak" not in screen
        assert re.search(r"▌.*zz_broken.py .* ✗ line 1", screen)
        assert re.search(r"n0.py +\+2 -0 +\d\d:\d\d", screen) and re.search(
            r"a.py +\+1 -1 +\d\d:\d\d", screen
        )


async def test_folders_fold_and_a_filter_reaches_into_folded_ones(app, messy):
    async with app() as operator:
        screen = await operator.press("a", "j", "j", "j", "space")
        assert "▌  ▸ vllm/extra/ (3)" in screen and operator.app.page.selected.children
        assert "added    n0.py" not in screen and "added    n0.py" in await operator.press("enter")
        screen = await operator.press("/", *"bak", "enter")
        assert "a.py.bak" in screen and "n0.py" not in screen
        assert "Nothing matches" in await operator.press("/", *"zz", "enter", "x", "space", "c")


async def test_x_on_a_filtered_folder_restores_only_what_is_listed(app, venv, messy):
    async with app() as operator:
        await operator.press("a", "/", *"n1", "enter", "g", "x", "enter")
    assert sorted(path for path in venv.contents() if "/n" in path) == [
        "vllm/extra/n0.py",
        "vllm/extra/n2.py",
    ]


async def test_a_hook_shows_the_code_that_it_runs(app, venv):
    venv.write("triton_fix.pth", "import triton_fix\n")
    venv.write("triton_fix.py", "import triton\ntriton.cdiv = None\n")
    async with app() as operator:
        assert "triton.cdiv = None" in await operator.press("a")


async def test_the_first_line_counts_what_the_sections_hold(app, messy):
    async with app() as operator:
        counts = "▲ 1 file won't compile, 3 unexplained files, 1 unknown hook"
        assert operator.lines[1].strip() == f"{counts}. a lists them"
        await operator.press("a")
        assert operator.lines[1].strip() == f"{counts}, 1 backup."


async def test_a_crowded_folder_starts_folded_so_that_a_hook_is_in_view(app, venv):
    for number in range(15):
        venv.write(f"vllm/many/n{number}.py", "x = 1\n")
    venv.write("vllm/pair/p0.py", "x = 1\n")
    venv.write("vllm/pair/p1.py", "x = 1\n")
    venv.write("triton_fix.pth", "import triton_fix\n")
    async with app() as operator:
        screen = await operator.press("a")
        assert "▌  ▸ vllm/many/ (15)  +15 -0  " in screen and "p1.py" in screen and "triton_fix.pth" in screen
        assert "added    n14.py" in await operator.press("/", *"n14", "enter")
        assert "added    n1.py" in await operator.press("escape", "g", "j", "space", "R")
    async with app(size=(200, 55)) as operator:
        assert "▾ vllm/many/ (15)" in await operator.press("a")


async def test_restoring_asks_for_a_wheel_when_the_shipped_bytes_are_not_at_hand(app, venv, tmp_path):
    (wheel := tmp_path / "vllm.whl").write_bytes(wheel_bytes("0.35.0", {"vllm/b.py": B}))
    venv.edit("vllm/b.py", "other_2 = 2", "other_2 = 'theirs'")
    async with app() as operator:
        assert "isn't available" in await operator.press("a", "x")
        await operator.press("W")
        assert "- other_2 = 'theirs'" in await operator.fill_in(wheel)
        await operator.press("enter")
    assert venv.read("vllm/b.py") == B


async def test_an_unexplained_edit_of_the_sample_is_shown_and_captured():
    async with opened(demo="") as operator:
        await operator.press("a", "j")
        assert '"3600"' in operator.words
        await operator.press("c")
        assert "Added: " in await operator.fill_in("timeout")
        assert "▌● patched  timeout" in await operator.press("escape")


async def test_an_unexplained_hook_can_be_removed_and_brought_back(app, venv):
    venv.write("zz_hack.pth", "import os; os.environ['VLLM_HACK'] = '1'\n")
    async with app() as operator:
        assert "x removes it" in await operator.press("a")
        assert "Clean" in await operator.press("x", "enter")
        assert "zz_hack.pth" not in venv.contents()
        await operator.press("z", "g", "j", "c")
        assert "Added: " in await operator.fill_in("hack")


async def test_a_wheel_that_was_fetched_once_serves_the_next_audit_unasked(app, venv, monkeypatch):
    venv.edit("vllm/b.py", "other_2 = 2", "other_2 = 'theirs'")
    with Index(monkeypatch) as index:
        index.publish("0.35.0", {"vllm/a.py": A, "vllm/b.py": B})
        async with app() as operator:
            await operator.press("a")
            assert "f fetch" in operator.footer and "f: download the original" in operator.screen
            assert "- other_2 = 2" in await operator.press("f", "escape", "a")


async def test_nodes_that_could_not_be_compared_say_why(tmp_path, two_patches, monkeypatch):
    failed = NodeDifferences({}, {}, [], {"worker": PatchbayError("The link dropped.")})
    monkeypatch.setattr(audit, "compare_nodes", lambda *_: failed)
    nodes = [Venv(tmp_path / name).root for name in ("head", "worker")]
    async with opened(among=nodes, patches=[two_patches.root]) as operator:
        assert "The link dropped." in await operator.press("space", "j", "space", "enter", "a")
