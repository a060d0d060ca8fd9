from tests.support.app_samples import A
from tests.support.venvs import unified


def segments_on(operator, text):
    return [list(strip) for strip in operator.strips if text in strip.text][-1]


async def test_only_the_changed_word_is_marked_and_syntax_has_colour(app):
    async with app() as operator:
        segments = segments_on(operator, "+ line_5 = 'five'")
        name, value = (next(each for each in segments if word in each.text) for word in ("line_5", "five"))
        assert value.style.bgcolor != name.style.bgcolor and value.style.color != name.style.color


async def test_a_long_changed_line_is_shown_whole(app, catalog):
    words = [f"word{number}" for number in range(20)]
    catalog.diff("alpha", unified("vllm/a.py", A, f"names = [{', '.join(words)}]\n{A}"))
    async with app() as operator:
        assert all(word in operator.screen for word in words)
