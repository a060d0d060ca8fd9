import pytest

from tests.support.app_samples import FIVE, A, B


def crash_log(path, line):
    lines = [
        "Traceback (most recent call last):",
        f'  File "/opt/elsewhere/site-packages/{path}", line {line}, in <module>',
        "ValueError: no such rope",
    ]
    return "".join(
        f"\x1b[36m(Worker pid=5)\x1b[0m ERROR 12-25 09:14:01 [core.py:9] {each}\r" for each in lines
    )


@pytest.mark.parametrize("way", ["paste", "paste in the form", "name the file"])
async def test_the_cursor_lands_on_the_suspect_and_x_takes_it_off(app, venv, patchbay, tmp_path, way):
    patchbay("apply", "alpha").ok()
    patchbay("apply", "beta").ok()
    log = crash_log("vllm/a.py", 5)
    (tmp_path / "server.log").write_text(log.replace("\r", "\n"))
    async with app() as operator:
        await operator.press(*([] if way == "paste" else ["b"]))
        screen = await (operator.fill_in(tmp_path / "server.log") if "file" in way else operator.paste(log))
        assert "▌● patched      alpha" in screen and "vllm/a.py:5" in screen
        assert "no such rope" in screen and "Likeliest cause: alpha. x rolls it back" in screen
        assert "vllm/a.py:5" not in await operator.press("x")
    assert venv.read("vllm/a.py") == A and "thirty" in venv.read("vllm/b.py")


async def test_an_unexplained_edit_opens_the_audit_on_its_file(app, venv):
    venv.write("vllm/aaa.py", "innocent = 1\n")
    venv.write("vllm/stray.py", "raise ValueError\n")
    async with app() as operator:
        assert "x restores the file" in await operator.paste(crash_log("vllm/stray.py", 1))
        await operator.press("x", "enter")
    assert "vllm/stray.py" not in venv.contents() and "vllm/aaa.py" in venv.contents()


async def test_a_log_that_points_at_no_patch_says_so_and_acts_on_nothing(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        assert "No patch is involved" in await operator.paste(crash_log("vllm/b.py", 3))
        assert "Not done" in await operator.paste("xzq")
    assert (venv.read("vllm/a.py"), venv.read("vllm/b.py")) == (FIVE, B)
