"""Reads versions and their ranges, as PEP 440 and pip do. An exported mod has no `packaging` to ask."""

from __future__ import annotations

import re
from typing import NamedTuple

from .install import Install

# What a source build calls itself when it was built without its tags.
_UNVERSIONED = ("0.1.dev", "0.0.0")
_VERSION = (
    r"v?(?:(\d+)!)?(\d+(?:\.\d+)*)"
    r"(?:[-_.]?(alpha|a|beta|b|preview|pre|c|rc)[-_.]?(\d*))?"
    r"(?:-(\d+)|[-_.]?(?:post|rev|r)[-_.]?(\d*))?"
    r"(?:[-_.]?dev[-_.]?(\d*))?"
    r"(?:\+([a-z0-9]+(?:[-_.][a-z0-9]+)*))?"
)
_CLAUSE = r"(===|[<>=!~]=|[<>])\s*([^,\s]+)"
_STAGES = {"alpha": 0, "a": 0, "beta": 1, "b": 1}  # every other spelling is a release candidate
_FINAL = (3, 0)
_NO_DEV = float("inf")
_MAX_LENGTH = 100  # `int` refuses a number of thousands of digits


class _Version(NamedTuple):
    """A parsed version that sorts in PEP 440 order. It has no local label."""

    epoch: int
    release: tuple[int, ...]  # with no zeros at its end
    pre: tuple[int, int]
    post: int  # -1: none
    dev: float


def admits(versions: str, version: str) -> bool:
    """Whether `version` is in the range `versions`.

    A nightly of X passes both `<X` and `>=X`. A build that does not know its release passes all.
    """
    if version.startswith(_UNVERSIONED) or not _match(version):
        return True
    clauses = re.findall(_CLAUSE, versions)
    return all(_holds(version, operator, bound) for operator, bound in clauses)


def release_numbers(version: str | None) -> tuple[int, ...]:
    """(0, 22, 1) for `0.22.1rc1.dev124`, whatever follows the numbers. Empty if there are none."""
    found = re.match(_VERSION, (version or "")[:_MAX_LENGTH])
    return tuple(map(int, found[2].split("."))) if found else ()


def is_range(versions: str) -> bool:
    """Whether `versions` is a range that pip accepts."""
    return all(_is_clause(clause.strip()) for clause in versions.split(",") if clause.strip())


def _is_clause(clause: str) -> bool:
    parts = re.fullmatch(_CLAUSE, clause)
    if parts is None:
        return False
    operator, bound = parts.groups()
    if operator == "===":
        return True
    if operator in ("==", "!="):
        return bool(_match(bound) or re.fullmatch(r"v?(\d+!)?(\d+\.)+\*", bound.lower()))
    version = _match(bound)
    return version is not None and "+" not in bound and (operator != "~=" or "." in version[2])


def _match(text: str) -> re.Match[str] | None:
    return re.fullmatch(_VERSION, text.strip().lower())


def _parsed(text: str) -> tuple[_Version, list[int], list[str]]:
    """The parsed version, its release numbers as written, and the parts of its local label."""
    match = _match(text)
    assert match, "a patch's range is checked when the patch is read"
    epoch, release, stage, pre, bare_post, post, dev, local = match.groups()
    numbers = [int(number) for number in release.split(".")]
    short = list(numbers)
    while short and not short[-1]:
        short.pop()
    post = bare_post or post
    if stage:
        pre_release = (_STAGES.get(stage, 2), int(pre or 0))
    else:  # A bare development build comes before the alphas.
        pre_release = (-1, 0) if dev is not None and post is None else _FINAL
    version = _Version(
        int(epoch or 0),
        tuple(short),
        pre_release,
        -1 if post is None else int(post or 0),
        _NO_DEV if dev is None else int(dev or 0),
    )
    label = [str(int(part)) if part.isdigit() else part for part in re.findall(r"[a-z0-9]+", local or "")]
    return version, numbers, label


def _holds(version: str, operator: str, bound: str) -> bool:
    if operator == "===":
        return version.lower() == bound.lower()
    have, _, label = _parsed(version)
    want, numbers, wanted_label = _parsed(bound.removesuffix(".*"))

    def starts_with(prefix: list[int]) -> bool:
        return have.epoch == want.epoch and [*have.release, *[0] * len(prefix)][: len(prefix)] == prefix

    # A nightly of X lies between the releases before X and X itself, so its code has to decide.
    is_final = want == _Version(want.epoch, want.release, _FINAL, -1, _NO_DEV)
    if operator in ("<", ">=", "~=") and is_final and have[:2] == want[:2] and have < want:
        return True
    if operator in ("==", "!="):
        same = starts_with(numbers) if bound.endswith("*") else have == want and wanted_label in ([], label)
        return same == (operator == "==")
    if operator == "~=":
        return have >= want and starts_with(numbers[:-1])
    if operator == "<":  # A post-release's own development builds are not below it.
        return have < (want._replace(dev=0) if want.pre == _FINAL and want.dev == _NO_DEV else want)
    if operator == ">":  # A release's own post-releases are not above it.
        is_its_post = want.post < 0 and have._replace(post=-1, dev=_NO_DEV) == want
        return have > want and not is_its_post
    return have >= want if operator == ">=" else have <= want


# Tells source builds from releases by their version numbers.


def commit_of(version: str | None) -> str | None:
    """The commit that a source build names, as 0.22.1rc1.dev124+gace95c9cf.d20260603 does."""
    found = re.search(r"[+.]g([0-9a-f]{7,40})(\.|$)", version or "")
    return found[1] if found else None


def is_source_build(install: Install) -> bool:
    """Whether it was built from a checkout, so that no package index could give it back."""
    version = install.vllm_version or ""
    return install.editable or "dev" in version or commit_of(version) is not None
