import contextlib
import io
import json
import sys
from typing import NamedTuple

import patchbay

COMMAND = [sys.executable, "-m", "patchbay"]


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def patches(self):
        """Of `status --json`: the first environment's patches by id."""
        return {patch["id"]: patch for patch in self.json["environments"][0]["patches"]}

    def ok(self):
        assert self.status == 0, self.out + self.err
        return self


def run_patchbay(*args):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = patchbay.main([str(arg) for arg in args])
    return Ran(status, out.getvalue(), err.getvalue())
