import json
import subprocess
from shlex import join, split

import pytest

from patchbay._app.flows.clipboard import continued
from patchbay._app.render.themes import fitting_look
from tests.support.app import opened
from tests.support.command import run_patchbay
from tests.support.venvs import numbered, unified

A, B = numbered(40), numbered(40, "other")
HOSTILE = "[bold red]x[/] [@click=app.quit]y[/] [/] \x1b[2J\x1b]0;title\x07\x9b"


@pytest.fixture
def long_patch(venv, catalog, two_patches):
    before = numbered(400)
    venv.ship({"vllm/a.py": before, "vllm/b.py": B})
    after = "".join(
        f"{line}  # new\n" if line.endswith("00") else f"{line}\n" for line in before.splitlines()
    )
    catalog.diff("alpha", unified("vllm/a.py", before, after) + unified("vllm/b.py", B, "last = 1\n"))


def segments_on(operator, text):
    return [list(strip) for strip in operator.strips if text in strip.text][-1]


async def test_the_footer_has_only_keys_that_act_and_the_others_say_why(app):
    async with app() as operator:
        assert "space toggle" in operator.footer
        for key, label, why in (
            ("w", "write", "Nothing is staged"),
            ("x", "roll back", "alpha is pristine"),
            ("z", "undo", "nothing to undo"),
            ("o", "node", "only one node"),
        ):
            assert label not in operator.footer
            assert why in await operator.press(key)
        assert "is inapplicable" in await operator.press("G", "space")
        assert "toggle" not in operator.footer


async def test_the_palette_and_help_list_every_action(app):
    async with app(size=(100, 100)) as operator:
        actions = operator.app.home.actions()
        keys = [key for action in actions for key in action.keys.split()]
        assert len(keys) == len(set(keys))
        helped = await operator.press("?")
        offered = await operator.press("escape", ":")
        for action in actions:
            assert action.description in helped
            assert action.description in offered or action.keys.startswith(":")
        assert "→ on" in await operator.press(*"toggle", "enter")


async def test_every_action_of_the_main_page_can_be_begun_and_left(app, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        for action in operator.app.home.actions():
            if action.group in ("Look", "Make"):
                await (
                    operator.press(action.keys) if action.keys else operator.command(action.description[:14])
                )
                await operator.press("escape")
                assert operator.app.screen is operator.app.home, action.description


async def test_only_the_changed_word_is_marked_and_syntax_has_colour(app):
    async with app() as operator:
        segments = segments_on(operator, "+ line_5 = 'five'")
        name, value = (next(each for each in segments if word in each.text) for word in ("line_5", "five"))
        assert value.style.bgcolor != name.style.bgcolor and value.style.color != name.style.color


async def test_jumps_go_by_hunk_and_by_file(app, long_patch):
    async with app() as operator:
        assert "line_300" not in operator.screen
        assert "line_300" in await operator.press("]", "]", "]")
        assert "Hunk 2 of 5" in await operator.press("[")
        assert "other_1 " in await operator.press("}")


async def test_search_goes_from_match_to_match(app, long_patch):
    async with app() as operator:
        assert "Match 1 of 4" in await operator.press("ctrl+f", *"# NEW", "enter")
        assert "line_400 = 400  # new" in await operator.press("N")
        assert "No line matches" in await operator.press("/", *"(*")


async def test_context_grows_and_shrinks(app):
    async with app() as operator:
        assert "line_11" not in operator.screen
        assert "line_11" in await operator.press("+")
        assert "line_8" not in await operator.press("-", "-")


async def test_a_long_changed_line_is_shown_whole(app, catalog):
    words = [f"word{number}" for number in range(20)]
    catalog.diff("alpha", unified("vllm/a.py", A, f"names = [{', '.join(words)}]\n{A}"))
    async with app() as operator:
        assert all(word in operator.screen for word in words)


async def test_the_mouse_selects_a_row_presses_a_key_and_opens_a_diff(app):
    async with app() as operator:
        assert "thirty" in await operator.click("beta")
        assert "1 staged" in await operator.click("space toggle")
        assert "Patches" not in await operator.click("alpha", times=2)


async def test_a_change_to_the_files_or_the_catalog_shows_without_a_key(app, venv, catalog):
    async with app() as operator:
        venv.edit("vllm/a.py", "line_5 = 5", "line_5 = 'five'")
        catalog.diff("arrival", unified("vllm/b.py", B, "first = 1\n" + B))
        await operator.sees("● patched      alpha")
        await operator.sees("arrival")


async def test_quitting_with_staged_toggles_asks_first(app):
    async with app() as operator:
        assert "not yet written" in await operator.press("space", "q")
        assert "1 staged" in await operator.press("n")
        await operator.press("q", "y")
        assert operator.app.return_code == 0


async def test_a_copied_diff_is_also_shown(app):
    async with app() as operator:
        assert "+line_5 = 'five'" in await operator.press("y")
        assert operator.app.clipboard.startswith("diff --git a/vllm/a.py b/vllm/a.py\n")


async def test_the_copied_command_repeats_what_is_staged(app, venv):
    async with app() as operator:
        await operator.press("space", "Y")
        run_patchbay(*split(operator.app.clipboard)[1:]).ok()
    assert "five" in venv.read("vllm/a.py")


@pytest.mark.parametrize("width", [9, 20, 75])
def test_a_command_that_is_folded_on_the_screen_is_the_same_to_a_shell(width):
    words = ["a b  c", "it's", "/long" * 30, "--env", 'say "so" $HOME ' * 9]
    shown = continued(join(["printf", "%s\\n", *words]), width)
    assert max(map(len, shown.split("\n"))) <= width + 4
    assert subprocess.run(["sh", "-c", shown], capture_output=True, text=True).stdout.splitlines() == words


async def test_foreign_text_is_never_markup_or_an_escape_sequence(app, venv, catalog):
    path = "vllm/[red]x.py"
    manifest = f"title = {json.dumps(HOSTILE)}\nabout = {json.dumps(HOSTILE)}\n"
    catalog.folder(
        "aaa",
        f'{manifest}[[edit]]\nkind = "add-file"\nfile = "{path}"\nfrom = "x"\n',
        {"x": f"# {HOSTILE}\n"},
    )
    catalog.diff("[b]\x1b[31m", "nonsense")
    venv.write("vllm/[i]\x1b[5m.py", HOSTILE)
    async with app(size=(160, 40)) as operator:
        screens = [
            await operator.press(*keys) for keys in ("", "j", ["space", "w"], ["enter", "h"], ["escape", "a"])
        ]
        screens.append(await operator.press("escape", "/", *"[/]"))
    assert "[b]\\x1b[31m" in screens[0] and "[i]\\x1b[5m.py" in screens[4]
    for screen in screens[1:4]:
        assert "[bold red]x[/] [@click=app.quit]y[/] [/] \\x1b[2J" in screen, screen
    assert all(line.isprintable() for screen in screens for line in screen.split("\n"))


async def test_without_unicode_every_cell_is_ascii(app, catalog):
    catalog.diff("alpha", unified("vllm/a.py", A, A + "name = 'é漢'\n"))
    async with app(unicode=False) as operator:
        await operator.press("space")
        lines = [strip.text for strip in operator.strips]
    assert all(line.isascii() and len(line) == 80 for line in lines)
    assert any(">o pristine     alpha" in line for line in lines) and any("'???'" in line for line in lines)


async def test_with_no_colour_the_cursor_and_changed_words_still_stand_out(app, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with app() as operator:
        segments = [each for strip in operator.strips for each in strip if each.style]
    colours = {
        colour.name for each in segments for colour in (each.style.color, each.style.bgcolor) if colour
    }
    assert colours == {"default"}
    marked = "".join(each.text for each in segments if each.style.reverse)
    assert "alpha" in marked and "five" in marked and "line_5" not in marked


@pytest.mark.parametrize(
    ("colours", "variables", "look"),
    [
        ("truecolor", {}, "dark"),
        ("256", {"COLORFGBG": "0;15"}, "light"),
        ("standard", {}, "terminal"),
        ("standard", {"PATCHBAY_THEME": "light"}, "light"),
        ("truecolor", {"PATCHBAY_THEME": "light", "NO_COLOR": "1"}, "terminal"),
    ],
)
def test_the_look_fits_the_terminal(colours, variables, look):
    assert fitting_look(colours, variables) == look


async def test_a_tiny_terminal_does_not_crash_any_page():
    async with opened(demo="", size=(12, 4)) as operator:
        for key in ("a", "h", "?", ":", "E", "enter"):
            await operator.press(key)
            await operator.press("escape")
        await operator.pilot.resize_terminal(80, 24)
        assert "draft-page" in await operator.press()
