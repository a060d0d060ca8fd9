import pytest

from tests.support.app import opened
from tests.support.index import Index, wheel_bytes
from tests.support.venvs import numbered, unified

A, B = numbered(40), numbered(40, "other")
APPEND = '[[edit]]\nkind = "append"\nfile = "vllm/a.py"\ncode = "{}"\n'


@pytest.fixture
def index(monkeypatch):
    with Index(monkeypatch) as index:
        yield index


def downloading(catalog, url):
    catalog.folder("aaa", f'[[edit]]\nkind = "add-file"\nfile = "vllm/model.py"\nurl = "{url}"\n')


async def test_the_audit_tells_patched_files_from_unexplained_ones(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    venv.write("vllm/deep/stray.py", "stray = 1\n")
    async with app() as operator:
        screen = await operator.press("a")
        assert "1 unexplained file" in screen and "● alpha" in screen and "+ stray = 1" in screen
        assert "Patches account for every difference" in await operator.press("x", "enter")
    assert "vllm/deep/stray.py" not in venv.contents()


async def test_restoring_asks_for_a_wheel_when_the_shipped_bytes_are_not_at_hand(app, venv, tmp_path):
    (wheel := tmp_path / "vllm.whl").write_bytes(wheel_bytes("0.35.0", {"vllm/b.py": B}))
    venv.edit("vllm/b.py", "other_2 = 2", "other_2 = 'theirs'")
    async with app() as operator:
        assert "not at hand" in await operator.press("a", "x")
        await operator.press("W")
        assert "- other_2 = 'theirs'" in await operator.fill_in(wheel)
        await operator.press("enter")
    assert venv.read("vllm/b.py") == B


async def test_an_unexplained_edit_of_the_sample_is_shown_and_captured():
    async with opened(demo="") as operator:
        assert '"3600"' in await operator.press("a", "j")
        await operator.press("c")
        assert "Added: " in await operator.fill_in("timeout")
        assert "▌● patched  timeout" in await operator.press("escape")


async def test_v_in_the_review_rolls_back_a_patch_that_breaks_the_import(app, venv, catalog):
    catalog.folder("aaa", APPEND.format("from os import no_such_name"))
    async with app() as operator:
        await operator.press("space", "w", "v")
        assert "no_such_name" in operator.words and "Not done" in operator.screen
    assert venv.read("vllm/a.py") == A


async def test_v_verifies_the_selected_patch(app, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        assert "✓ passed alpha" in await operator.press("v")


async def test_long_work_shows_progress_and_escape_rolls_it_back(app, venv, catalog):
    catalog.folder("aaa", APPEND.format("import time; time.sleep(600)"))
    async with app() as operator:
        operator.send("space", "w", "v")
        await operator.sees("Verifying aaa")
        assert "esc cancel" in operator.footer
        assert "Cancelled" in await operator.press("escape")
    assert venv.read("vllm/a.py") == A


async def test_keys_typed_ahead_never_consent_to_a_download(app, venv, catalog, web):
    downloading(catalog, web.serve("/model.py", b"model = 1\n"))
    async with app() as operator:
        assert "Trust it?" in await operator.press("space", "w", "y", "enter")
        assert "Cancelled" in await operator.press("n")
        assert "vllm/model.py" not in venv.contents()
        await operator.press("w")
        assert "+ model = 1" in await operator.press("y")
        await operator.press("enter")
    assert venv.read("vllm/model.py") == "model = 1\n"


async def test_a_failed_download_offers_a_local_file(app, venv, catalog, tmp_path, web):
    downloading(catalog, web.serve("/model.py", b"<!DOCTYPE html><html></html>"))
    (local := tmp_path / "model.py").write_text("local = 1\n")
    async with app() as operator:
        assert "l use a local file" in await operator.press("space", "w")
        await operator.press("l")
        await operator.fill_in(local)
        await operator.press("enter")
    assert venv.read("vllm/model.py") == "local = 1\n"


async def test_a_form_keeps_what_was_typed_when_it_is_refused(app, tmp_path):
    source = tmp_path / "fix.diff"
    async with app() as operator:
        assert "Fill in Source" in await operator.press("A", "enter")
        assert "Not done" in await operator.fill_in(source, "my-fix")
        source.write_text(unified("vllm/b.py", B, "first = 1\n" + B))
        assert "Added: " in await operator.press("escape", "enter")
        assert "+ first = 1" in await operator.press("escape")


async def test_a_captured_command_can_be_undone(app, venv):
    async with app() as operator:
        await operator.command("capture what a command")
        await operator.fill_in(f"echo 'more = 1' >> {venv.site}/vllm/b.py", "more")
        assert "● patched      more" in await operator.press("escape")
        await operator.press("z")
    assert venv.read("vllm/b.py") == B


async def test_a_new_patch_is_listed_and_selected(app, catalog):
    async with app() as operator:
        await operator.command("new patch")
        await operator.fill_in("mine")
        assert operator.app.home.selected == "mine" and (catalog.root / "mine/patch.toml").exists()


async def test_export_writes_the_applied_patches_in_the_chosen_format(app, patchbay, tmp_path):
    patchbay("apply", "beta").ok()
    async with app() as operator:
        screen = await operator.press("E", *str(tmp_path / "out.diff"), "tab", "right", "enter")
        assert "Exported: beta" in screen
    assert "+other_30 = 'thirty'" in (tmp_path / "out.diff").read_text()


async def test_an_overlay_is_built_and_its_check_sees_the_install_change(app, venv, tmp_path):
    async with app() as operator:
        await operator.press("O")
        assert "Built: " in await operator.fill_in(tmp_path / "overlay")
        assert venv.read("vllm/a.py") == A
        venv.edit("vllm/a.py", "line_35 = 35", "line_35 = 0")
        await operator.press("escape")
        await operator.command("check an overlay")
        screen = await operator.fill_in(tmp_path / "overlay")
        assert "as it was built" in screen and "Check failed" in screen


async def test_loading_a_saved_profile_stages_what_differs(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        await operator.press("S", *"good", "enter", "x", "j", "space", "w", "enter")
        await operator.press("L", "enter")
        assert operator.app.session.staged == {"alpha": True, "beta": False}
        await operator.press("w", "enter")
    assert "five" in venv.read("vllm/a.py") and venv.read("vllm/b.py") == B


async def test_bisect_names_the_culprit_and_stages_it_off(app, venv, patchbay):
    patchbay("apply", "alpha", "beta").ok()
    before = venv.contents()
    async with app() as operator:
        await operator.press("B")
        assert "beta makes the command fail" in await operator.fill_in(f"! grep thirty {venv.site}/vllm/b.py")
        assert operator.app.session.staged == {"beta": False}
    assert venv.contents() == before


async def test_the_matrix_is_a_table_of_patches_by_releases(app, index):
    index.publish("0.36.0", {"vllm/a.py": A, "vllm/b.py": B.replace("other_30 = 30", "other_30 = 'thirty'")})
    async with app() as operator:
        await operator.press("M")
        rows = (await operator.fill_in("0.36.0")).split("\n")
    assert any("alpha" in row and "○ pristine" in row for row in rows)
    assert any("beta" in row and "= upstream" in row for row in rows)


async def test_the_demo_on_a_release_opens_a_copy_of_it(index, two_patches):
    index.publish("0.36.0", {"vllm/a.py": A, "vllm/b.py": B})
    async with opened(demo="0.36.0", patches=[two_patches.root]) as operator:
        assert "DEMO" in operator.lines[0] and "vLLM 0.36.0" in operator.lines[0]
        assert "● patched      alpha" in await operator.press("space", "w", "enter")
