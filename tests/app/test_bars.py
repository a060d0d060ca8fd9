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


async def test_the_ways_out_stay_in_a_full_footer(app, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        for keys in ([], ["space"], ["w"], ["escape", "a"]):
            await operator.press(*keys)
            assert all(each in operator.footer for each in (": commands", "q quit", "? help")), keys


async def test_keys_keep_their_columns_as_the_cursor_moves(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    venv.edit("vllm/b.py", "other_30 = 30", "other_30 = 'mine'")
    for width in (80, 200):
        async with app(size=(width, 24)) as operator:
            footers = set()
            for _ in range(4):
                footers.add(operator.lines[-1])
                await operator.press("j")
        assert len(footers) > 2
        for label in ("space toggle", "x roll back", "a audit", "F force on", "? help"):
            assert len({footer.index(label) for footer in footers if label in footer}) == 1, label
