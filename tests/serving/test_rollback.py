"""A real server, from a bad patch to a healthy restart. `pytest -s` prints how long each start took."""

import contextlib
import time

import pytest

from tests.support.command import run_patchbay
from tests.support.programs import require
from tests.support.serving import serve, serving_vllm
from tests.support.tmux import Tmux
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


def test_a_rollback_reaches_the_server_and_a_crash_is_traced_to_its_patch(tmp_path, catalog):
    require("g++", "tmux")
    vllm, home = serving_vllm(tmp_path / "venv"), tmp_path / "home"
    home.mkdir()
    options = ("--env", vllm.root, "--patches", catalog.root)
    rope = vllm.read(ROPE)
    for name, line in (
        ("bad-rope", "is_neox_style = not is_neox_style"),
        ("patch-4", "head_size = head_sise"),
    ):
        catalog.diff(
            name, unified(ROPE, rope, rope.replace(TOP_OF_GET_ROPE, f"{TOP_OF_GET_ROPE}    {line}\n", 1))
        )
    ten = [f"patch-{number}" for number in range(10)]
    for name, path in zip(ten[:4] + ten[5:], BYSTANDERS, strict=True):
        catalog.diff(name, unified(path, vllm.read(path), f"{vllm.read(path)}\nTUNED = True\n"))

    # Patchbay is never told where the cache is: the server has a home of its own.
    @contextlib.contextmanager
    def started(name):
        began = time.monotonic()
        with serve(vllm, home, tmp_path / f"{name}.log") as server:
            assert server.comes_up(), server.log.read_text()[-4000:]
            print(f"\n{name} start: {time.monotonic() - began:.0f} s, {server.cpu_seconds():.0f} s of CPU")
            yield server

    with started("cold") as server:
        healthy = server.complete(PROMPT)
        assert "Paris" in healthy
        said = run_patchbay(*options, "apply", "bad-rope").ok().out
        assert "Set aside 2 entries" in said and f"kill {server.process.pid}\n" in said
        assert server.complete(PROMPT) == healthy

    with started("patched") as server, Tmux() as terminal:
        assert server.complete(PROMPT) != healthy
        assert "stale" not in run_patchbay(*options, "status").ok().out
        terminal.start(*options)
        terminal.sees("bad-rope")
        terminal.send("z")
        terminal.sees("Brought back")
        terminal.send("q")
        assert terminal.ended() == 0 and vllm.read(ROPE) == rope

    with started("warm") as server:
        assert server.complete(PROMPT) == healthy
        log = server.log.read_text()
        assert FROM_CACHE in log and "saved AOT compiled function" not in log

    run_patchbay(*options, "apply", *ten).ok()
    with serve(vllm, home, tmp_path / "crash.log") as server:
        assert not server.comes_up()
    blamed = run_patchbay(*options, "blame", server.log, "--json").ok().json["blame"][0]
    assert (blamed["id"], blamed["path"]) == ("patch-4", ROPE)
    assert "head_sise" in vllm.read(ROPE).splitlines()[blamed["line"] - 1]
