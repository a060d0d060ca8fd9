import re

from tests.support.venvs import numbered, unified


def test_transcript(transcript, catalog, snapshot):
    catalog.diff("fix", unified("vllm/a.py", numbered(40), numbered(41)))
    transcript("apply", "fix")
    transcript("remove", "fix")
    transcript("revert", "fix")
    transcript("remove", "hybrid-loader")
    transcript("remove", "fix")
    assert re.sub(r"\S+/removed/[^/]+", "REMOVED", transcript.text) == snapshot
