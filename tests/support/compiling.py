"""A stand-in for vLLM with its cache's blind spot: what it compiles from vllm/a.py is keyed on no code."""

import contextlib
import os
import subprocess

from .venvs import numbered

ENVS = """\
import os
environment_variables = {
    "VLLM_CACHE_ROOT": lambda: os.path.expanduser(os.environ.get("VLLM_CACHE_ROOT", "~/.cache/vllm")),
}
def __getattr__(name):
    if name not in environment_variables:
        raise AttributeError(name)
    return environment_variables[name]()
"""
BACKENDS = """\
import importlib, os, pathlib
from vllm import envs
class VllmBackend:
    def __init__(self, compilation_config):
        self.compilation_config = compilation_config
    def __call__(self, pause):
        config = self.compilation_config
        config.cache_dir = config.cache_dir or os.path.join(envs.VLLM_CACHE_ROOT, "torch_compile_cache")
        graph = pathlib.Path(config.cache_dir, "rank_0_0/graph")
        pause("compiling")
        if graph.exists():
            return f"{graph.read_text()} warm"
        value = importlib.import_module(os.environ.get("PASS", "vllm.a")).line_10
        graph.parent.mkdir(parents=True, exist_ok=True)
        graph.write_text(str(value))
        if os.environ.get("KILLED"):
            os._exit(9)
        return f"{value} cold"
"""
MAIN = """\
import os, socket, sys, types
from vllm.compilation.backends import VllmBackend
def pause(stage):
    if os.environ.get("PAUSE") == stage:
        print(stage, flush=True)
        sys.stdin.read()
pause("importing")
answer = VllmBackend(types.SimpleNamespace(cache_dir=os.environ.get("CACHE_DIR", "")))(pause)
if os.environ.get("PAUSE") == "serving":
    with socket.create_server(("127.0.0.1", 0)):
        pause("serving")
        import vllm.b
print(answer, end="")
"""
FILES = {
    "vllm/a.py": numbered(40),
    "vllm/b.py": numbered(40, "other"),
    "vllm/envs.py": ENVS,
    "vllm/compilation/__init__.py": "",
    "vllm/compilation/backends.py": BACKENDS,
    "vllm/__main__.py": MAIN,
}
ARGUMENTS = ("-B", "-m", "vllm", "serve", "some/model")


def _launch(venv, variables):
    return subprocess.Popen(
        [venv.python, *ARGUMENTS],
        env={**os.environ, **{name: os.fspath(value) for name, value in variables.items()}},
        cwd=venv.root,
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def start(venv, **variables):
    """One whole start, as in "10 cold": the value that it serves, after anything that it logged."""
    with _launch(venv, variables) as server:
        return server.communicate("")[0]


@contextlib.contextmanager
def paused(venv, stage, **variables):
    """A start that waits while "importing", "compiling" or "serving". Yields a function that finishes it."""
    with _launch(venv, {"PAUSE": stage, **variables}) as server:
        assert server.stdout.readline() == f"{stage}\n"
        yield lambda: server.communicate("")[0]
