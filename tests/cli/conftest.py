import pytest

from tests.support.one_patch import ONE


@pytest.fixture
def one(catalog):
    catalog.diff("one", ONE)
