import pytest

from tests.support.app import opened
from tests.support.venvs import numbered, unified

A, B = numbered(40), numbered(40, "other")


@pytest.fixture(autouse=True)
def plain_terminal(monkeypatch):
    monkeypatch.setenv("PATCHBAY_THEME", "dark")
    monkeypatch.setenv("COLORTERM", "truecolor")


@pytest.fixture
def two_patches(catalog):
    """`alpha` and `beta`, which sort before the built-in patches."""
    catalog.diff("alpha", unified("vllm/a.py", A, A.replace("line_5 = 5", "line_5 = 'five'")))
    catalog.diff("beta", unified("vllm/b.py", B, B.replace("other_30 = 30", "other_30 = 'thirty'")))
    return catalog


@pytest.fixture
def app(venv, two_patches):
    """`async with app() as operator` opens `venv` with the two patches."""
    return lambda **options: opened(venv.root, patches=[two_patches.root], **options)
