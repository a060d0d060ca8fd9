"""One hunk of a port: what would be saved, and then what that was made from."""

from __future__ import annotations

from patchbay._app.render.document import DocumentItem
from patchbay._app.render.spans import advice
from patchbay._app.render.syntax import highlighted
from patchbay._diffs.differ import edited_regions
from patchbay._ops.port.patch_port import PatchPort
from patchbay._planning.comparison import Comparison
from patchbay._porting.outcomes import Excerpt, PortOutcome
from patchbay._porting.resolution import HunkView
from patchbay._reports.lines import Line
from patchbay._reports.port import ROLES
from patchbay._target.core.hunks import lines_of

MAX_LINES = 200  # of old or new vLLM. The proposal and the patch are always whole.


def hunk_parts(port: PatchPort, view: HunkView) -> list[DocumentItem]:
    """Builds the document for one hunk: the proposal, new vLLM, old vLLM and the patch.

    The proposal comes first, so that t never takes what a small screen has not shown.
    """
    old, new = view.hunk.old, view.hunk.new
    gone, come = _changed_upstream(old.text, new.text) if new else (set(), set())
    blocks: list[list[DocumentItem]] = [
        _proposal(port, view),
        [_title(f"New vLLM ({port.version})"), *_numbered(new, come, "+", "added")],
        [_title(f"Old vLLM ({port.base or 'as the patch has it'})"), *_numbered(old, gone, "-", "removed")],
        [_title("The patch"), Comparison(old.path, old.text, view.hunk.patched, first_line=old.line)],
    ]
    why = advice([view.why] if view.why else [], ROLES.get(view.outcome, ""))
    return [*why, *(part for block in blocks if block for part in (*block, []))][:-1]


def _proposal(port: PatchPort, view: HunkView) -> list[DocumentItem]:
    proposed = view.outcome is PortOutcome.REVIEW
    if not view.replacements:
        return [_title("Proposal: leave this hunk out")] if proposed else []
    return [_title("Proposal" if proposed else "Merged"), *port.proposal(view.number)]


def _changed_upstream(old: bytes, new: bytes) -> tuple[set[int], set[int]]:
    """The lines of each that the other lacks, but for context that one excerpt merely has more of."""
    gone, come, last = set[int](), set[int](), len(lines_of(old))
    for old_start, old_end, new_start, new_end in edited_regions(old, new):
        at_an_edge = old_start == 0 or old_end == last
        if not at_an_edge or (old_start < old_end and new_start < new_end):
            gone.update(range(old_start, old_end))
            come.update(range(new_start, new_end))
    return gone, come


def _numbered(excerpt: Excerpt | None, changed: set[int], sign: str, tint: str) -> list[Line]:
    if excerpt is None or not excerpt.text:
        return [[("(nothing)", "faint")]]
    every = lines_of(excerpt.text)
    lines = highlighted(excerpt.path, b"".join(every[:MAX_LINES]))
    digits = len(str(excerpt.line + len(lines)))
    numbered = []
    for at, code in enumerate(lines):
        line = [
            (f"{excerpt.line + at:>{digits}} ", "faint"),
            (f"{sign if at in changed else ' '} ", ""),
            *code,
        ]
        numbered.append([(text, f"{tint} {role}") for text, role in line] if at in changed else line)
    more = [(f"And {len(every) - MAX_LINES:,} more lines.", "faint")]
    return [*numbered, more] if every[MAX_LINES:] else numbered


def _title(text: str) -> Line:
    return [(text, "strong")]
