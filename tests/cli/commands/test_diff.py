import pytest

pytestmark = pytest.mark.usefixtures("one")


def test_diff_shows_the_same_change_before_and_after_applying(patchbay):
    before = patchbay("diff", "one").ok().out
    patchbay("apply", "one").ok()
    for shown in (before, patchbay("diff", "one").ok().out):
        assert "-line_10 = 10\n+line_10 = 1000\n" in shown


def test_drift_fails_the_check_and_shows_expected_against_found(patchbay, venv):
    patchbay("apply", "one").ok()
    assert patchbay("status", "one", "--check").status == 0
    venv.edit("vllm/a.py", "= 1000", "= 777")
    assert patchbay("status", "--check").status == 1
    assert "vllm/a.py:" in patchbay("status", "--json").patches["one"]["reason"]
    shown = patchbay("diff", "one").ok().out
    assert "--- expected vllm/a.py" in shown
    assert "+line_10 = 777" in shown


def test_transcript(transcript, venv, snapshot):
    transcript("diff", "one", "--context", "1")
    transcript("diff", "one", "--context=-1")
    venv.edit("vllm/a.py", "= 10\n", "= 777\n")
    transcript("diff", "one")
    assert transcript.text == snapshot
