import pytest

from tests.support.released import FIRST, SECOND, Released


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return Released(FIRST, tmp_path_factory.mktemp("first-release"))


@pytest.fixture(scope="session")
def second_release(tmp_path_factory):
    return Released(SECOND, tmp_path_factory.mktemp("second-release"))


@pytest.fixture(params=["first_release", "second_release"])
def release(request):
    return request.getfixturevalue(request.param)
