import pytest

from tests.support.cluster import changing_line
from tests.support.venvs import unified

SOURCE = "flashinfer/data/include/flashinfer/norm.cuh"


@pytest.mark.parametrize("prebuilt", [True, False])
def test_a_flashinfer_source_beneath_prebuilt_modules_is_said_to_have_no_effect(
    patchbay, venv, catalog, prebuilt
):
    venv.ship({SOURCE: "int a;\n"}, "0.7.8", "flashinfer")
    if prebuilt:
        venv.ship({"flashinfer_jit_cache/jit_cache/norm/norm.so": ""}, "0.7.8", "flashinfer_jit_cache")
    catalog.diff("norm", unified(SOURCE, "int a;\n", "int b;\n"))
    for command in (("apply", "norm", "--dry-run"), ("apply", "norm"), ("status",)):
        said = patchbay(*command).ok().out
        assert ("cannot take effect" in said and "uninstall flashinfer_jit_cache" in said) == prebuilt
    assert "cannot take effect" not in patchbay("undo").ok().out


@pytest.mark.parametrize("winner", ["a.cpython-312-aarch64-linux-gnu.so", "a/__init__.py"])
def test_a_source_that_python_passes_over_is_said_to_have_no_effect(patchbay, venv, catalog, winner):
    venv.write(f"vllm/{winner}", "")
    catalog.diff("one", changing_line(10))
    assert "vllm/a.py cannot take effect" in patchbay("apply", "one").ok().out
