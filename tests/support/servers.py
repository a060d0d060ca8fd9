"""Real processes that look, from outside, as vLLM's do."""

import contextlib
import os
import shutil
import signal
import subprocess
import time

import setproctitle

WAIT = "import os, sys\nprint(os.getpid(), flush=True)\nsys.stdin.read()\n"
RETITLE = "import setproctitle\nsetproctitle.setproctitle('VLLM::EngineCore')\n"
LOAD_LIBRARY = (
    "import mmap, vllm\n"
    "file = open(vllm.__path__[0] + '/_C.abi3.so', 'rb')\n"
    "library = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)\n"
)


@contextlib.contextmanager
def started(*command, **options):
    """Yields the pid that the command prints; it must then wait for the end of its input."""
    time.sleep(0.03)  # A start time is rounded down to a tick, so files just written would look newer.
    with subprocess.Popen(
        [os.fspath(word) for word in command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        **options,
    ) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def console_script(venv, body=WAIT, name="vllm"):
    script = venv.root / "bin" / name
    script.write_text(f"#!{venv.python} -B\n{body}")
    script.chmod(0o755)
    return script


def serving(venv):
    """`vllm serve` from this environment."""
    return started(console_script(venv), "serve", "some/model")


@contextlib.contextmanager
def idle_ray_worker(venv):
    """Yields its pid. Its parent is a raylet by name, and reaps it."""
    script = "(exec -a ray::IDLE cat) <&0 & sleep 0.1; echo $!; wait"
    with started(venv.site / "ray/raylet", "-c", script, executable="bash") as pid:
        yield pid


def add_setproctitle(venv):
    shutil.copytree(os.path.dirname(setproctitle.__file__), venv.site / "setproctitle")
