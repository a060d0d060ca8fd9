"""GNU diff writes the diffs, and GNU patch is the judge of what they mean."""

import random
import subprocess

import pytest

from patchbay._diffs.parser import parse
from patchbay._target.core.hunks import Match, fits_of

pytestmark = pytest.mark.real

CASES = 400


def changed(chance, lines, words, edits):
    lines = list(lines)
    for _ in range(edits):
        at = chance.randint(0, len(lines))
        lines[at : at + chance.randint(0, 2)] = chance.choices(words, k=chance.randint(0, 2))
    return lines


@pytest.mark.parametrize("style", ["-U3", "-U1", "-U0", "-C3"])
@pytest.mark.parametrize("variety", [3, 30, 3000])
def test_whatever_patch_applies_gives_the_same_bytes_unless_it_is_ambiguous(tmp_path, style, variety):
    chance = random.Random(f"{style}{variety}")
    words = [b"\n", *(b"w%d\n" % number for number in range(variety))]
    agreed = 0
    for _ in range(CASES):
        old = chance.choices(words, k=chance.randint(1, 60))
        sides = {
            "old": old,
            "new": changed(chance, old, words, chance.randint(1, 4)),
            "target": changed(chance, old, words, chance.randint(0, 2)),
        }
        cut = chance.choice([(), (), (), ("old", "target"), ("new",), tuple(sides)])
        for name, lines in sides.items():
            (tmp_path / name).write_bytes(b"".join(lines)[: -1 if name in cut else None])
        diff = subprocess.run(["diff", style, "old", "new"], cwd=tmp_path, capture_output=True).stdout
        command = ["patch", "-F0", "--force", "--silent", "-o", "result", "-r", "-", "target"]
        if not diff or subprocess.run(command, input=diff, cwd=tmp_path, capture_output=True).returncode:
            continue
        (file,) = parse(diff, "x")
        match = Match((tmp_path / "target").read_bytes(), file.hunks)
        ambiguous = any(len(fits_of(match.text, hunk)) != 1 or not hunk.old for hunk in file.hunks)
        results = [(tmp_path / "result").read_bytes()]
        if (
            style == "-U0" and "target" in cut
        ):  # patch ends a file that it appends to; we keep its missing end
            results.append(results[0].removesuffix(b"\n"))
        same = match.is_unapplied and match.applied() in results
        agreed += same
        if not same:
            already_there = any(fit.is_applied for fits in match.fits for fit in fits)
            assert not match.is_unapplied, (diff, match.text)
            assert ambiguous or already_there, (diff, match.text)
    assert agreed > CASES / 4
