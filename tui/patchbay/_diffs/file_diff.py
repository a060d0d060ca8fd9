"""One section of a diff: what happens to one file, and how its headers name that file."""

from __future__ import annotations

import re
from typing import NamedTuple

from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hunks import Hunk


class FileDiff(NamedTuple):
    old: str | None  # None: the file is new
    new: str | None  # None: the file is deleted
    hunks: tuple[Hunk, ...]
    # "rename", "copy", "uncopy" (a copy in reverse); or why the diff holds no lines of the file:
    # "binary", "link", "cut", "mentioned", "quoted".
    how: str = ""
    miscounted: bool = False
    was_executable: bool | None = None  # None: the diff does not say
    executable: bool | None = None

    def reversed(self) -> FileDiff:
        """Returns this section with old and new exchanged.

        The hunks are left alone, since the parser reverses them as it reads.
        """
        return self._replace(
            old=self.new,
            new=self.old,
            how={"copy": "uncopy", "uncopy": "copy"}.get(self.how, self.how),
            was_executable=self.executable,
            executable=self.was_executable,
        )


# Parses the file names in a diff's headers: quoting, timestamps, and prefixes such as a/ and b/.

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
    """The path prefixes of the old tree and the new, such as c/ and i/, or vllm.orig/ and vllm/.

    They are learnt from a file that has both names, and then apply to new and deleted files too.
    """

    def __init__(self, strip: int | None = None) -> None:
        self._strip = strip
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

    def relabelled(self, file: FileDiff) -> FileDiff:
        """The section with git's a/ and b/ in place of the diff's own prefixes, or of what is stripped."""
        if self._strip is None or file.how == "mentioned":
            return file._replace(old=self._standard(file.old, "a/"), new=self._standard(file.new, "b/"))
        return file._replace(
            old=file.old and self._stripped(file.old, "a/"), new=file.new and self._stripped(file.new, "b/")
        )

    def _stripped(self, name: str, label: str) -> str:
        *dropped, rest = re.split("/+", name, maxsplit=self._strip) if self._strip else [name]
        if len(dropped) != self._strip:
            raise PatchbayError(
                f"-p{self._strip} leaves nothing of the path {name[:200]!r}.",
                next_step=f"Give the diff -p{len(dropped)} or less in its series, or a lower `strip`.",
            )
        # The last folder to go is the one that the diff is applied in, which tells where a new file belongs.
        is_inside = dropped[-1:] == [PACKAGE] or self._standard(name, "") == f"{PACKAGE}/{rest}"
        if dropped and is_inside and not rest.startswith(f"{PACKAGE}/"):
            rest = f"{PACKAGE}/{rest}"
        return rest if rest.startswith("/") else label + rest

    def _standard(self, name: str | None, label: str) -> str | None:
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


# Parses the lines of a diff that name a file but do not include its change.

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
    """The path, possibly abbreviated, in a row of git's diffstat: ` vllm/envs.py | 2 +-`."""
    match = re.fullmatch(_SUMMARY_ROW, text_of(line[:2000]))
    if not match:
        return None
    name = re.sub(r"\{.*? => (.*?)\}", r"\1", match[1]).rpartition(" => ")[2]
    name = re.sub(r" \((?:new|gone|mode)[^()]*\)$", "", name)  # --compact-summary
    is_cut_in_a_move = "}" in name or (name.startswith("...") and name.endswith('"'))
    return None if is_cut_in_a_move else unquoted(name).replace("//", "/")
