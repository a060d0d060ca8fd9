"""`matrix` on a cached release costs little more than the type checker that it runs."""

import os

from ty import find_ty_bin

from tests.support.releases import WHEELS

from .timing import PATCHBAY, Row, commands, medians
from .workloads import write_diffs

RUNS = 3
PATCHES = 20


def cached_matrix(release, folder, options):
    catalog = folder / "catalog"
    ids = write_diffs(release, catalog, PATCHES)
    paths = [(catalog / f"{patch_id}.patch").read_text().split()[1].removeprefix("a/") for patch_id in ids]
    os.environ.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(WHEELS), XDG_CACHE_HOME=f"{folder}/cache")
    bare = commands([find_ty_bin(), "check", "--quiet", "--exit-zero", *paths], cwd=release.site)
    for work, named in (("named", ids), ("in the catalog", [])):
        ours = commands(
            [PATCHBAY, "--patches", catalog, "matrix", *named, "--release", release.version, "--check"]
        )
        costs = medians(ours, bare, RUNS)
        yield Row(
            f"`matrix`, {PATCHES} patches {work}, one cached release",
            "`ty check` of their files",
            *costs,
            goal=5,
        )
