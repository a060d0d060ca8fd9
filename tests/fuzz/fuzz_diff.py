"""Coverage-guided fuzzing of the diff reader and the hunk matcher. Not part of ./test.

pip install atheris; python -m tests.fuzz.fuzz_diff -max_total_time=120 CORPUS_FOLDER
"""

import sys

import atheris

with atheris.instrument_imports(include=["patchbay"]):
    from patchbay._diffs import mismatch  # noqa: F401 - loaded here so that it is instrumented
    from patchbay._edits.edit import EditState
    from patchbay._target.core.errors import PatchbayError
    from patchbay._target.core.install import path_problem
    from tests.support.diffs import Tree

PATHS = ["vllm/a.py", "vllm/b/a.py", "b/a.py"]


def try_one(data):
    """A diff, then a NUL, then the file to try it on."""
    diff, _, content = data.partition(b"\0")
    tree = Tree(dict.fromkeys(PATHS, content))
    try:
        edits = tree.bind(diff, reverse=len(data) % 2 == 1).edits
    except PatchbayError:
        return
    for edit in edits:
        assert not any(map(path_problem, edit.paths))
        files = tree.contents(edit.paths)
        form = edit.inspect(files, None).form
        assert edit.fits(files, None) == (form is EditState.BEFORE)
        assert edit.is_applied(files, None) == (form is EditState.AFTER)
        if form is EditState.BEFORE:
            edit.inspect({**files, **edit.apply(files)}, None)
        elif form is EditState.AFTER:
            assert list(edit.revert(files, None))
        elif form is EditState.NEITHER and (cleared := edit.clear(files, None)):
            assert edit.fits({**files, **cleared}, None)


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_one)
    atheris.Fuzz()
