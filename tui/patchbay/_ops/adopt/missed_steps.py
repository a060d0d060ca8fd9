"""Notices that a script which reported success did only part of its work."""

from __future__ import annotations

import ast
import os
import re

from patchbay._ops.adopt.sources import MAX_NAMED, SHELL
from patchbay._target.core.python_source import parse_expression, tree_of
from patchbay._target.core.text import few_in_a_line
from patchbay._target.scripts.effects import Effects
from patchbay._target.scripts.mod_run import EXCUSED, FAILED_STEPS
from patchbay._target.scripts.side_effects import NETWORK, REJECTED_HUNKS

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
        elif name.endswith(".sh") or SHELL.match(content):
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
        check = parse_expression(f"lambda done: getattr(done, 'returncode', done) and {log}").body
        statement.value = ast.Call(check, [call], [])
    if not (tree and unheeded):
        return script
    first_line = script.partition(b"\n")[0] + b"\n" if script.startswith(b"#!") else b""
    return first_line + ast.unparse(tree).encode(errors="backslashreplace")


def shortfall_notes(effects: Effects) -> list[str]:
    """The evidence that a script did only part of its work."""
    misses = [line.strip()[:300] for line in effects.output.splitlines() if _reports_a_miss(line)]
    notes = [f'It said: "{line}"' for line in misses[:MAX_NAMED]]
    if effects.failed_steps:
        notes.append(f"It went on after a failed step at {few_in_a_line(effects.failed_steps, MAX_NAMED)}.")
    return notes


def shortfall(effects: Effects) -> str | None:
    """Why a script that reported success did only part of its work."""
    causes = {
        "`patch` rejected hunks": effects.has(REJECTED_HUNKS),
        "a download failed": effects.has(NETWORK),
    }
    known = " and ".join(cause for cause, happened in causes.items() if happened)
    return known or ("a step failed" if shortfall_notes(effects) else None)
