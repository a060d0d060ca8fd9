"""Watching a command's system calls, and making one of them fail, from outside with strace."""

import ctypes
import os
import re
import signal
import subprocess
import traceback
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
CRASHED = 99  # the status of a fork whose function raised
_PR_SET_PTRACER, _ANY = 0x59616D61, ctypes.c_ulong(-1)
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


def _strace(log, inject):
    (strace,) = require("strace")
    injection = ["-e", f"inject={inject}"] if inject else []
    return [strace, "-f", "-y", "-o", log, "-e", f"trace={CHANGING}", *injection]


def traced(command, folder, log, inject=None):
    """The finished process, and its calls that change something under `folder`."""
    # With no bytecode written and hashes fixed, every run makes the same calls.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONHASHSEED": "0"}
    command = [*_strace(log, inject), "-qq", *command]
    ran = subprocess.run(command, capture_output=True, text=True, env=variables, preexec_fn=_hear_signals)
    return ran, _calls(log, folder)


def traced_fork(function, folder, log, inject=None):
    """As `traced`, for a function that returns an exit status. A fork has no imports to pay for."""
    command = _strace(log, inject)
    reading, writing = os.pipe()
    pid = os.fork()
    if pid == 0:
        status = CRASHED
        try:
            os.close(writing)
            ctypes.CDLL(None).prctl(_PR_SET_PTRACER, _ANY)  # Under Yama, only a parent may trace otherwise.
            os.kill(os.getpid(), signal.SIGSTOP)
            os.read(reading, 1)
            status = function()
        except KeyboardInterrupt:
            status = 128 + signal.SIGINT
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    os.close(reading)
    os.waitpid(pid, os.WUNTRACED)
    os.kill(pid, signal.SIGCONT)
    with subprocess.Popen([*command, "-p", str(pid)], stderr=subprocess.PIPE, text=True) as strace:
        said = strace.stderr.readline()
        os.close(writing)
        _, status = os.waitpid(pid, 0)
    assert "attached" in said, said
    return os.waitstatus_to_exitcode(status), _calls(log, folder)


def _calls(log, folder):
    counts, calls = Counter(), []
    for match in filter(None, map(_LINE.match, log.read_text().splitlines())):
        thread, name, text = match.groups()
        counts[thread, name] += 1
        call = Call(name, counts[thread, name], text)
        only_reads = name.startswith("open") and not re.search("O_WRONLY|O_RDWR|O_CREAT", text)
        if not only_reads and any(f"{path}/".startswith(f"{folder}/") for path in call.paths):
            calls.append(call)
    return calls
