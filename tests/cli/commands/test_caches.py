import re

from tests.support import compiling
from tests.support.cluster import changing_line


def test_transcript(transcript, patchbay, venv, catalog, tmp_path, monkeypatch, snapshot):
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    venv.ship(compiling.FILES)
    catalog.diff("one", changing_line(10))
    transcript("caches")
    patchbay("apply", "one", "--keep-caches").ok()
    transcript("caches")
    transcript("--read-only", "caches", "--set-aside")
    transcript("caches", "--set-aside")
    transcript("caches")
    assert re.sub("patchbay-[0-9a-f]{16}", "patchbay-KEY", transcript.text) == snapshot
