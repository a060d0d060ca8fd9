"""Requests for the writer, and a way to see that a refusal left no trace."""

import os
import subprocess
import sys

from patchbay._target.core.requests import Change, Request
from patchbay._target.store import history
from patchbay._target.transaction import phases

from .venvs import as_bytes


def request(venv, files, records=None, **fields):
    """Turn the files as they are now into `files`; None removes one."""
    changes = tuple(
        Change(
            path, (venv.site / path).read_bytes() if (venv.site / path).is_file() else None, as_bytes(after)
        )
        for path, after in files.items()
    )
    return Request("apply", "apply demo", ("demo",), changes, records or {}, **fields)


def commit(venv, files, records=None, **fields):
    return phases.commit(venv.install, request(venv, files, records, **fields))


def undo(venv):
    return phases.commit(venv.install, history.step_request(venv.install, "undo"))


def redo(venv):
    return phases.commit(venv.install, history.step_request(venv.install, "redo"))


def tree(folder, times=False):
    """Every name under a folder, with its mode, owner and bytes."""
    found = {}
    for path in [folder, *folder.rglob("*")]:
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        facts = (status.st_mode, status.st_uid, status.st_gid, content)
        found[path.relative_to(folder).as_posix()] = (*facts, status.st_ctime_ns) if times else facts
    return found


def without_store(found):
    return {path: facts for path, facts in found.items() if path.partition("/")[0] != ".patchbay"}


def writer_script(venv, wanted, body):
    """A command that runs `body` in a new process, with `install` and `request` at hand."""
    head = (
        "import os, signal, sys\n"
        "from patchbay._target.store import history\n"
        "from patchbay._target.system import signals\n"
        "from patchbay._target.transaction import phases\n"
        "from patchbay._target.core.errors import PatchbayError\n"
        "from patchbay._target.core.install import Install\n"
        "from patchbay._target.core.requests import Change, Request\n"
        f"install, request = {venv.install!r}, {wanted!r}\n"
    )
    return [sys.executable, "-c", head + body]


def crash(venv, files, swapped=True, records=None):
    """Leave a write as a kill does, after `prepare` or after `swap`."""
    body = "token = phases.prepare(install, request).token\n"
    body += "phases.swap(token)\n" * swapped + "os.kill(os.getpid(), signal.SIGKILL)"
    assert subprocess.run(writer_script(venv, request(venv, files, records), body)).returncode == -9
