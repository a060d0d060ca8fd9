"""The names in a diff's headers: their quoting, their dates, and the labels of the two trees."""

from __future__ import annotations

import re

from patchbay._target.core.named_tuple import NamedTuple

PACKAGE = "vllm"
SITE_FOLDERS = ("site-packages", "dist-packages")

_TIMESTAMP = r" +(?:\d{4}-\d\d-\d\d[ T]\d\d:\d\d|\w{3} \w{3} [ \d]?\d \d\d:\d\d).*"
# The start of 1970 in any time zone, as diff -N dates a file that is not there; and Subversion's words.
_ABSENT = (
    r"1970-01-0[12]|1969-12-31|(?:\w{3} )?(?:Jan +0?[12] [\d:]+ 1970|Dec 31 [\d:]+ 1969)"
    r"|\((?:nonexistent|revision 0)\)"
)
_NO_FILE = ("/dev/null", "dev/null", "a/dev/null", "b/dev/null", "a//dev/null", "b//dev/null", "nul", "NUL")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_MAX_SPLITS = 64


class Side(NamedTuple):
    name: str | None
    may_be_absent: bool  # by its date; some builds date every file to 1970, so the hunks must agree


def text_of(line: bytes) -> str:
    return line.decode(errors="replace")


def side_of(line: bytes) -> Side:
    """Reads the file's name and date from a `---`, `+++` or `***` line."""
    name, _, date = text_of(line[4:]).strip().partition("\t")
    if " " in name and (stamp := re.search(_TIMESTAMP, " ".join(name.split()))):
        name, date = stamp.string[: stamp.start()], stamp[0].strip()
    name = unquoted(name.rstrip())
    return Side(None if name in _NO_FILE else name or None, bool(date and re.match(_ABSENT, date)))


def git_names(both: str, old_end: str = "", new_end: str = "") -> tuple[str, str]:
    """The two names of a `diff --git` line, which may hold spaces.

    For a rename or copy, `old_end` and `new_end` say how they end.
    """
    if both.startswith('"') and (quoted := re.match(_QUOTED, both)):
        return unquoted(quoted[0]), unquoted(both[quoted.end() + 1 :])
    spaces = [index for index, char in enumerate(both) if char == " "][:_MAX_SPLITS]
    splits = [(both[:index], unquoted(both[index + 1 :])) for index in spaces] or [(both, "")]
    if old_end and new_end:
        fitting = [split for split in splits if split[0].endswith(old_end) and split[1].endswith(new_end)]
        return fitting[0] if fitting else (f"a/{old_end}", f"b/{new_end}")
    return max(splits, key=lambda split: _shared_end(*(name.split("/") for name in split)))


def unquoted(name: str) -> str:
    """Decodes a name that git wrote as a C string. Any other name is returned as it is."""
    if len(name) < 2 or name[0] != '"' or name[-1] != '"':
        return name

    def unescaped(escape: re.Match[bytes]) -> bytes:
        if len(escape[1]) == 3:
            return bytes([int(escape[1], 8)])
        return escape[1] if escape[1] in b'"\\' else escape[0]

    return text_of(re.sub(rb"\\([0-3][0-7]{2}|.)", unescaped, name[1:-1].encode()))


class Labels:
    """The prefixes that stand for the old tree and the new, such as c/ and i/, or vllm.orig/ and vllm/.

    They show only where one file has two names, and hold for the whole diff: for new and deleted files too.
    """

    def __init__(self) -> None:
        self._meanings: dict[str, str] = {}
        self._longest = 0

    def learn(self, old: str, new: str, from_git: bool) -> None:
        """Notes the prefixes in which the old and the new name of one file differ."""
        sides = old.split("/"), new.split("/")
        shared = _shared_end(*sides)
        one, other = sides[0][:-shared], sides[1][:-shared]
        if not (one and other) or ".." in one or ".." in other:
            return
        kept = f"{PACKAGE}/" if PACKAGE in (one[-1], other[-1]) else ""
        says_where = not {PACKAGE, *SITE_FOLDERS}.isdisjoint([*one, *other])
        if len(one) == len(other) == 1 or (from_git and (kept or not says_where)):
            for label in ("/".join(one) + "/", "/".join(other) + "/"):
                self._meanings[label], self._longest = kept, max(self._longest, len(label))

    def standard(self, name: str | None, label: str) -> str | None:
        """The name with git's usual `label` in place of the diff's own."""
        end = min(len(name or ""), self._longest)
        while name and (end := name.rfind("/", 0, end)) >= 0:
            if (meaning := self._meanings.get(name[: end + 1])) is not None:
                return label + meaning + name[end + 1 :]
        return name


def _shared_end(one: list[str], other: list[str]) -> int:
    count, most = 0, min(len(one), len(other))
    while count < most and one[-1 - count] == other[-1 - count]:
        count += 1
    return count
