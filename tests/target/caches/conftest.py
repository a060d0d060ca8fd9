import pytest

from tests.support.cluster import changing_line
from tests.support.servers import VllmCache


@pytest.fixture
def cache(venv, catalog):
    catalog.diff("one", changing_line(10))
    catalog.diff("two", changing_line(30))
    return VllmCache()
