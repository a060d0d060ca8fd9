from functools import partial

import pytest

from tests.support.adding import Adding
from tests.support.venvs import as_bytes


@pytest.fixture
def adding(venv, catalog):
    return partial(Adding, venv, catalog)


@pytest.fixture
def repository(tmp_path):
    def make(files):
        for name, content in files.items():
            (tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "repo" / name).write_bytes(as_bytes(content))
        return tmp_path / "repo"

    return make
