import pytest

from patchbay._ops import matrix
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Scope
from patchbay._pipeline.verdict import Kind, fails_gate
from tests.support.small_releases import NEW, OLD
from tests.support.small_releases import index as index
from tests.support.venvs import unified
from tests.support.watching import Watcher


@pytest.fixture
def column(catalog):
    def of(version, *ids):
        (found,) = matrix.columns(Scope(patches=[str(catalog.root)]).catalog(), ids, [version], Dialogue())
        return found

    return of


def test_a_patch_to_another_package_is_unknown_and_so_is_one_that_needs_it(column, catalog):
    edit = '[[edit]]\nkind = "append"\nfile = "{}"\ncode = "x = 1"\n'
    catalog.folder("kernel", edit.format("flashinfer/a.py"))
    catalog.folder("caller", 'needs = ["kernel"]\n' + edit.format("vllm/a.py"))
    catalog.diff("bare", unified("flashinfer/a.py", OLD, NEW))
    found = column("2.0", "kernel", "caller", "bare")
    assert [cell.state for cell in found.cells.values()] == [None] * 3 and fails_gate(found.findings)


def test_a_cancel_ends_the_whole_matrix():
    watcher = Watcher(cancel_when=lambda label, done: True)
    with pytest.raises(CancelledError):
        list(matrix.columns(Scope().catalog(), [], ["9.9", "2.0"], watcher))


def adopted(catalog, keys):
    manifest = f'{keys}\n[[edit]]\nkind = "diff"\nfrom = "d"\n'
    catalog.folder("mod", manifest, {"d": unified("vllm/a.py", OLD, NEW)})


def test_a_partly_adopted_mod_does_not_pass_for_one_that_survives(column, catalog):
    adopted(catalog, 'partly = "a download failed"')
    findings = column("2.0", "mod").findings
    assert fails_gate(findings) and {finding.kind for finding in findings} == {Kind.PARTLY_ADOPTED}
    assert "a download failed" in findings[0].reason


def test_a_drifted_mod_comes_with_the_command_that_adopts_it_anew(column, catalog):
    adopted(catalog, 'mod = "/mods/other"')
    assert column("2.0", "mod").cells["mod"].hint is None
    way = column("3.0", "mod").cells["mod"].hint
    assert (way.verb, way.subjects) == ("add", ("/mods/other",))
    assert (way.flags, way.scope) == (("--id", "mod", "--replace"), ("--on", "image:NEW_IMAGE"))


def test_patches_that_are_named_together_may_rest_on_each_other(column, catalog):
    catalog.diff("above", unified("vllm/a.py", NEW, "".join(f"# {line}" for line in NEW.splitlines(True))))
    assert fails_gate(column("2.0", "above").findings)
    assert not fails_gate(column("2.0", "above", "five").findings)
