"""Explains why a script's run cannot become a patch."""

from __future__ import annotations

import ast
import codecs
import os
import re
import unicodedata

from patchbay._target.core.errors import Hint, Message, PatchbayError, option_hint
from patchbay._target.core.python_source import tree_of
from patchbay._target.core.text import decoded, few_in_a_line
from patchbay._target.scripts.effects import BAD_NAMES, NETWORK, REJECTED_HUNKS, Effects
from patchbay._target.scripts.mod_run import EXCUSED, FAILED_STEPS

_SHELL = re.compile(rb"#![^\r\n]*\b(ba|da|z)?sh\b")
_CODE_SUFFIXES = (".sh", ".py", ".patch", ".diff")
_SOURCED_SUFFIXES = (".sh", ".bash", ".env")
_ARCHIVE = re.compile(rb"\x1f\x8b|7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh\d1AY|(?s:.{257})ustar[\0 ]")
_MAX_NAMED = 3


def require_plain(name: str, content: bytes) -> None:
    if content.startswith(b"{\\rtf"):
        raise PatchbayError(
            f"{name} was saved as rich text (RTF).",
            next_step="Save it as plain text; in TextEdit, choose Format, then Make Plain Text.",
        )
    if _ARCHIVE.match(content):
        raise PatchbayError(
            f"{name} is packed, and is not a zip.", next_step="Unpack it, and add what it holds."
        )


def repaired(files: dict[str, bytes], entry: str) -> tuple[dict[str, bytes], tuple[str, ...]]:
    """The files as Linux can run them, and a note for each kind of repair.

    A file that the mod may copy into place keeps its bytes, unless the mod could not have run as it is.
    """
    # If even run.sh has CRLF, git or an editor converted the whole folder.
    all_converted = entry.endswith(".sh") and _has_crlf(decoded(files[entry])[0])
    result, repairs = dict(files), dict[str, list[str]]()
    mixed = []
    for name, content in files.items():
        text, encoding = decoded(content)
        is_script = name == entry or name.endswith(_SOURCED_SUFFIXES) or bool(_SHELL.match(text))
        is_program = text.startswith(b"#!") and not name.endswith(".py")
        if encoding and (is_script or is_program or (encoding == "UTF-16" and name.endswith(_CODE_SUFFIXES))):
            result[name] = text
            repairs.setdefault(encoding, []).append(name)
        text = result[name]
        if b"\0" in text or (name == entry and name.endswith(".py")):
            continue  # Python reads any line ends.
        if (is_script or is_program or all_converted) and b"\n" in text and _has_crlf(text):
            result[name] = re.sub(rb"\r+\n", b"\n", text)
            repairs.setdefault("Windows line ends (CRLF)", []).append(name)
        elif is_script and b"\r" in text and b"\n" not in text:
            result[name] = text.replace(b"\r", b"\n")
            repairs.setdefault("old Mac line ends (CR)", []).append(name)
        elif is_script and b"\r\n" in text:
            mixed.append(name)
    notes = [
        f"{_named(names)}: saved with {what}. Patchbay ran a converted copy; a launcher will not convert it."
        for what, names in repairs.items()
    ]
    if mixed:
        notes.append(f"{_named(mixed)}: a few lines have Windows line ends (CRLF), and ran with them.")
    return result, tuple(notes)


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
        f"These {sign}, which may be the cause: {_named(names)}." for sign, names in signs.items() if names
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


def _has_crlf(text: bytes) -> bool:
    """Whether most lines, or the #! line, end in CRLF. A few may be intended, as in a here-document."""
    return text.count(b"\r\n") * 2 > text.count(b"\n") or (
        text[:2] == b"#!" and b"\r" in text.partition(b"\n")[0][-1:]
    )


def _named(names: list[str]) -> str:
    return few_in_a_line(sorted(names, key=lambda name: name != "run.sh"), _MAX_NAMED)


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
    (
        r"([A-Za-z_]\w*): (?:unbound variable|parameter (?:null or )?not set)",
        _NO_VARIABLE,
    ),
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


# How scripts say that an edit did not go in. A word inside a name, as in fix-failed-load, does not count.
_MISS = re.compile(
    r"(?i)(?<![\w/.-])(?:fail(?:ed|ure)?|miss(?:ed)?(?=[:\]])|found 0|[\u2717\u2718\u274c]"
    r"|fatal|error(?=[:\]])|traceback|mismatch|unable to"
    r"|not (?:found|applied|patched)|no (?:such file|match(?:es)?)"
    r"|(?:could|ca|can|did|does) ?n[o']t (?:\w+ )?(?:find|locate|appl|patch|match|read)\w*"
    r"|(?:anchor|pattern|marker|target)s? (?:\w+ )?missing|missing (?:anchor|pattern|target)s?)(?![\w/-])"
)
_NONE_MISSED = re.compile(
    r"(?i)\b(?:0|no) (?:fail|error|mismatch|not found)\w*\b(?!:? [1-9]\d*(?! *\w))"
    r"|\b(?:fail\w*|error\w*|missed|mismatch\w*|not found)(?: *[:=] *0\b| 0(?! *\w|\.\d))"
    r"|(?<!\d )\bfail\w* 0 "
)
# Advice on what may happen later: "If you still see 'CUDA error: ...', lower it".
_CONDITION = re.compile(
    r"(?i)(?:^|(?<=[.:;!(\]]))\W*(?:if|should|in case|when) (?:you|your|it|this|that|the|vllm)\b"
    r"""(?:"[^"]*"|(?<!\w)'[^']*'|[^,;])*"""
)
_GOES_ON = re.compile(  # in a clause of its own, unlike "failed applying x"
    r"(?i)\b(?:trying|retrying|falling back)\b|(?:[,;.(\u2013\u2014\u2026>-]|\bso)\s*"
    r"(?:using|installing|creating|applying|patching)\b(?! (?:skipped|aborted|nothing))"
)
_GIVES_UP = re.compile(r"(?i)(?<![\w/.-])(?:warn(?:ing)?|skip(?:ped|ping|s)?)(?![\w/-])")
_MISFIT = re.compile(r"(?i)(?<![\w/.-])(?:anchors?|patterns?|occurrences?|hunks?|unexpected)(?![\w/-])")

# What a script says of the fault that it mends: "fixes a load failure", "so that it does not fail".
_PURPOSE = re.compile(
    r"\b(?:(?i:fixes|prevents|avoids|resolves|works around) (?:an?|the)\b|to (?:avoid|prevent)|so that"
    r"|no longer fail|(?i:fix(?:e[sd]|ing)?)(?: for)?(?: the)? (?=[\"']))"
    r"(?:\"[^\"]*\"|'[^']*'|(?! - |\.\.\.| (?:but|was|FAILED|failed$))[^:;,()\u2013\u2014\u2026])*"
)
_IS_ABOUT_A_FIX = re.compile(r"(?i)\b(?:fix(?:e[sd]|ing)?|workaround)\b")
_NAMES_A_FAULT = re.compile(r"(?<=\w )(?:failure|mismatch|traceback|fatal|fail)\b(?![:\]!])")


def _reports_a_miss(line: str) -> bool:
    # "git not found, using patch" is no miss, but "applying x: FAILED" is.
    line = _CONDITION.sub("", _NONE_MISSED.sub("", line))
    if _IS_ABOUT_A_FIX.search(re.sub(r"^\W*\[[^\]]*\]", "", line)):
        line = _NAMES_A_FAULT.sub("", line)
    line = _PURPOSE.sub("", line)
    if _GIVES_UP.search(line) and _MISFIT.search(line) and "already" not in line.lower():
        return not _GOES_ON.search(line)
    misses = list(_MISS.finditer(line))
    return bool(misses) and not _GOES_ON.search(line, misses[-1].end())


# Bash logs its own failed steps. Those that it cannot see take a second run, of scripts that log them.

_CALLS_SH = re.compile(rb"(?<![\w./-])((?:/usr)?/bin/)?(?:da)?sh(?=\s)")
_HIDES_STATUS = re.compile(rb"(?m)(?<!\|)\|&? *(?:tee +(?:-a +)?\S*(?i:log|/dev/)\S*|(?:tail|head)[-\w ]*)$")
_ONLY_PRAISES = re.compile(
    rb"""(?m)^(?!\s*(?:if|elif|while|until)\b).*&& *echo (?:"[^"\n]*"|'[^'\n]*'|[\w .]+)$"""
)
# What follows `||` where a script does nothing about a failure.
_SHRUG = rb"(?:true|:|continue|(?:exit|return) 0|echo|printf|warn|log)(?=[\s;)]|$)"
_EXCUSE = re.compile(rb"\|\|(?= *(?:%b|\\?$|\{ *%b[^;]*;(?: *%b;)? *\}))" % (_SHRUG, _SHRUG, _SHRUG))
_REPLACES = re.compile(rb"\.replace\(|\.subn?\(|\bperl ")  # A second run watches these.
_STARTS_A_PROGRAM = re.compile(r"(?:subprocess\.(?:run|call)|os\.system)")


def logging_steps(files: dict[str, bytes]) -> dict[str, bytes]:
    """A mod's files, rewritten to log every step that fails unheeded. Empty if a second run shows no more."""
    logging = {}
    for name, content in files.items():
        if name.endswith(".py"):
            logging[name] = _python_logging_steps(name, content)
        elif name.endswith(".sh") or _SHELL.match(content):
            logging[name] = _shell_logging_steps(content)
    shows_more = any(text != files[name] or _REPLACES.search(text) for name, text in logging.items())
    return {**files, **logging} if shows_more else {}


def _shell_logging_steps(script: bytes) -> bytes:
    script = _HIDES_STATUS.sub(b"", _CALLS_SH.sub(rb"\1bash", script))
    lines = _ONLY_PRAISES.sub(rb"\g<0> || true", script).split(b"\n")
    for index, line in enumerate(lines):
        excuse = _EXCUSE.search(line)
        if not excuse or _may_fail(line, lines[index + 1 :]):
            continue
        rest = line[excuse.end() :].strip(b" \\") or b"".join(lines[index + 1 : index + 2]).strip()
        if re.match(rb"\{|" + _SHRUG, rest) and not _GOES_ON.search(os.fsdecode(rest)):
            lines[index] = b"%b ! %b ||%b" % (line[: excuse.end()], EXCUSED.encode(), line[excuse.end() :])
    return b"\n".join(lines)


def _may_fail(line: bytes, later: list[bytes]) -> bool:
    """Whether a step takes a diff off in case it is on, before a later step puts it on."""
    if not re.search(rb" (?:-R|--reverse)\b", line):
        return False
    diffs = re.findall(rb"[\w.-]+\.(?:patch|diff)\b|\$\{?\w*(?i:patch|diff)\w*", line)
    return any(diff in step for diff in diffs for step in later if re.search(rb"\b(?:patch|apply) ", step))


def _python_logging_steps(name: str, script: bytes) -> bytes:
    tree = tree_of(script) if re.search(rb"subprocess|os\.system", script) else None
    unheeded = [
        (node, node.value)
        for node in (ast.walk(tree) if tree else ())
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and node.value.args
        if _STARTS_A_PROGRAM.fullmatch(ast.unparse(node.value.func))
        if not any(word.arg == "check" and ast.unparse(word.value) == "True" for word in node.value.keywords)
    ]
    for statement, call in unheeded:
        command = " ".join(re.findall(r"[\w./=-]+", re.sub(r"^f(?=['\"])", "", ast.unparse(call.args[0]))))
        entry = f"{os.path.basename(name)}:{call.lineno} 0 {command}\0"
        log = f"open({FAILED_STEPS!r}, 'ab', 0).write({os.fsencode(entry)!r})"
        check = ast.parse(f"lambda done: getattr(done, 'returncode', done) and {log}", mode="eval").body
        statement.value = ast.Call(check, [call], [])
    if not (tree and unheeded):
        return script
    first_line = script.partition(b"\n")[0] + b"\n" if script.startswith(b"#!") else b""
    return first_line + ast.unparse(tree).encode(errors="backslashreplace")


def shortfall_notes(effects: Effects) -> list[str]:
    """The evidence that a script did only part of its work."""
    misses = [line.strip()[:300] for line in effects.output.splitlines() if _reports_a_miss(line)]
    notes = [f'It said: "{line}"' for line in misses[:_MAX_NAMED]]
    if effects.failed_steps:
        notes.append(f"It went on after a failed step at {few_in_a_line(effects.failed_steps, _MAX_NAMED)}.")
    return notes


def last_lines(output: str) -> list[str]:
    return [line[:300] for line in output.splitlines() if line.strip()][-QUOTED_LINES:]


def was_offline(effects: Effects) -> bool:
    return effects.has(NETWORK) or any(map(_NO_NETWORK.search, last_lines(effects.unmasked)))


def shortfall(effects: Effects) -> str | None:
    """Why a script that reported success did only part of its work."""
    causes = {
        "`patch` rejected hunks": effects.has(REJECTED_HUNKS),
        "a download failed": effects.has(NETWORK),
    }
    known = " and ".join(cause for cause, happened in causes.items() if happened)
    return known or ("a step failed" if shortfall_notes(effects) else None)


def require_finished(
    effects: Effects,
    script: str,
    result: str,
    seconds: float | None = None,
    files: dict[str, bytes] | None = None,
) -> None:
    """Refuses a script that failed, or did what would make its patch wrong. `files` are the mod's."""
    details = [*_quoted(effects), *effects.unheld]
    if effects.status is None:
        steps = [*(_OFFLINE if was_offline(effects) else []), option_hint("Allow it longer", "--timeout")]
        raise PatchbayError(f"{script} was stopped after {seconds:g} s, so {result}.", details, steps)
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
            details,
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
