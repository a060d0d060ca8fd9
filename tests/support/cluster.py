"""Several nodes without an sshd: a stand-in `ssh` runs each host's command in a folder of its own."""

import os
import sys

from patchbay._target.system import subprocesses
from patchbay._transports.link import LocalLink
from patchbay._transports.targets import RemoteLink
from tests.support.command import run_patchbay
from tests.support.venvs import Venv, numbered, unified

SSH = """#!/bin/sh
while [ "$1" != -- ]; do shift; done
cd "$(dirname "$0")/$2" && [ ! -e down ] || { echo "ssh: No route to host" >&2; exit 255; }
[ ! -e mute ] || { : >called; exec sleep 600; }
exec sh -c "$3"
"""


def changing_line(number, path="vllm/a.py", before=None):
    """A diff that gives one line of the `venv` fixture's files another value."""
    before = before or numbered(40, "line" if path == "vllm/a.py" else "other")
    return unified(path, before, before.replace(f"_{number} = ", f"_{number} = 1000 + "), context=1)


class Cluster:
    def __init__(self, folder, catalog, monkeypatch, names="abc"):
        self.nodes = {name: Venv(folder / name / "venv") for name in names}
        self._folder, self._catalog, self._monkeypatch = folder, catalog, monkeypatch
        (folder / "ssh").write_text(SSH)
        (folder / "ssh").chmod(0o755)
        (folder / "python3").symlink_to(os.path.realpath(sys.executable))  # pyenv's shim is slow to start.
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def options(self, on=None):
        targets = [f"--on=ssh:{name}" for name in on or self.nodes]
        return ["--env=venv", f"--patches={self._catalog.root}", *targets]

    def patchbay(self, *args, on=None):
        return run_patchbay(*self.options(on), *args)

    def contents(self):
        return {name: venv.contents() for name, venv in self.nodes.items()}

    def set_reachable(self, name, reachable):
        marker = self._folder / name / "down"
        marker.unlink() if reachable else marker.touch()

    def kill(self, link, for_good):
        """SIGKILL for the writer behind `link`, which raises as the link drops."""
        if for_good:
            self.set_reachable(link.name.removeprefix("ssh:"), False)
        link.call(subprocesses.run, ["sh", "-c", "kill -KILL $PPID"], 60)

    def instead_of(self, name, function, fault):
        """The first call of `function` on that node becomes `fault(link, proceed)`."""
        intercept_once(self._monkeypatch, f"ssh:{name}", function, fault)


def intercept_once(monkeypatch, target, function, fault):
    kind = LocalLink if target == "local" else RemoteLink
    call, waiting = kind.call, [fault]

    def intercepted(link, called, *args, **kwargs):
        if link.name == target and called is function and waiting:
            return waiting.pop()(link, lambda: call(link, called, *args, **kwargs))
        return call(link, called, *args, **kwargs)

    monkeypatch.setattr(kind, "call", intercepted)
