"""One real vLLM: a patch that crashes its server takes itself back, and then a compiler pass is patched.

The pass needs no server, so it is tried on a one-line model.
"""

import os
import subprocess

import pytest

from tests.support.command import run_patchbay
from tests.support.programs import require
from tests.support.serving import SETTINGS, serve, serving_vllm
from tests.support.venvs import unified

pytestmark = [pytest.mark.real, pytest.mark.serving]

PROMPT = "The capital of France is"
ROPE = "vllm/model_executor/layers/rotary_embedding/__init__.py"
TOP_OF_GET_ROPE = ") -> RotaryEmbedding:\n"
FROM_CACHE = "Directly load AOT compilation"
# Every one of these is in the crash's traceback too.
BYSTANDERS = (
    "vllm/entrypoints/cli/serve.py",
    "vllm/model_executor/model_loader/base_loader.py",
    "vllm/model_executor/model_loader/utils.py",
    "vllm/model_executor/models/llama.py",
    "vllm/v1/engine/core.py",
    "vllm/v1/engine/core_client.py",
    "vllm/v1/executor/multiproc_executor.py",
    "vllm/v1/worker/gpu_worker.py",
    ROPE,
)

PASSES = "vllm/compilation/passes/pass_manager.py"
TOP_OF_CALL = "    def __call__(self, graph: fx.Graph) -> None:\n"
ADD_100_FOR_3 = """\
        for node in graph.nodes:
            if node.target is torch.ops.aten.add.Tensor and node.args[1] == 3:
                node.args = (node.args[0], 100)
"""
MODEL = """\
import sys, torch
from vllm.compilation.counter import compilation_counter
from vllm.compilation.decorators import support_torch_compile
from vllm.config import CompilationConfig, CompilationMode, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context

@support_torch_compile
class Model(torch.nn.Module):
    def forward(self, x: torch.Tensor):
        return x + 3

config = VllmConfig(compilation_config=CompilationConfig(cache_dir=sys.argv[1]))
config.compilation_config.mode = CompilationMode.VLLM_COMPILE  # which the CPU platform turns off
config.compilation_config.compile_sizes = []
with set_current_vllm_config(config), set_forward_context(None, config), torch.inference_mode():
    answer = int(Model(vllm_config=config)(torch.full((4,), 10.0))[0])
print(answer, "cold" if compilation_counter.num_backend_compilations else "warm")
"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """A vLLM, and the /tmp of its machine, where torch keeps precompiled headers and a cache of its own."""
    require("g++")
    return serving_vllm(tmp_path_factory.mktemp("vllm") / "venv"), tmp_path_factory.mktemp("tmp")


def test_a_crash_is_traced_to_its_patch_which_takes_itself_back_to_a_warm_start(machine, tmp_path, catalog):
    (vllm, temporary), home = machine, tmp_path / "home"
    home.mkdir()
    options = ("--env", vllm.root, "--patches", catalog.root)
    rope = vllm.read(ROPE)
    typo = rope.replace(TOP_OF_GET_ROPE, f"{TOP_OF_GET_ROPE}    head_size = locals()['head_sise']\n", 1)
    catalog.diff("patch-4", unified(ROPE, rope, typo))
    ten = [f"patch-{number}" for number in range(10)]
    for name, path in zip(ten[:4] + ten[5:], BYSTANDERS, strict=True):
        catalog.diff(name, unified(path, vllm.read(path), f"{vllm.read(path)}\nTUNED = True\n"))

    # Patchbay is never told where the cache is: the server has a home of its own.
    with serve(vllm, home, tmp_path / "server.log", temporary) as server:
        assert server.comes_up(), server.log.read_text()[-4000:]
        healthy = server.complete(PROMPT)
        assert "Paris" in healthy
        ran = run_patchbay(*options, "apply", *ten, "--restart", "--json")
        assert "restart" in ran.json, ran.err
        restart = ran.json["restart"]
        assert (ran.status, restart["outcome"]) == (1, "taken-back")
        assert [start["failed"] for start in restart["starts"]] == ["start", None]
        assert (
            restart["answer_before"] == restart["starts"][1]["answer"] == server.complete(PROMPT) == healthy
        )

    blamed = restart["blame"][0]
    assert (blamed["id"], blamed["path"]) == ("patch-4", ROPE) and "head_sise" in restart["error"]
    assert "head_sise" in typo.splitlines()[blamed["line"] - 1]
    assert list(home.glob(".cache/vllm/patchbay-*/modelinfos/*.json"))
    assert vllm.read(ROPE) == rope and not list(vllm.site.glob("*patchbay_cache*"))
    last_start = server.log.read_text().rpartition("head_sise")[2]
    assert FROM_CACHE in last_start and "saved AOT compiled function" not in last_start


@pytest.fixture
def patchbay(machine, catalog):
    vllm, _ = machine
    source = vllm.read(PASSES)
    patched = source.replace(TOP_OF_CALL, f"{TOP_OF_CALL}        import torch\n{ADD_100_FOR_3}", 1)
    catalog.diff("pass", unified(PASSES, source, patched))
    return lambda *args: run_patchbay("--env", vllm.root, "--patches", catalog.root, *args).ok()


def answer(machine, home, cache_dir="", **variables):
    vllm, temporary = machine
    (home / "model.py").write_text(MODEL)
    own = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(temporary), **SETTINGS, **variables}
    command = [vllm.python, "model.py", cache_dir]
    ran = subprocess.run(command, env=own, cwd=home, capture_output=True, text=True, timeout=900)
    assert ran.returncode == 0 and "patchbay: " not in ran.stderr, ran.stderr[-4000:]
    return ran.stdout.splitlines()[-1]


def test_a_patched_pass_takes_effect_and_the_undo_is_warm(machine, patchbay, tmp_path):
    assert answer(machine, tmp_path) == "13 cold"
    patchbay("apply", "pass")
    assert answer(machine, tmp_path) == "110 cold"
    patchbay("undo")
    assert answer(machine, tmp_path) == "13 warm"


def test_a_patched_pass_outlives_its_undo_in_neither_a_cache_dir_nor_torchs_cache(
    machine, patchbay, tmp_path
):
    # Without AOT, vLLM loads from `cache_dir`, and leaves torch's cache in /tmp.
    options = {"cache_dir": str(tmp_path / "mine"), "VLLM_USE_AOT_COMPILE": "0"}
    patchbay("apply", "pass")
    assert answer(machine, tmp_path, **options) == "110 cold"
    patchbay("undo")
    assert answer(machine, tmp_path, **options) == "13 cold"
