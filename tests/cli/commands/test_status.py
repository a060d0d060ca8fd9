import pytest

from tests.support.cluster import changing_line

EDIT = '[[edit]]\nkind = "append"\nfile = "vllm/a.py"\ncode = "x = 1"\n'


@pytest.fixture(autouse=True)
def patches(catalog):
    catalog.diff("one", changing_line(10))
    catalog.folder("told", f'title = "Short"\nabout = "Why it is needed."\n{EDIT}')
    for name in ("old-a", "old-b"):
        catalog.folder(name, f'versions = "<0.20"\n{EDIT}')


def test_a_named_patch_says_what_it_is_for(patchbay):
    assert "Why it is needed." in patchbay("status", "told").ok().out
    assert "Why it is needed." not in patchbay("status").ok().out


def test_patches_for_other_builds_share_one_line_until_they_are_named(patchbay):
    said = patchbay("status").ok().out
    (line,) = [line for line in said.splitlines() if "inapplicable" in line or "old-" in line]
    assert "old-a, old-b" in line and "<0.20" not in said
    assert "<0.20" in patchbay("status", "old-a").ok().out
    assert patchbay("status", "--json").patches["old-b"]["state"] == "inapplicable"


def test_transcript(transcript, patchbay, venv, snapshot):
    patchbay("apply", "one").ok()
    transcript("status", "one", "told", "old-a")
    venv.edit("vllm/a.py", "1000 + 10", "7")
    transcript("status", "one", "--check")
    transcript("status", "onr")
    assert transcript.text == snapshot


def test_transcript_with_nothing_running_or_unfinished(transcript, snapshot):
    transcript("envs")
    transcript("recover")
    transcript("restart")
    assert transcript.text == snapshot
