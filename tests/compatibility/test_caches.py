"""An environment that a release patched has no cache hook, and its plain cache may hold any code."""

import os
import time
from pathlib import Path

import pytest

from tests.support import compiling
from tests.support.cluster import changing_line
from tests.support.compiling import start

pytestmark = pytest.mark.slow


@pytest.fixture
def released(second_release, venv, catalog):
    venv.ship(compiling.FILES)
    catalog.diff("one", changing_line(10))
    catalog.diff("two", changing_line(30))
    return lambda *args: second_release("--env", venv.root, "--patches", catalog.root, *args).ok()


def test_patched_code_in_the_plain_cache_does_not_outlive_an_undo(released, patchbay, venv):
    released("apply", "one")
    assert start(venv) == "1010 cold"
    assert patchbay("status", "--json").json["environments"][0]["cache"]["may_be_stale"]
    patchbay("undo").ok()
    assert start(venv) == "10 cold"
    patchbay("redo").ok()
    assert start(venv).startswith("1010 ")


def test_gates_fail_while_the_cache_is_older_than_the_releases_patches(released, patchbay, venv, tmp_path):
    assert start(venv) == "10 cold"
    time.sleep(0.02)  # File times go in ticks.
    released("apply", "one")
    assert start(venv) == "10 warm"
    (tmp_path / "profile.toml").write_text('patches = ["one"]')
    gates = (["status", "--check"], ["sync", tmp_path / "profile.toml", "--check"])
    assert [patchbay(*gate).status for gate in gates] == [1, 1]
    patchbay("caches", "--set-aside").ok()
    assert [patchbay(*gate).status for gate in gates] == [0, 0] and start(venv) == "1010 cold"


@pytest.mark.parametrize(
    ("before", "after", "right"), [("undo", "apply one", "1010"), ("apply one", "undo", "10")]
)
def test_a_cache_that_the_release_left_stale_is_never_used_again(
    released, patchbay, venv, before, after, right
):
    released("apply", "one")
    released("undo")
    if before != "undo":
        released(*before.split())
    start(venv)
    shelved = Path(
        os.environ["VLLM_CACHE_ROOT"], "torch_compile_cache/ab/rank_0_0/part/vllm_compile_cache.py"
    )
    shelved.parent.mkdir(parents=True)
    shelved.write_text("{}")
    released(*after.split())
    assert not shelved.exists() and not start(venv).startswith(f"{right} ")
    for command in (["apply", "two"], ["undo"]):
        patchbay(*command).ok()
        assert start(venv) == f"{right} cold"
