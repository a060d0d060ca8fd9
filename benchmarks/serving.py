"""From `undo --restart` to the answer, beside a bare warm start, on the CPU build of vLLM."""

import time

from tests.support.serving import serve, serving_vllm
from tests.support.venvs import Catalog, unified

from .timing import PATCHBAY, Row, commands

PROMPT = "The capital of France is"
FILE = "vllm/model_executor/models/llama.py"


def undo_and_restart(release, scratch, options):
    vllm, home = serving_vllm(scratch / "serving"), scratch / "home"
    home.mkdir()
    with serve(vllm, home, scratch / "cold.log") as server:
        assert server.comes_up() and server.complete(PROMPT)
    yield from_a_warm_cache(vllm, home)


def from_a_warm_cache(vllm, home):
    catalog = Catalog(home / "catalog")
    catalog.diff("tuned", unified(FILE, vllm.read(FILE), f"{vllm.read(FILE)}\nTUNED = True\n"))
    patchbay = [PATCHBAY, "--env", vllm.root, "--patches", catalog.root]
    began = time.perf_counter()
    with serve(vllm, home, home / "warm.log") as server:
        assert server.comes_up() and server.complete(PROMPT)
        bare = time.perf_counter() - began
        commands([*patchbay, "apply", "tuned"])()
        ours = commands([*patchbay, "undo", "--restart"])() / 1000
    return Row("`undo --restart`, until the answer", "a bare warm start", ours, bare, 1.1, "s")
