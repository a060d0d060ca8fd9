from tests.support.app import opened
from tests.support.app_samples import A, B
from tests.support.index import Index, wheel_bytes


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
