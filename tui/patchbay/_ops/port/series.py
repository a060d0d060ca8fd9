"""Tells from their text which patches lie on others, for a series that names no `needs` and is not on."""

from __future__ import annotations

from patchbay._ops.port.builds import BuildFiles
from patchbay._planning.state.bound_patch import BoundPatch
from patchbay._planning.state.survey import Survey
from patchbay._porting.indentation import is_distinctive


def suppliers(survey: Survey, patch_id: str, build: BuildFiles) -> list[str]:
    """The patches that add a file or a line which this one expects, and the build lacks."""
    by_key = survey.subjects.by_key
    upper = by_key[patch_id]
    paths = set(upper.paths) - {edit.paths[-1] for edit in upper.edits if edit.creates}
    others = [by_key[each] for each in survey.ids if each != patch_id and each in by_key]
    return [
        lower.patch.id
        for lower in others
        if any(_supplies(lower, upper, path, build) for path in paths.intersection(lower.paths))
    ]


def _supplies(lower: BoundPatch, upper: BoundPatch, path: str, build: BuildFiles) -> bool:
    content = build.contents([path])[path]
    if content is None:
        return any(edit.creates and edit.paths[-1] == path for edit in lower.edits)
    (old, new), (expected, _) = _sides(lower, path), _sides(upper, path)
    # Either may be a `replace` of less than a line, so the lines of each are looked for in the other.
    texts = {line.strip() for side in (new, expected) for line in side.splitlines() if is_distinctive(line)}
    return any(text in expected and text in new and text not in old and text not in content for text in texts)


def _sides(subject: BoundPatch, path: str) -> tuple[bytes, bytes]:
    """All the text that it expects in a file, and all that it leaves there."""
    pairs = [(hunk.old, hunk.new) for edit in subject.edits if path in edit.paths for hunk in edit.hunks]
    pairs += [
        (keys["old"].encode(errors="replace"), keys["new"].encode(errors="replace"))
        for keys in subject.patch.definition.manifest["edit"]
        if keys["kind"] == "replace" and keys["file"] == path
    ]
    return b"\n".join(old for old, _ in pairs), b"\n".join(new for _, new in pairs)
