async def test_read_only_writes_nothing_and_says_why(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    before = venv.contents(store=True)
    async with app(read_only=True) as operator:
        assert "READ-ONLY" in operator.lines[0] and "toggle" not in operator.footer
        for key in ("space", "w", "x", "F", "z", "Z", "X", "P", "L", "B", "r"):
            assert "--read-only" in await operator.press(key), key
        assert "--read-only" in await operator.command("capture what a command")
        assert "--read-only" in await operator.press("a", "j", "x")
    assert venv.contents(store=True) == before
