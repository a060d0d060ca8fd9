"""Holds what a mod would write to the import boundaries of its patches, and of those already applied."""

from __future__ import annotations

from ..core.import_boundary import ImportBoundary
from ..packages import snapshots
from .build import Build, record_fields
from .fitting import Fitted


def broken_boundaries(fitted: Fitted, build: Build) -> list[str]:
    """One message for each import boundary violation that the mod's write would leave.

    A patch that is applied already counts only against a write that makes its boundary worse.
    """
    changed = {
        path: content for path, content in fitted.files.items() if content != build.snapshot.files[path]
    }
    records = {**build.records, **{name: record_fields(form.record) for name, form in fitted.applied.items()}}
    problems = []
    for name, record in records.items():
        for table in record.get("manifest", {}).get("check", ()):
            check = ImportBoundary(table["package"], table["roots"], table["forbid"])
            touched = {path: data for path, data in changed.items() if path.startswith(f"{check.folder}/")}
            if touched or name in fitted.applied:
                files = snapshots.snapshot(build.install, [], [check.folder]).files
                known = [] if name in fitted.applied else check.violations(files)
                if len(leaks := check.violations({**files, **touched})) > len(known):
                    problems += [f"{name}: its import boundary would break: {leak}." for leak in leaks]
    return problems
