import os

import pytest

from patchbay._target.core.errors import PatchbayError
from patchbay._target.system.subprocesses import KEPT_OUTPUT_BYTES, run_beside


def test_a_command_runs_beside_its_files_which_are_then_removed():
    files = {"run.sh": b'#!/bin/sh\ncat a/b; echo " $WORD" >&2; pwd; exit 4', "a/b": b"hello"}
    status, output = run_beside(["./run.sh"], files, {"WORD": "there"}, 60)
    said, folder = output.splitlines()
    assert (status, said, os.path.exists(folder)) == (4, "hello there", False)


def test_a_command_is_stopped_at_its_limit():
    assert run_beside(["sleep", "600"], {}, {}, 0.1).status is None


def test_only_the_end_of_long_output_is_kept():
    output = run_beside(["seq", "100000"], {}, {}, 60).output
    assert len(output) == KEPT_OUTPUT_BYTES and output.endswith("100000\n")


@pytest.mark.parametrize(
    ("argv", "files", "cause"),
    [(["true"], {"../out": b""}, "leaves its folder"), (["no-such-program"], {}, "cannot be run")],
)
def test_a_command_that_cannot_be_set_up_is_refused(argv, files, cause):
    with pytest.raises(PatchbayError, match=cause):
        run_beside(argv, files, {}, 60)
