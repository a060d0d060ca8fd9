"""The sample is a site-packages folder as Patchbay left it after `apply first`, `apply second`, `undo`,
and an `apply third` that was killed just before it committed. Every later Patchbay has to read it."""

import json
import shutil
from pathlib import Path

from patchbay._target.store import history

SAMPLE = Path(__file__).parent / "samples/store-format-1.json"


def test_a_store_of_format_1_still_recovers_redoes_and_reverts(venv, patchbay):
    shutil.rmtree(venv.site)
    for path, text in json.loads(SAMPLE.read_text()).items():
        venv.write(path, text)

    def sources():
        return [data for path, data in sorted(venv.contents().items()) if path.startswith("vllm/") and data]

    assert patchbay("status", "--json").json["environments"][0]["interrupted"]
    assert "Rolled back the interrupted 'apply third'" in patchbay("recover").ok().out
    assert [(entry.summary, entry.who) for entry in history.entries(venv.install, None)] == [
        (summary, "operator@sample") for summary in ("undo apply second", "apply second", "apply first")
    ]
    assert sources() == [b"a = 2\n", b"b = 1\n", b"c = 1\n"]
    patchbay("redo").ok()
    assert sources() == [b"a = 2\n", b"b = 2\n", b"c = 1\n"]
    patchbay("revert", "first", "second").ok()
    assert sources() == [b"a = 1\n", b"b = 1\n"]
