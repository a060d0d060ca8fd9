import pytest

from tests.support.first_release import FirstRelease


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return FirstRelease(tmp_path_factory.mktemp("first-release"))
