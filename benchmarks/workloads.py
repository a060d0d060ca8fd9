"""Catalogs of diffs against a real release, the same on every run."""

import random

from tests.support.venvs import unified

SMALLEST_FILE_LINES = 60


def write_diffs(release, folder, count):
    """One diff for each of `count` files drawn at random, adding two comments. Returns the ids."""
    folder.mkdir()
    paths = sorted(path.relative_to(release.site).as_posix() for path in release.site.glob("vllm/**/*.py"))
    random.Random(0).shuffle(paths)
    ids = []
    for path in paths:
        text = release.read(path)
        lines = text.splitlines(keepends=True)
        blank = [number for number, line in enumerate(lines) if line == "\n"]
        if len(lines) < SMALLEST_FILE_LINES or len(blank) < 8 or not text.endswith("\n"):
            continue
        ids.append(f"diff-{len(ids):04}")
        for number in (blank[len(blank) * 3 // 4], blank[len(blank) // 4]):
            lines.insert(number, f"# added by {ids[-1]}, near line {number}\n")
        (folder / f"{ids[-1]}.patch").write_text(unified(path, text, "".join(lines)))
        if len(ids) == count:
            return ids
    raise SystemExit(f"The release has fewer than {count} files to patch.")


def write_new_files(folder, sizes):
    """Diffs that each add a file of so many lines, and sort first in the catalog."""
    folder.mkdir(exist_ok=True)
    for name, size in sizes.items():
        code = "".join(f"{name}_{number} = compute({number}, 'text')  # note\n" for number in range(size))
        (folder / f"a-{name}.patch").write_text(unified(f"vllm/bench_{name}.py", None, code))
