"""Tells a mod that finds its change already there from one that simply did nothing."""

from __future__ import annotations

import os
import re

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import Definition, rebuild
from patchbay._catalog.reader import DIFF_SUFFIXES
from patchbay._ops.adopt.mod_runner import ModRunner
from patchbay._ops.adopt.script_failures import was_offline
from patchbay._ops.adopt.sources import Mod
from patchbay._ops.audit.audit import audit
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.status import EnvironmentLayout, read
from patchbay._planning.state.status import State
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message, option_hint
from patchbay._target.scripts.effects import Effects

_ALREADY = re.compile(
    r"(?i)\balready\b|previously applied|\b(?:fixed|merged|landed|present|included|is|now) upstream\b"
    r"|no (?:patch|change)(?:es|s)? (?:is )?(?:needed|required)|\bno longer (?:needed|required)"
)
# A question, a denial, or a word about the script's tools and backups.
_BESIDE_THE_POINT = re.compile(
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
    """The evidence that a mod which changed nothing had nothing left to do."""
    if effects.changes or effects.obstacles or effects.status is None or was_offline(effects):
        return None
    if _diffs_are_there(mod, environment):
        return "Its diffs are already in these files."
    if effects.status != 0:
        return None
    lines = [line.strip() for line in effects.output.splitlines() if _PREVIOUSLY_APPLIED not in line]
    claims = [line for line in lines if _ALREADY.search(line) and not _BESIDE_THE_POINT.search(line)]
    for line in lines:
        words = _TAG.sub("", line)
        if _DOUBT.search(words) or (line not in claims and _TROUBLE.search(words)):
            return None
    if _PREVIOUSLY_APPLIED in effects.output:
        return "`patch` found its diff already applied."
    if claims:
        return f'It said: "{claims[0][:200]}"'
    if effects.copied_again:
        return f"{effects.copied_again[0]} already has the bytes that it copies."
    return None if effects.rewritten else _marker_found(mod, environment)


def require_not_run_here(
    mod: Mod, environment: Environment, catalog: Catalog, dialogue: Dialogue, claims_upstream: bool
) -> None:
    """Refuses a mod that may have changed nothing only because it has run in this environment before.

    A change that someone made after the install is not upstream.
    """
    edited = _unexplained(environment, catalog, dialogue)
    named = [path for path in edited if mod.mentions(os.path.basename(path))]
    # A mod may find its file by an import or a search, so any edit may be the change that it saw.
    if named := named or (edited if claims_upstream else []):
        raise PatchbayError(
            f"{mod.origin} seems to have run in {environment.label} already, so it changed nothing.",
            *_edits_and_ways_out(named),
        )


def require_clean_start(
    mod: Mod, effects: Effects, runner: ModRunner, catalog: Catalog, dialogue: Dialogue
) -> None:
    """Refuses a mod that writes or names files which have unexplained edits.

    Run on its own result, a mod repeats some work and skips the rest, which never happens under a launcher.
    """
    written = {change.path for change in effects.changes}
    paths = [
        path
        for path in _unexplained(runner.environment, catalog, dialogue)
        if path in written or mod.mentions(os.path.basename(path))
    ]
    if edited := paths and runner.not_original(catalog, paths):
        raise PatchbayError(
            f"{mod.origin} uses files that were edited here, perhaps by an earlier run of it, "
            "so a launcher may get other bytes.",
            *_edits_and_ways_out(edited),
        )


def _unexplained(environment: Environment, catalog: Catalog, dialogue: Dialogue) -> list[str]:
    return [file.path for file in audit(environment, catalog, dialogue).unexplained if not file.litter]


def _edits_and_ways_out(paths: list[str]) -> tuple[list[str], list[Message]]:
    return [f"{path} differs from the original." for path in paths[:5]], [
        option_hint("Run it on a clean copy", "--on", "image:NAME"),
        Hint("Or keep the edits that are there", "capture", flags=("--id", "ID")),
    ]


def _marker_found(mod: Mod, environment: Environment) -> str | None:
    """Evidence that a silent script's change is already there, or None.

    Every text that it both looks for and would write must be in a file that it names.
    """
    code = b"\n".join(mod.scripts())
    guards = [b"".join(groups).strip(b"^$") for groups in _GUARD.findall(code)]
    markers = [each for each in guards if code.count(each) > 1] + [
        b"".join(each) for each in _MARKER.findall(code)
    ]
    markers = [each for each in markers if len(each) >= _MIN_MARKER_BYTES]
    if not markers:
        return None
    layout = EnvironmentLayout(environment)
    names = dict.fromkeys(name.decode() for name in re.findall(rb"[\w/]+\.py\b", code))
    tails = [re.sub(r"^(.*vllm/|[A-Z_]*/)", "", name) for name in list(names)[:_MAX_FILES_SEARCHED]]
    files = layout.contents([path for tail in tails for path in layout.ending_with(tail)])
    places = [next((path for path, text in files.items() if each in (text or b"")), None) for each in markers]
    return (
        f'{places[0]} already has "{markers[0].decode(errors="replace")}", which it looks for.'
        if all(places)
        else None
    )


def _diffs_are_there(mod: Mod, environment: Environment) -> bool:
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
    return all(survey.status(each).state is State.UPSTREAM for each in patches)
