import pytest

from patchbay._ops.user_folders import user_catalog
from tests.support.app import opened
from tests.support.app_samples import A, B
from tests.support.index import Index, wheel_bytes
from tests.support.venvs import Catalog, unified


@pytest.fixture
def own_catalog(tmp_path):
    folder = tmp_path / user_catalog()
    folder.parent.mkdir(parents=True, exist_ok=True)
    Catalog(folder).diff("mine", unified("vllm/a.py", A, "first = 1\n" + A))


async def test_the_sample_is_labelled_and_both_built_ins_toggle():
    async with opened(demo="") as operator:
        assert "SAMPLE" in operator.lines[0] and "▲ drifted" in operator.screen
        screen = await operator.press("g", "space", "j", "j", "space", "w", "enter")
        assert "● patched  draft-page" in screen and "● patched  hybrid-loader" in screen
        assert "○ pristine hybrid-loader" in await operator.press("z")


async def test_the_demo_on_a_release_opens_a_copy_of_it(index, two_patches):
    index.publish("0.36.0", {"vllm/a.py": A, "vllm/b.py": B})
    async with opened(demo="0.36.0", patches=[two_patches.root]) as operator:
        assert "DEMO" in operator.lines[0] and "vLLM 0.36.0" in operator.lines[0]
        assert "● patched      alpha" in await operator.press("space", "w", "enter")


async def test_the_demo_says_that_its_release_is_yanked(index):
    index.offer("vllm-0.36.0-py3-none-any.whl", wheel_bytes("0.36.0", {"vllm/a.py": A}), "data-yanked")
    async with opened(demo="0.36.0") as operator:
        assert "vLLM 0.36.0 is yanked" in operator.screen


async def test_the_sample_goes_without_the_operators_own_catalog(own_catalog):
    async with opened(demo="") as operator:
        assert "mine" not in operator.app.home.ids and operator.screen.count("▲ drifted") == 1


async def test_the_demo_on_a_release_has_the_operators_catalog_and_one_drifted_patch(
    own_catalog, monkeypatch
):
    with Index(monkeypatch) as index:
        index.publish("0.36.0", {"vllm/a.py": A, "vllm/version.py": "# SPDX\n" + B})
        async with opened(demo="0.36.0") as operator:
            assert "○ pristine     mine" in operator.screen and "▲ drifted      sample-d" in operator.screen
