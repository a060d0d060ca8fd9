"""The changes between two releases, split in two: one half is the patch and the other the upgrade."""

import random
import subprocess
import zipfile
from difflib import SequenceMatcher

import pytest

from patchbay._ops.port.merge.outcomes import replaced
from patchbay._ops.port.merge.three_way import merge_file
from tests.support.porting import Files
from tests.support.releases import release_wheel

pytestmark = pytest.mark.real


def with_some(old, new, changes):
    lines = list(old)
    for _, i1, i2, j1, j2 in reversed(changes):
        lines[i1:i2] = new[j1:j2]
    return b"".join(lines)


def test_a_clean_merge_gives_the_later_release_and_nearly_all_of_git_s_are_clean(tmp_path):
    earlier, later = (zipfile.ZipFile(release_wheel(version)) for version in ("0.30.0", "0.32.0"))
    sizes = {
        member.filename: member.file_size for member in earlier.infolist() if member.filename.endswith(".py")
    }
    paths = [member.filename for member in later.infolist() if 0 < sizes.get(member.filename, 0) < 40_000]
    paths = [path for path in paths if earlier.getinfo(path).CRC != later.getinfo(path).CRC]
    chance, by_git, by_both = random.Random(13), 0, 0
    for path in chance.sample(paths, 200):
        old, new = (wheel.read(path).splitlines(keepends=True) for wheel in (earlier, later))
        changes = [opcode for opcode in SequenceMatcher(None, old, new).get_opcodes() if opcode[0] != "equal"]
        ours = [change for change in changes if chance.random() < 0.5]
        texts = {
            "patched": with_some(old, new, ours),
            "old": b"".join(old),
            "upgraded": with_some(old, new, [change for change in changes if change not in ours]),
        }
        for name, text in texts.items():
            (tmp_path / name).write_bytes(text)
        git = subprocess.run(["git", "merge-file", "-p", *texts], cwd=tmp_path, capture_output=True)
        build = Files({path: texts["upgraded"]})
        hunks = merge_file(path, texts["old"], texts["patched"], build)
        merged = replaced(build.bytes, [replacement for hunk in hunks for replacement in hunk.replacements])
        is_clean = all(hunk.outcome.is_clean for hunk in hunks)
        if is_clean:
            assert merged.get(path, texts["upgraded"]) == b"".join(new), path
        by_git += git.returncode == 0
        by_both += git.returncode == 0 and is_clean
    assert by_git > 150 and by_both >= 0.95 * by_git
