"""Explains why the run of a script cannot become a patch."""

from __future__ import annotations

import codecs
import re
import unicodedata

from patchbay._ops.adopt.sources import few_files
from patchbay._target.core.errors import Hint, Message, PatchbayError, option_hint
from patchbay._target.scripts.effects import Effects
from patchbay._target.scripts.side_effects import BAD_NAMES, NETWORK, REJECTED_HUNKS, SANDBOX_PATHS


def likely_causes(files: dict[str, bytes], output: list[str]) -> list[str]:
    """Describe traces of macOS or Windows in a mod's files that may explain the failure in its `output`."""
    texts = {name: content for name, content in files.items() if b"\0" not in content}
    scripts = {name: content for name, content in texts.items() if name.endswith((".sh", ".py"))}
    signs = {
        "have Windows line ends (CRLF)": [name for name, text in texts.items() if b"\r\n" in text],
        "have a byte-order mark before #!": [
            name for name, text in texts.items() if text.startswith(codecs.BOM_UTF8 + b"#!")
        ],
        "have no-break spaces or curly quotes": [
            name for name, text in scripts.items() if re.search(rb"\xc2\xa0|\xe2\x80[\x98\x99\x9c\x9d]", text)
        ],
        "are not saved as UTF-8": [
            name for name, text in scripts.items() if text.decode(errors="ignore").encode() != text
        ],
    }
    causes = [
        f"These {sign}, which may be the cause: {few_files(names)}." for sign, names in signs.items() if names
    ]
    own = {_folded(part): part for name in files for part in name.split("/")}
    missing = (line for line in output if "No such file" in line or "not found" in line)
    for word in dict.fromkeys(word for line in missing for word in re.split(r"[\s/:'\"]+", line)):
        if "." in word and own.get(_folded(word), word) != word:
            causes.append(
                f"It asks for {word}, and the mod has {own[_folded(word)]}. "
                "Unlike macOS and Windows, Linux tells apart letter case and ways to write an accent."
            )
    return causes


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


QUOTED_LINES = 12

_OFFLINE: list[Message] = [
    "It needs the network, and the sandbox has none.",
    Hint(
        "Add what it downloads instead, or run it for real", "capture", flags=("--id", "ID", "--", "COMMAND")
    ),
]
_REAL_PATHS: list[Message] = [
    Hint(
        "Keep its folder in place, and run it for real",
        "capture",
        flags=("--id", "ID", "--", "bash", "SCRIPT"),
    ),
    option_hint("If a path is not the mod's own but its container's, add it", "--on", "image:NAME"),
    "Or have it copy what it needs into the package, and write no full path.",
]
_NO_PATCH = "It does not patch vLLM's files, so keep it as a mod."
_RAN_ALREADY = Hint(
    "Is it for another release? If it has already run here, keep its edits", "capture", flags=("--id", "ID")
)
_NO_NETWORK = re.compile(
    r"(?i)(could not|unable to) resolve host|failure in name resolution|network is unreachable"
    r"|name or service not known|dns error"
)
_NO_PROGRAM = option_hint(
    "The program {} was not found. Install it where the script runs, or use an image", "--on", "image:NAME"
)
_NO_VARIABLE = option_hint("It needs a variable. Give it", "--set", "{}=VALUE")
# What shells and common tools print, and what it means. For each line, the first pattern that matches wins.
_CAUSES: tuple[tuple[str, Message], ...] = (
    (
        r"\$'[^']*\\r'|\^M|\\r['\"\u2019]|different line endings",
        "A file has Windows line ends (CRLF). Save it with LF.",
    ),
    (r"([^\s:]+): (?:command )?not found$", _NO_PROGRAM),
    (r"env: .([^\s:]+).: No such file", _NO_PROGRAM),
    (r"(/\S+): bad interpreter", _NO_PROGRAM),
    (r"\b(git|patch|curl|wget|uv|pip|nvcc|gcc) is (?:required|not installed)", _NO_PROGRAM),
    (
        r"\$?\d: (?:unbound variable|parameter)|^[Uu]sage:|\.sh: (?:line )?\d+: [1-9]: ",  # or ${1:?why}
        "It needs arguments. Put them after --.",
    ),
    (r"([A-Za-z_]\w*): (?:unbound variable|parameter (?:null or )?not set)", _NO_VARIABLE),
    (r"KeyError: '([A-Z][A-Z_\d]+)'", _NO_VARIABLE),
    (r"(?:\bSet|[Pp]lease set) \$?([A-Z][A-Z\d]*_[A-Z_\d]+)\b(?!=)", _NO_VARIABLE),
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
        r"(/workspace/mods/[^\s:'\"]+)['\"\u2019]?: No such file or directory",
        option_hint("It needs {}, which is not there. If that is another mod's, add both", "--in-order"),
    ),
    (
        r"No such file or directory: '([^']+)'|(?<![\w(])([^\s:'\"\u2018(]+)['\"\u2019]?: No such file",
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
    return effects.has(NETWORK) or any(map(_NO_NETWORK.search, last_lines(effects.unmasked)))


def require_usable(
    effects: Effects,
    script: str,
    result: str,
    seconds: float | None = None,
    files: dict[str, bytes] | None = None,
) -> None:
    """Refuses a script that failed, changed nothing, or did what would make its patch wrong.

    `result` says what the refusal means, and `files` are the mod's.
    """
    said = last_lines(effects.output)
    details = [*(f"| {line}" for line in said), *effects.unheld]
    if effects.status is None:
        steps = [*(_OFFLINE if was_offline(effects) else []), option_hint("Allow it longer", "--timeout")]
        raise PatchbayError(f"{script} was stopped after {seconds:g} s, so {result}.", details, steps)
    if effects.status != 0:
        how = f"exit status {effects.status}" if effects.status > 0 else f"signal {-effects.status}"
        unknown = "Its last words are above." if said else "It printed nothing; `set -x` in it shows where."
        steps = _cause(effects) or [_BY_STATUS.get(effects.status) or f"{unknown} Is it for another release?"]
        title = f"{script} failed with {how}, so {result}."
    elif effects.obstacles:
        raise PatchbayError(
            f"{script} has effects that a patch cannot hold, so {result}.",
            [*map(str, effects.obstacles), *effects.unheld],
            _way_around(effects),
        )
    elif not effects.changes:
        what = "nothing that a patch can hold" if effects.left_out else "nothing"
        is_no_patch = effects.left_out and not effects.has(REJECTED_HUNKS)
        steps = _cause(effects) or [_NO_PATCH if is_no_patch else _RAN_ALREADY]
        title = f"{script} changed {what}, so {result}."
    else:
        return
    raise PatchbayError(title, details, [*steps, *likely_causes(files or {}, said)])


def _way_around(effects: Effects) -> list[Message]:
    obstacles = {obstacle.kind: obstacle.names for obstacle in effects.obstacles}
    if any("\r" in name for name in obstacles.get(BAD_NAMES, ())):
        return ["It has Windows line ends (CRLF). Save it with LF."]
    if obstacles.keys() == {SANDBOX_PATHS}:
        return _REAL_PATHS
    return ["Do that part in the image's build, and make a patch of the rest."]


def _format_message(meaning: Message, names: list[str]) -> Message:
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
                cause = _format_message(meaning, list(filter(None, found.groups())))
                return [cause, *(_OFFLINE if effects.has(NETWORK) else [])]
    return _OFFLINE if effects.has(NETWORK) else []
