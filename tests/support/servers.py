"""Real processes that look, from outside, as vLLM's do."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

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


def add_setproctitle(venv):
    shutil.copytree(os.path.dirname(setproctitle.__file__), venv.site / "setproctitle")


COMPILED = "torch_compile_cache/torch_aot_compile/af34/rank_0_0/model"
KERNEL = "torch_compile_cache/torch_aot_compile/af34/inductor_cache/fxgraph/dk/graph"


class VllmCache:
    """A cache that a test fills as a server would. By default, the one that the test's variables name."""

    def __init__(self, root=None):
        self.root = Path(root or os.environ["VLLM_CACHE_ROOT"])

    def build(self, content, *paths):
        time.sleep(0.02)  # Longer than a tick of the clocks of files and of processes.
        for path in paths or [COMPILED]:
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_text(content)
        time.sleep(0.02)

    @property
    def compiled(self):
        """What the next start would load."""
        return self.contents().get(COMPILED)

    def contents(self, shelf=False):
        files = (path for path in self.root.rglob("*") if path.is_file())
        found = {path.relative_to(self.root).as_posix(): path.read_text() for path in files}
        return {path: text for path, text in found.items() if shelf or not path.startswith(".patchbay/")}
