"""The lines of a diff that name a file without holding its change."""

from __future__ import annotations

import re

from patchbay._diffs.file_names import text_of, unquoted

OPENINGS = (
    b"Only in ",
    b"File ",
    b"Files ",
    b"Binary file ",
    b"Symbolic links ",
    b"Common subdirectories: ",
    b"Submodule ",
    b"* Unmerged path ",
    b"diff ",
    b"Index: ",
)

_SENTENCES = (
    r"Only in (.+?)/?: (.+)",
    r"(?:Files|Symbolic links) .+ and (.+) differ",
    r"File .+ is an? [a-z ]+ while file (.+) is an? [a-z ]+",
    r"Binary file (.+) has changed",
    r"Common subdirectories: .+ and (.+)",
    r"Submodule (.+?) (?:[0-9a-f]+\.\.+[0-9a-f]+|contains \w+ content).*",
    r"(?:\* Unmerged path|diff --cc|diff --combined) (.+)",
)
_PLAIN_CHANGE = rb"\d+(?:,\d+)?[acd]\d+(?:,\d+)?"  # as `diff` writes one without -u or -c
_SUMMARY_ROW = r" (\S.*?) +\| +(?:\d+(?: [-+]*)?|Bin.*)"


def mentioned(line: bytes, following: bytes) -> str | None:
    """The path in one of diff's or git's remarks, such as `Only in b/vllm: extra.py`."""
    if re.fullmatch(_PLAIN_CHANGE, following) and line.startswith((b"diff ", b"Index: ")):
        return text_of(line[:2000]).split()[-1]
    for sentence in _SENTENCES:
        if match := re.fullmatch(sentence, text_of(line[:2000])):
            return "/".join(match.groups())
    return None


def in_summary(line: bytes) -> str | None:
    """The path, or as much of its end as is shown, in a row of git's summary: ` vllm/envs.py | 2 +-`."""
    match = re.fullmatch(_SUMMARY_ROW, text_of(line[:2000]))
    if not match:
        return None
    name = re.sub(r"\{.*? => (.*?)\}", r"\1", match[1]).rpartition(" => ")[2]
    name = re.sub(r" \((?:new|gone|mode)[^()]*\)$", "", name)  # --compact-summary
    is_cut_in_a_move = "}" in name or (name.startswith("...") and name.endswith('"'))
    return None if is_cut_in_a_move else unquoted(name).replace("//", "/")
