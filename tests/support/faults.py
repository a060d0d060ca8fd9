"""Watching a command's system calls, and making one of them fail, from outside with strace."""

import os
import re
import signal
import subprocess
from collections import Counter
from typing import NamedTuple

from .programs import require

# A leading ? allows for calls that an architecture lacks.
CHANGING = (
    "?open,openat,?creat,write,writev,pwrite64,sendfile,copy_file_range,fallocate,truncate,ftruncate,"
    "fsync,fdatasync,?rename,?renameat,renameat2,?link,linkat,?symlink,symlinkat,?unlink,unlinkat,"
    "?mkdir,mkdirat,?rmdir,?chmod,fchmod,fchmodat,?chown,?lchown,fchown,fchownat,utimensat,"
    "setxattr,lsetxattr,fsetxattr"
)
_LINE = re.compile(r"(\d+) +(\w+)\((.*)")


class Call(NamedTuple):
    name: str
    ordinal: int  # among its thread's calls of that name, which is how strace counts
    text: str

    @property
    def paths(self):
        if self.name in ("write", "writev", "pwrite64"):
            return re.findall(r"<(/[^>]*)>", self.text)[:1]
        return re.findall(r'"(/[^"]*)"', self.text) or re.findall(r"<(/[^>]*)>", self.text)

    @property
    def kind(self):
        return re.sub(r"at2?$", "", self.name)

    def __str__(self):
        return f"{self.name} #{self.ordinal} {' '.join(map(os.path.basename, self.paths))}"


def _hear_signals():
    """A test run in the background, or under nohup, inherits them ignored."""
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)


def traced(command, folder, log, inject=None):
    """The finished process, and its calls that change something under `folder`."""
    (strace,) = require("strace")
    options = ["-f", "-qq", "-y", "-o", log, "-e", f"trace={CHANGING}"]
    options += ["-e", f"inject={inject}"] if inject else []
    # With no bytecode written and hashes fixed, every run makes the same calls.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONHASHSEED": "0"}
    ran = subprocess.run(
        [strace, *options, *command], capture_output=True, text=True, env=variables, preexec_fn=_hear_signals
    )
    counts, calls = Counter(), []
    for match in filter(None, map(_LINE.match, log.read_text().splitlines())):
        thread, name, text = match.groups()
        counts[thread, name] += 1
        call = Call(name, counts[thread, name], text)
        only_reads = name.startswith("open") and not re.search("O_WRONLY|O_RDWR|O_CREAT", text)
        if not only_reads and any(f"{path}/".startswith(f"{folder}/") for path in call.paths):
            calls.append(call)
    return ran, calls
