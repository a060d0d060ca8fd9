"""Single edits, built as a catalog would and run on bytes."""

from patchbay._catalog.patch import StoredAttachments
from patchbay._edits.edit import EditState, Table
from patchbay._edits.registry import build_edits
from tests.support.venvs import as_bytes

PATH = "vllm/a.py"


def table(values, files=None, patch_id="sample"):
    attachments = StoredAttachments({name: as_bytes(content) for name, content in (files or {}).items()})
    return Table(values, "patch.toml", "", patch_id, attachments)


class OneEdit:
    """Remembers its own memo, as the journal would."""

    def __init__(self, kind, files=None, patch_id="sample", **keys):
        (self.edit,) = build_edits(table({"kind": kind, "file": PATH, **keys}, files, patch_id))
        self.memo = None

    def inspect(self, content):
        files = {PATH: as_bytes(content)}
        finding = self.edit.inspect(files, self.memo)
        assert self.edit.is_applied(files, self.memo) == (finding.form is EditState.AFTER)
        return finding

    def form(self, content):
        return self.inspect(content).form

    def apply(self, content):
        assert self.edit.may_ship or self.form(content) is EditState.BEFORE, self.inspect(content)
        files = {PATH: as_bytes(content)}
        self.memo = self.edit.remember(files)
        after = _like(content, self.edit.apply(files)[PATH])
        assert self.form(after) is EditState.AFTER, after
        return after

    def reversals(self, content):
        assert self.form(content) is EditState.AFTER, self.inspect(content)
        return [
            _like(content, files[PATH]) for files in self.edit.revert({PATH: as_bytes(content)}, self.memo)
        ]

    def revert(self, content):
        return self.reversals(content)[0]

    def clear(self, content):
        assert self.form(content) is EditState.NEITHER
        cleared = self.edit.clear({PATH: as_bytes(content)}, self.memo)
        return cleared and _like(content, cleared[PATH])

    def round_trip(self, content):
        after = self.apply(content)
        assert self.revert(after) == content
        return after

    def forget(self):
        self.memo = None
        return self


def _like(example, content):
    return content.decode() if isinstance(example, str) and content is not None else content
