import pytest
from packaging.specifiers import SpecifierSet

from patchbay._target.mod.fitting import admits


@pytest.mark.parametrize(
    "versions",
    [">=0.20", ">0.20", "<=0.20.1", ">= 0.9, < 0.30", "==0.20", "==0.20.*", "!=0.20.*", "~=0.20.1", "~=0.20"],
)
def test_a_mod_reads_a_range_of_versions_as_pip_does(versions):
    for version in ("0.9.2", "0.20.0", "0.20.0+cu130", "0.20.1", "0.20.10", "0.21.0", "0.30.0", "1.0"):
        assert admits(versions, version) == (version in SpecifierSet(versions)), version


def test_a_source_build_without_a_release_number_is_admitted():
    assert admits(">=0.20", "0.1.dev123+gabc")
