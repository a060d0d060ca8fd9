"""The patch `one`, which the command line's plainest tests share."""

from tests.support.venvs import numbered, unified

A = numbered(40)
ONE = "Make line ten larger\n\n" + unified("vllm/a.py", A, A.replace("= 10\n", "= 1000\n"))


def state(patchbay, patch_id="one"):
    return patchbay("status", "--json").ok().patches[patch_id]["state"]
