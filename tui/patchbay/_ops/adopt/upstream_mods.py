"""Decides whether a mod changed nothing because its change is already upstream."""

from __future__ import annotations

import os
import re
from itertools import chain

from patchbay._catalog.catalog import DIFF_SUFFIXES, Catalog
from patchbay._catalog.patch import Definition, rebuild
from patchbay._ops.adopt.script_failures import was_offline
from patchbay._ops.adopt.sources import Mod
from patchbay._ops.audit import audit
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.status import read
from patchbay._pipeline.reading import EnvironmentLayout
from patchbay._planning.state.status import State
from patchbay._target.core.errors import Hint, PatchbayError, option_hint
from patchbay._target.scripts.effects import Effects

_ALREADY = re.compile(
    r"(?i)\balready\b|previously applied|\b(?:fixed|merged|landed|present|included|is|now) upstream\b"
    r"|no (?:patch|change)(?:es|s)? (?:is )?(?:needed|required)|\bno longer (?:needed|required)"
)
# A question, a denial, or a remark about the script's tools and backups.
_IRRELEVANT = re.compile(
    r"(?i)(?:\b(?:not|never|if|whether)|n't)(?: +[\w./-]+){0,4} +(?:already|upstream|previously)\b"
    r"|\b(?:git|curl|wget|uv|pip) (?:is )?already installed|\b(?:backup|\S*\.bak|\S*\.orig) already"
)
# "Already applied or failed" is what scripts print when they do not know.
_DOUBT = re.compile(
    r"(?i)\bfail|\bnot (?:found|appl(?!ying)|match)|\b(?:could not|cannot|can't)\b|\berror\b"
    r"|already \w+ or\b|\bor already"
)
# These may also describe the fix, so they count only in a line that does not say that it is there.
_TROUBLE = re.compile(
    r"(?i)\b(?:missing|unable|unexpected|unsupported|mismatch|traceback|no such|no match|denied)\b"
    r"|\b(?:did|does|could)(?: not|n't)\b"
)
_TAG = re.compile(r"^\[[\w.]+(?:[-_][\w.]+)+\]")  # the mod's name, which may have "error" in it
# The text that a script looks for before it edits: after `grep`, before Python's `in`, or as a MARKER.
_GUARD = re.compile(
    rb"""grep(?: +-[-\w]*)+ +(?:"([^"\n]+)"|'([^'\n]+)'|(\w+) )|(?:"([^"\n]+)"|'([^'\n]+)') (?:not )?in \w"""
)
_MARKER = re.compile(rb"""(?i)marker\w* *= *(?:"([^"\n]+)"|'([^'\n]+)')""")
_MIN_MARKER_BYTES = 5
_MAX_FILES_SEARCHED = 20
_PREVIOUSLY_APPLIED = "Reversed (or previously applied) patch detected"
_REVERSES = re.compile(rb"(?m)^[^#\n]*\b(?:patch|apply)\b(?!.*--check).* (?:-R|--reverse)\b")


def why_upstream(mod: Mod, effects: Effects, environment: Environment) -> str | None:
    """Return evidence that the mod's change is already in the files, or None."""
    if effects.changes or effects.obstacles or effects.status is None or was_offline(effects):
        return None
    if _diffs_are_upstream(mod, environment):
        return "Its diffs are already in these files."
    if effects.status != 0:
        return None
    lines = [line.strip() for line in effects.unmasked.splitlines() if _PREVIOUSLY_APPLIED not in line]
    claims = [line for line in lines if _ALREADY.search(line) and not _IRRELEVANT.search(line)]
    for line in lines:
        words = _TAG.sub("", line)
        if _DOUBT.search(words) or (line not in claims and _TROUBLE.search(words)):
            return None
    if _PREVIOUSLY_APPLIED in effects.unmasked:
        return "`patch` found its diff already applied."
    if claims:
        masked = dict(
            zip(map(str.strip, effects.unmasked.splitlines()), effects.output.splitlines(), strict=True)
        )
        return f'It said: "{masked[claims[0]].strip()[:200]}"'
    if effects.copied_again:
        return f"{effects.copied_again[0]} already has the bytes that it copies."
    return None if effects.rewritten else _marker_found(mod, environment)


def require_not_run_here(
    mod: Mod, environment: Environment, catalog: Catalog, dialogue: Dialogue, claims_upstream: bool
) -> None:
    """Refuses a mod that may have changed nothing only because it has run in this environment before.

    A change that someone made after the install is not upstream.
    """
    edited = [file.path for file in audit(environment, catalog, dialogue).unexplained if not file.litter]
    named = [path for path in edited if mod.mentions(os.path.basename(path))]
    # A mod may find its file by an import or a search, so any edit may be the change that it saw.
    if named := named or (edited if claims_upstream else []):
        raise PatchbayError(
            f"{mod.origin} seems to have run in {environment.label} already, so it changed nothing.",
            [f"{path} differs from the original." for path in named[:5]],
            [
                option_hint("Run it on a clean copy", "--on", "image:NAME"),
                Hint("Or keep the edits that are there", "capture", flags=("--id", "ID")),
            ],
        )


def _marker_found(mod: Mod, environment: Environment) -> str | None:
    """Evidence that a silent script's change is already there, or None.

    Every text that it both looks for and would write must be in a file that it names.
    """
    code = b"\n".join(mod.scripts())
    guards = (b"".join(groups).strip(b"^$") for groups in _GUARD.findall(code))
    # Counted one at a time, since the scripts around it may have thousands.
    markers = chain(
        (guard for guard in guards if code.count(guard) > 1), map(b"".join, _MARKER.findall(code))
    )
    layout = EnvironmentLayout(environment)
    names = dict.fromkeys(name.decode() for name in re.findall(rb"[\w/]+\.py\b", code))
    tails = [re.sub(r"^(.*vllm/|[A-Z_]*/)", "", name) for name in list(names)[:_MAX_FILES_SEARCHED]]
    files = layout.contents([path for tail in tails for path in layout.ending_with(tail)])
    evidence = None
    for marker in (marker for marker in markers if len(marker) >= _MIN_MARKER_BYTES):
        place = next((path for path, text in files.items() if marker in (text or b"")), None)
        if place is None:
            return None
        evidence = evidence or f'{place} already has "{marker.decode(errors="replace")}", which it looks for.'
    return evidence


def _diffs_are_upstream(mod: Mod, environment: Environment) -> bool:
    """Whether the mod only applies diffs, and all of them are upstream.

    Its output cannot tell: `git apply` says the same of a diff that is there and of one that does not fit.
    """
    diffs = {name: text for name, text in mod.files.items() if name.endswith(DIFF_SUFFIXES)}
    has_more = any(name.endswith((".py", ".sh")) and name != mod.entry for name in mod.files)
    if not diffs or has_more or _REVERSES.search(mod.files[mod.entry]):
        return False
    try:
        patches = {
            str(number): rebuild(Definition(str(number), {"edit": [{"kind": "diff", "from": name}]}, diffs))
            for number, name in enumerate(diffs)
        }
    except PatchbayError:
        return False
    survey = read(environment, Catalog((), patches, {}, {})).survey
    return all(survey.status(patch_id).state is State.UPSTREAM for patch_id in patches)
