"""Which ways out of drift can work. Only planning tells, so each is planned, and the plan thrown away."""

from __future__ import annotations

from patchbay._catalog.catalog import Catalog
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.status import Reading
from patchbay._ops.write.proposal import Payloads, propose
from patchbay._planning.change.intent import Intent
from patchbay._reports.lines import Line
from patchbay._target.core.errors import PatchbayError


def forcing_keys(reading: Reading, catalog: Catalog, patch_id: str) -> str:
    """Those of x and F that would lead to a review."""

    def works(intent: Intent) -> bool:
        try:
            writes = propose([reading.environment], catalog, intent, Payloads(Dialogue(), ()))
        except PatchbayError:
            return False
        return not all(write.is_empty for write in writes)

    # Moving the cursor must not start a download.
    subjects = reading.survey.subjects
    needed = [subjects.by_key[each] for each in subjects.with_needs([patch_id]) if each in subjects.by_key]
    downloads = any(edit.download for subject in needed for edit in subject.edits)
    off, on = Intent(off=(patch_id,), force=True), Intent(on=(patch_id,), force=True)
    return "x" * works(off) + "F" * (downloads or works(on))


def ways_out(keys: str) -> Line:
    if not keys:
        return [("It cannot be forced on or off. ", ""), ("a", "key"), (" shows what else changed.", "")]
    ways = {"x": " forces it off, ", "F": " on, " if "x" in keys else " forces it on, "}
    return [*(span for key in keys for span in ((key, "key"), (ways[key], ""))), ("after a review.", "")]
