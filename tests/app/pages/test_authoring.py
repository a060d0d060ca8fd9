import psutil
import pytest

from tests.support.app_samples import FIVE, A, B
from tests.support.cluster import changing_line
from tests.support.containers import Engine
from tests.support.mods import make_mod
from tests.support.venvs import unified

UPGRADED = A.replace("line_5 = 5", "line_5 = compute(other)")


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


async def test_several_sources_end_in_a_table(app, tmp_path):
    (tmp_path / "good.diff").write_text(changing_line(20))
    (tmp_path / "junk.diff").write_text("hello")
    async with app() as operator:
        await operator.press("A")
        assert "1 adopted, 1 refused" in await operator.fill_in(tmp_path / "*.diff")
        assert "good" in await operator.press("escape")


async def test_replace_adopts_a_taken_id_anew(app, tmp_path):
    (source := tmp_path / "alpha.diff").write_text(changing_line(20))
    async with app() as operator:
        await operator.press("A")
        assert "already" in await operator.fill_in(source)
        assert "Added: " in await operator.press("escape", "tab", "tab", "tab", "right", "enter")
        assert "+ line_20 = 1000" in await operator.press("escape")


@pytest.mark.real
async def test_a_folder_of_mods_runs_in_the_named_image_after_one_consent(app, venv, tmp_path, monkeypatch):
    for name in "ab":
        make_mod(tmp_path / "mods" / name, f'[ -e /opt/venv/bin ]; echo x=1 >> "$VLLM_ROOT/{name}.py"')
    with Engine() as engine:
        engine.use(monkeypatch)
        image = engine.image(venv)
        async with app() as operator:
            await operator.press("A")
            assert "Run 2 scripts?" in await operator.fill_in(tmp_path / "mods", None, None, image)
            assert "2 adopted" in await operator.press("y")


async def test_the_cursor_lands_on_the_first_of_several_added_patches(app, tmp_path):
    for number, name in enumerate(("yak", "zebra"), 20):
        (tmp_path / f"{name}.diff").write_text(changing_line(number))
    async with app() as operator:
        await operator.press("A")
        await operator.fill_in(tmp_path / "*.diff")
        assert "▌○ pristine     yak" in await operator.press("escape")


async def test_escape_stops_a_captured_command_and_nothing_is_kept(app, venv, tmp_path):
    before, started = venv.contents(), tmp_path / "pid"
    async with app() as operator:
        await operator.command("capture what a command")
        command = f"echo x=1 >> {venv.site}/vllm/b.py; echo $$ > {started}; exec sleep 600"
        operator.send(*command, "down", *"slow", "enter")
        await operator.until(
            lambda: (
                started.exists()
                and started.read_text()
                and "esc cancel" in operator.footer
                and operator.app.job.shown
            )
        )
        assert "Cancelled" in await operator.press("escape")
        assert "slow" not in operator.app.home.ids
    assert venv.contents() == before and not psutil.pid_exists(int(started.read_text()))


@pytest.mark.real
async def test_escape_stops_a_mod_and_it_is_not_added(app, catalog, tmp_path):
    def sleepers():
        return [each for each in psutil.Process().children(recursive=True) if "sleep" in each.name()]

    make_mod(tmp_path / "slow", 'echo x=1 >> "$VLLM_ROOT/a.py"; sleep 600')
    async with app() as operator:
        await operator.press("A")
        await operator.fill_in(tmp_path / "slow")
        operator.send("y")
        await operator.until(lambda: sleepers() and operator.app.job.shown)
        running = sleepers()
        assert "Cancelled" in await operator.press("escape")
    assert not (catalog.root / "slow").exists() and not psutil.wait_procs(running, 5)[1]


async def test_the_form_for_changed_mods_has_only_fields_that_it_takes(app):
    async with app() as operator:
        form = await operator.command("add changed mods")
        assert "Variables" in form and "Title" not in form and "in order" not in form
        assert "no new or changed mod" in await operator.press("enter")


@pytest.mark.parametrize("word", ["FOO", "=x", "1A=2"])
async def test_a_variable_that_the_command_refuses_is_refused(app, patchbay, word):
    said = "must be given as NAME=VALUE"
    assert said in patchbay("add", "--changed", f"--set={word}").err
    async with app() as operator:
        await operator.command("add changed mods")
        assert said in await operator.fill_in("", "", word)


async def test_a_conflict_is_settled_in_the_editor_and_the_ported_patch_goes_on(
    app, venv, catalog, index, monkeypatch, tmp_path
):
    catalog.diff("alpha", unified("vllm/a.py", A, FIVE.replace("line_30 = 30", "line_30 = 0")))
    venv.ship({"vllm/a.py": UPGRADED}, version="0.36.0")
    (tmp_path / "settled").write_text(FIVE)
    monkeypatch.setenv("VISUAL", f"cp {tmp_path}/settled")
    async with app() as operator:
        await operator.choose("alpha")
        assert "p port" in operator.footer
        assert "1 in conflict" in await operator.press("p")
        assert "still open" in await operator.press("w")
        assert "not ported yet" in await operator.press("escape")
        assert "w saves it" in await operator.press("p", "e")
        assert "○ pristine     alpha" in await operator.press("w"), operator.screen
        await operator.press("space", "w", "enter")
    assert venv.read("vllm/a.py") == FIVE.replace("line_30 = 30", "line_30 = 0")


async def test_an_applied_patch_is_edited_and_the_change_is_applied(app, venv, patchbay, monkeypatch):
    patchbay("apply", "alpha").ok()
    monkeypatch.setenv("VISUAL", "sed -i s/five/FIVE/")
    async with app() as operator:
        assert "✓ Done" in await operator.press("i", "enter")
        assert venv.read("vllm/a.py") == FIVE.replace("five", "FIVE")
        await operator.press("x")
    assert venv.read("vllm/a.py") == A


async def test_an_editor_that_fails_changes_nothing(app, catalog, monkeypatch):
    monkeypatch.setenv("VISUAL", "false")
    async with app() as operator:
        assert "ended with status 1" in await operator.press("i", "enter")
        assert "+ line_5 = 'five'" in await operator.press("escape", "escape")


async def test_deleting_asks_first(app):
    async with app() as operator:
        await operator.press("D", "n")
        assert "alpha" in operator.app.home.ids
        assert "Removed alpha" in await operator.press("D", "y")
        assert "alpha" not in operator.app.home.ids


async def test_deleting_a_patch_that_is_on_is_refused_without_a_question(app, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        shown = await operator.press("D")
        assert "alpha is on" in shown and "Delete alpha?" not in shown


async def test_a_long_result_opens_on_its_closing_lines(app, tmp_path):
    (tmp_path / "many").mkdir()
    for number in range(1, 30):
        (tmp_path / f"many/p{number}.diff").write_text(changing_line(number))
    async with app() as operator:
        await operator.press("A")
        assert "29 adopted" in await operator.fill_in(tmp_path / "many")
