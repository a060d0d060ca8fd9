import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.command import run_patchbay
from tests.support.releases import install_release

EXAMPLES = Path(__file__).parents[3] / "docs/examples"
GPU = "vllm/v1/worker/gpu"
RUNNER = """\
from __future__ import annotations

class Runner:
    def finish_requests(self, scheduler_output: SchedulerOutput) -> None:
        finished_req_ids = scheduler_output.finished_req_ids
        sampler_output, num_sampled, num_rejected = self.sample(
        )

    def sample(self):
        return 1, 2, 3
"""
EXERCISE = """
import sys, types
from draft_relay import proxy, step_counter

def late(tokens):
    raise TimeoutError

proxy.relay(late, [[1], [2]])
assert step_counter.totals == {"asked": 2, "late": 2} and "vllm" not in sys.modules

from vllm.v1.worker.gpu import model_runner, step_counter
from vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils import rejection_sample

model_runner.Runner().finish_requests(types.SimpleNamespace(finished_req_ids="abc"))
rejection_sample()
assert step_counter.totals == {"finished": 3, "sampled": 1, "rejection_sample": 1}
"""


@pytest.fixture
def engine(venv):
    sampler = "def rejection_sample():\n    return 0\n"
    venv.ship({f"{GPU}/model_runner.py": RUNNER, f"{GPU}/spec_decode/rejection_sampler_utils.py": sampler})
    return venv


def overlay(env, catalog, output, *more):
    return run_patchbay(
        "--env", env.root, "--patches", catalog, "overlay", "step-counter", "-o", output, *more
    )


def test_the_example_builds_and_its_hooks_run(engine, tmp_path):
    overlay(engine, EXAMPLES, tmp_path / "overlay", "--full").ok()
    subprocess.run([engine.python, "-c", EXERCISE], env={"PYTHONPATH": tmp_path / "overlay"}, check=True)


def test_torch_in_what_the_proxy_imports_stops_the_build(engine, tmp_path):
    catalog = shutil.copytree(EXAMPLES, tmp_path / "examples")
    counter = catalog / "step-counter/step_counter.py"
    counter.write_text(f"import torch\n{counter.read_text()}")
    ran = overlay(engine, catalog, tmp_path / "overlay")
    assert ran.status == 1
    assert "draft_relay/step_counter.py:1" in ran.err
    assert not (tmp_path / "overlay").exists()


@pytest.mark.real
def test_the_example_fits_the_release_that_it_names(tmp_path):
    overlay(install_release("0.35.0", tmp_path / "venv"), EXAMPLES, tmp_path / "overlay").ok()
    assert 'step_counter.count("sampled")' in (tmp_path / "overlay" / GPU / "model_runner.py").read_text()
    run_patchbay("overlay", "--check", tmp_path / "overlay").ok()
