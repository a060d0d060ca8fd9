import pytest

from patchbay._transports import targets
from tests.support.containers import ENGINES
from tests.support.deployments import RELEASE, Deployment
from tests.support.sshd import Sshd
from tests.support.venvs import Venv


@pytest.fixture(scope="session", params=ENGINES)
def running_engine(request):
    with ENGINES[request.param]() as engine:
        yield engine


@pytest.fixture
def engine(running_engine, monkeypatch):
    running_engine.use(monkeypatch)
    yield running_engine
    running_engine.remove_containers()


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """What `image` holds."""
    return Venv(tmp_path_factory.mktemp("small") / "venv")


@pytest.fixture(scope="session")
def image(running_engine, small):
    return running_engine.image(small)


@pytest.fixture(scope="session")
def serving_image(running_engine, tmp_path_factory):
    venv = Venv(tmp_path_factory.mktemp("serving") / "venv")
    venv.ship(RELEASE)
    return running_engine.image(venv)


@pytest.fixture
def deployment(engine, serving_image, tmp_path):
    return Deployment(engine, serving_image, tmp_path)


@pytest.fixture
def sshd(monkeypatch):
    with Sshd() as sshd:
        sshd.use(monkeypatch)
        yield sshd


@pytest.fixture
def connect():
    links = []

    def make(spec):
        links.append(targets.connect(spec))
        return links[-1]

    yield make
    for link in links:
        link.close()
