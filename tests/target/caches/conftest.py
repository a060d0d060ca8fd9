import os
from pathlib import Path

import pytest

from tests.support import compiling
from tests.support.cluster import changing_line


@pytest.fixture
def cache(venv, catalog):
    """The cache root of a vLLM that compiles. The patch `one` makes it serve 1010 in place of 10."""
    venv.ship(compiling.FILES)
    catalog.diff("one", changing_line(10))
    catalog.diff("two", changing_line(30))
    return Path(os.environ["VLLM_CACHE_ROOT"])
