"""An install and its journal held in memory, to run many plans quickly."""

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.journal_record import encode
from patchbay._catalog.patch import Definition, rebuild
from patchbay._planning.change.plan import Intent
from patchbay._planning.change.planner import make_plan
from patchbay._planning.state.bound_patch import gather
from patchbay._planning.state.survey import Survey
from patchbay._target.core.install import NOT_SHIPPED, Install, Snapshot, digest
from patchbay._target.core.requests import Remembered
from tests.support.diffs import Tree

INSTALL = Install("/site", "/site/vllm", None, None, "0.35.0", False, True)


def diff_patch(patch_id, diff, needs=()):
    manifest = {"needs": list(needs), "edit": [{"kind": "diff", "from": "x", "exact_paths": True}]}
    return rebuild(Definition(patch_id, manifest, {"x": diff.encode()}))


class MemoryInstall:
    def __init__(self, shipped, patches):
        self.files = dict(shipped)
        self._shipped = {path: digest(content) for path, content in shipped.items()}
        self._catalog = Catalog(
            folders=[], patches={patch.id: patch for patch in patches}, broken={}, shadowed={}
        )
        self._writes = 0
        self.forget()

    def forget(self):
        """As deleting .patchbay does."""
        self._remembered, self._stored = {}, {}

    def survey(self):
        subjects = gather(self._catalog, self._remembered, Tree({}), None)._replace(stored=dict(self._stored))
        files = {path: self.files.get(path) for path in subjects.paths()}
        shipped = {path: self._shipped.get(path, NOT_SHIPPED) for path in files}
        return Survey(subjects, Snapshot(files, shipped, {}, {}, {"vllm"}), INSTALL)

    def write(self, survey=None, **intent):
        """Raises RefusedError."""
        plan = make_plan(survey or self.survey(), Intent(**intent))
        self._writes += 1
        for path, before, after in plan.changes:
            self.files[path] = after
            self._stored.update({digest(before): before} if before is not None else {})
        for patch_id, record in plan.records.items():
            self._remembered.pop(patch_id, None)
            if record:
                self._remembered[patch_id] = Remembered(encode(record), self._writes, "0.35.0", True)
        return plan
