"""`packaging` is the judge."""

import pytest
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from patchbay._target.core.versions import admits, is_range, release_numbers

ENDINGS = ["", "rc1", "rc1.dev5", ".dev3", "a2", ".post1", ".post1.dev2", "rc1.post1", "+cu130", "rc1+g1.d2"]
VERSIONS = [release + ending for release in ("0.20", "0.20.0", "0.20.1", "0.21.0") for ending in ENDINGS]
VERSIONS += ["0.9.2", "0.20.10", "1.0", "1!0.20", "v0.20-1", "0.20.0-RC.1"]


def is_nightly_of(version, release):
    is_final = release == Version(release.base_version)
    return is_final and Version(version.base_version) == release and version < release


@pytest.mark.parametrize("operator", ["==", "!=", "<", "<=", ">", ">=", "~="])
def test_a_range_of_versions_is_read_as_pip_reads_it(operator):
    for bound in [*VERSIONS, "0.*", "0.20.*", "0.20.0.*"]:
        try:
            judge = SpecifierSet(operator + bound)
        except InvalidSpecifier:
            continue
        for version in VERSIONS:
            expected = judge.contains(Version(version), prereleases=True)
            if operator in ("<", ">=", "~=") and is_nightly_of(Version(version), Version(bound)):
                expected = True
            assert admits(operator + bound, version) == expected, (bound, version)


@pytest.mark.parametrize("operator", ["==", "!=", "<", "<=", ">", ">=", "~=", "===", "=", "", "^", ">= "])
def test_a_range_is_valid_where_pip_accepts_it(operator):
    for bound in [*VERSIONS, "1", "0.20.*", "0.20rc1.*", "*", "x", "0.20 0.30", "0.20,", "0.20, <1", "0..2"]:
        try:
            is_valid = SpecifierSet(operator + bound) is not None
        except InvalidSpecifier:
            is_valid = False
        assert is_range(operator + bound) == is_valid, bound


def test_release_numbers_are_those_that_pip_reads():
    assert [release_numbers(version) for version in VERSIONS] == [Version(one).release for one in VERSIONS]


@pytest.mark.parametrize(("version", "numbers"), [("0.22.1-ours", (0, 22, 1)), ("nightly", ()), (None, ())])
def test_release_numbers_need_no_valid_version(version, numbers):
    assert release_numbers(version) == numbers


def test_a_number_too_long_for_int_still_sorts_last():
    assert release_numbers("9" * 5000) > (1, 0)


def test_every_clause_must_hold():
    assert [admits(">= 0.9, < 0.30", version) for version in ("0.8", "0.20", "0.30")] == [False, True, False]


@pytest.mark.parametrize("version", ["0.1.dev123+gabc", "0.0.0", "nightly"])
def test_a_build_without_a_release_number_is_admitted(version):
    assert admits(">=0.20", version)
