"""Refuses a script's run that cannot become a patch, and names the cause."""

from __future__ import annotations

import re

from patchbay._ops.adopt.foreign_files import likely_causes
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message, option_hint
from patchbay._target.scripts.effects import Effects
from patchbay._target.scripts.side_effects import BAD_NAMES, NETWORK, REJECTED_HUNKS

QUOTED_LINES = 12

_OFFLINE: list[Message] = [
    "It needs the network, and the sandbox has none.",
    Hint(
        "Add what it downloads instead, or run it for real", "capture", flags=("--id", "ID", "--", "COMMAND")
    ),
]
_NO_NETWORK = re.compile(
    r"(?i)(could not|unable to) resolve host|failure in name resolution|network is unreachable"
    r"|name or service not known|dns error"
)
_NO_PROGRAM = option_hint(
    "The program {} was not found. Install it where the script runs, or use an image", "--on", "image:NAME"
)
_NO_VARIABLE = option_hint("It needs a variable. Give it", "--set", "{}=VALUE")
# What shells and common tools print, and what it means. Of a line, the first match counts.
_CAUSES: tuple[tuple[str, Message], ...] = (
    (
        r"\$'[^']*\\r'|\^M|\\r['\"\u2019]|different line endings",
        "A file has Windows line ends (CRLF). Save it with LF.",
    ),
    (r"([^\s:]+): (?:command )?not found$", _NO_PROGRAM),
    (r"env: .([^\s:]+).: No such file", _NO_PROGRAM),
    (r"(/\S+): bad interpreter", _NO_PROGRAM),
    (r"\b(git|patch|curl|wget|uv|pip|nvcc|gcc) is (?:required|not installed)", _NO_PROGRAM),
    (r"\$?\d: (?:unbound variable|parameter)|^[Uu]sage:", "It needs arguments. Put them after --."),
    (
        r"([A-Za-z_]\w*): (?:unbound variable|parameter (?:null or )?not set)",
        _NO_VARIABLE,
    ),
    (r"KeyError: '([A-Z][A-Z_\d]+)'", _NO_VARIABLE),
    (
        r"No module named '?([\w.]+)",
        "It imports {}, which is not installed there. Use the environment or image that it is for.",
    ),
    (
        r"(?i)cuda is (?:un|not )available|no cuda gpus|no nvidia driver|libcuda|nvidia-smi has failed",
        option_hint(
            "It needs a GPU, and the sandbox has none. If a variable skips that check, give it", "--set"
        ),
    ),
    (
        r"Hunk #\d+ FAILED|hunks? (?:FAILED|ignored)|patch (?:does not apply|failed)|find file to patch",
        "Its diff does not fit these files: it is for another release, or needs another mod first.",
    ),
    (
        r"PEP 668|externally-managed-environment|No matching distribution found",
        "It installs packages, which a patch cannot hold. Do that in the image's build.",
    ),
    (r"No space left", "It wrote more than the sandbox holds."),
    (
        r"Read-only file system|Operation not permitted",
        "It changes the system itself, which the sandbox does not allow.",
    ),
    (r"([^\s:'\"]+)['\"]?: Permission denied", "It may not use {}. Check that file's owner and mode."),
    (
        r"No such file or directory: '([^']+)'|([^\s:'\"\u2018]+)['\"\u2019]?: No such file or directory",
        "It needs {}, which is not there. Only the system, the environment and the mod's own folder are.",
    ),
    (r"line (\d+): syntax error", "The script has a syntax error at line {}. Correct it."),
    (
        r"(?i)(?<!not )\balready (?:patched|applied)\b(?! or\b)",
        "It says that its change is there already, and fails for that, as under a launcher. Leave it out.",
    ),
)
_BY_STATUS = {  # a shell's own exit statuses
    126: "A program that it calls could not be run; check that program's mode.",
    127: "A program that it calls was not found; install it there, or correct its name.",
    **dict.fromkeys((137, -9), "It was killed, perhaps for lack of memory."),
}


def last_lines(output: str) -> list[str]:
    return [line[:300] for line in output.splitlines() if line.strip()][-QUOTED_LINES:]


def was_offline(effects: Effects) -> bool:
    return effects.has(NETWORK) or any(map(_NO_NETWORK.search, last_lines(effects.output)))


def shortfall(effects: Effects) -> str | None:
    """Why a script that reported success did only part of its work."""
    causes = {
        "`patch` rejected hunks": effects.has(REJECTED_HUNKS),
        "a download failed": effects.has(NETWORK),
    }
    return " and ".join(cause for cause, happened in causes.items() if happened) or None


def require_finished(
    effects: Effects,
    script: str,
    result: str,
    seconds: float | None = None,
    files: dict[str, bytes] | None = None,
) -> None:
    """Refuses a script that failed, or did what would make its patch wrong. `files` are the mod's."""
    said = [*_quoted(effects), *effects.unheld]
    if effects.status is None:
        steps = [*(_OFFLINE if was_offline(effects) else []), option_hint("Allow it longer", "--timeout")]
        raise PatchbayError(f"{script} was stopped after {seconds:g} s, so {result}.", said, steps)
    if effects.status != 0:
        how = f"exit status {effects.status}" if effects.status > 0 else f"signal {-effects.status}"
        unknown = (
            "Its last words are above."
            if effects.output.strip()
            else "It printed nothing; `set -x` in it shows where."
        )
        steps = _cause(effects) or [_BY_STATUS.get(effects.status) or f"{unknown} Is it for another release?"]
        raise PatchbayError(
            f"{script} failed with {how}, so {result}.",
            said,
            [*steps, *likely_causes(files or {}, last_lines(effects.output))],
        )
    if effects.obstacles:
        has_cr = any(kind == BAD_NAMES and "\r" in "".join(names) for kind, names, _ in effects.obstacles)
        raise PatchbayError(
            f"{script} has effects that a patch cannot hold, so {result}.",
            [*map(str, effects.obstacles), *effects.unheld],
            "It has Windows line ends (CRLF). Save it with LF."
            if has_cr
            else "Do that part in the image's build, and make a patch of the rest.",
        )


def require_usable(
    effects: Effects,
    script: str,
    result: str,
    seconds: float | None = None,
    files: dict[str, bytes] | None = None,
) -> None:
    """As `require_finished`, and also refuses a script that changed nothing."""
    require_finished(effects, script, result, seconds, files)
    if effects.changes:
        return
    usual: Message = Hint(
        "Is it for another release? If it has already run here, keep its edits",
        "capture",
        flags=("--id", "ID"),
    )
    if effects.left_out and not effects.has(REJECTED_HUNKS):
        usual = "It does not patch vLLM's files, so keep it as a mod."
    what = "nothing that a patch can hold" if effects.left_out else "nothing"
    steps = [*(_cause(effects) or [usual]), *likely_causes(files or {}, last_lines(effects.output))]
    raise PatchbayError(f"{script} changed {what}, so {result}.", [*_quoted(effects), *effects.unheld], steps)


def _quoted(effects: Effects) -> list[str]:
    return [f"| {line}" for line in last_lines(effects.output)]


def _filled(meaning: Message, names: list[str]) -> Message:
    if isinstance(meaning, str):
        return meaning.format(*names)
    flags = tuple(word.format(*names) for word in meaning.flags)
    return meaning._replace(lead=meaning.lead.format(*names), flags=flags)


def _cause(effects: Effects) -> list[Message]:
    """Messages that explain the script's failure, from known patterns in its output.

    The match nearest the end counts, since earlier warnings may have been harmless.
    """
    for line in reversed(last_lines(effects.output)):
        if _NO_NETWORK.search(line):
            return _OFFLINE
        for pattern, meaning in _CAUSES:
            if found := re.search(pattern, line):
                cause = _filled(meaning, list(filter(None, found.groups())))
                return [cause, *(_OFFLINE if effects.has(NETWORK) else [])]
    return _OFFLINE if effects.has(NETWORK) else []
