import shutil

import pytest

from patchbay._ops.demo.sample_sources import SHIPPED

pytestmark = pytest.mark.slow

MANIFEST = (
    '[[edit]]\nkind = "runtime-hook"\nmodule = "vllm.a"\nfunction = "f"\ncode = "def f(m): m.hooked = 1"'
)


@pytest.mark.parametrize("with_history", [True, False])
def test_a_hook_of_an_earlier_release_reads_patched_fires_and_comes_off(
    release, patchbay, venv, catalog, with_history
):
    shipped = venv.contents()
    catalog.folder("hook", MANIFEST)
    release("--env", venv.root, "--patches", catalog.root, "apply", "hook").ok()
    if not with_history:
        shutil.rmtree(venv.site / ".patchbay")
    assert patchbay("status", "--json").patches["hook"]["state"] == "patched"
    assert "saw 1 hook fire" in patchbay("verify").ok().out
    patchbay("revert", "hook").ok()
    assert venv.contents() == shipped


@pytest.mark.parametrize("with_history", [True, False])
@pytest.mark.parametrize("command", ["apply", "revert"])
def test_the_earlier_kv_scale_remap_is_replaced_or_comes_off(release, patchbay, venv, with_history, command):
    venv.ship(SHIPPED)
    shipped = venv.contents()
    release("--env", venv.root, "apply", "kv-scale-remap").ok()
    earlier = set(venv.site.glob("_patchbay_hook_*.pth"))
    if not with_history:
        shutil.rmtree(venv.site / ".patchbay")
    assert patchbay("status", "--json").patches["kv-scale-remap"]["outdated"]
    patchbay(command, "kv-scale-remap").ok()
    assert earlier and not any(path.exists() for path in earlier)
    if command == "apply":
        patchbay("verify", "--strict").ok()
        patchbay("revert", "kv-scale-remap").ok()
    assert venv.contents() == shipped
