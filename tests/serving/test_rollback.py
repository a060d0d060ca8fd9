"""A real server: a patch that crashes it takes itself back, and the same answer returns."""

import pytest

from tests.support.command import run_patchbay
from tests.support.programs import require
from tests.support.serving import serve, serving_vllm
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


def test_a_crash_is_traced_to_its_patch_which_takes_itself_back_to_a_warm_start(tmp_path, catalog):
    require("g++")
    vllm, home = serving_vllm(tmp_path / "venv"), tmp_path / "home"
    home.mkdir()
    options = ("--env", vllm.root, "--patches", catalog.root)
    rope = vllm.read(ROPE)
    typo = rope.replace(TOP_OF_GET_ROPE, f"{TOP_OF_GET_ROPE}    head_size = locals()['head_sise']\n", 1)
    catalog.diff("patch-4", unified(ROPE, rope, typo))
    ten = [f"patch-{number}" for number in range(10)]
    for name, path in zip(ten[:4] + ten[5:], BYSTANDERS, strict=True):
        catalog.diff(name, unified(path, vllm.read(path), f"{vllm.read(path)}\nTUNED = True\n"))

    # Patchbay is never told where the cache is: the server has a home of its own.
    with serve(vllm, home, tmp_path / "server.log") as server:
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
