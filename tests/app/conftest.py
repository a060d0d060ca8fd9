import pytest

from patchbay._app import background
from tests.support.app import opened
from tests.support.app_samples import A, B
from tests.support.index import Index
from tests.support.venvs import numbered, unified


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


@pytest.fixture
def unwatched(monkeypatch):
    monkeypatch.setattr(background, "FIRST_LOOK_SECONDS", 3600)


@pytest.fixture
def index(monkeypatch):
    with Index(monkeypatch) as index:
        yield index


@pytest.fixture
def long_patch(venv, catalog, two_patches):
    before = numbered(400)
    venv.ship({"vllm/a.py": before, "vllm/b.py": B})
    after = "".join(
        f"{line}  # new\n" if line.endswith("00") else f"{line}\n" for line in before.splitlines()
    )
    catalog.diff("alpha", unified("vllm/a.py", before, after) + unified("vllm/b.py", B, "last = 1\n"))
