import shutil

import pytest

MANIFEST = (
    '[[edit]]\nkind = "runtime-hook"\nmodule = "vllm.a"\nfunction = "f"\ncode = "def f(m): m.hooked = 1"'
)


@pytest.mark.parametrize("with_history", [True, False])
def test_a_hook_of_the_first_release_reads_patched_fires_and_comes_off(
    first_release, patchbay, venv, catalog, with_history
):
    shipped = venv.contents()
    catalog.folder("hook", MANIFEST)
    first_release("--env", venv.root, "--patches", catalog.root, "apply", "hook").ok()
    if not with_history:
        shutil.rmtree(venv.site / ".patchbay")
    assert patchbay("status", "--json").patches["hook"]["state"] == "patched"
    assert "saw 1 hook fire" in patchbay("verify").ok().out
    patchbay("revert", "hook").ok()
    assert venv.contents() == shipped
