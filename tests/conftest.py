import os
import signal

import psutil
import pytest

from patchbay._target.discovery.vllm_processes import ProcFiles
from patchbay._transports.link import PsutilTable
from tests.support.command import run_patchbay
from tests.support.venvs import Catalog, Venv
from tests.support.web import Web


def pytest_configure():
    """Under nohup or `&` these are ignored, and the children that tests signal would inherit that."""
    for number, handler in ((signal.SIGHUP, signal.SIG_DFL), (signal.SIGINT, signal.default_int_handler)):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, handler)


@pytest.fixture(autouse=True)
def isolated(request, tmp_path_factory, monkeypatch):
    """No test sees the operator's catalog or cache, nor any container engine, index or hub but its own."""
    home = tmp_path_factory.mktemp("xdg")
    if not request.node.get_closest_marker("real"):  # Real installers read their settings from it.
        monkeypatch.setenv("HOME", os.fspath(home))
    monkeypatch.setenv("PIP_INDEX_URL", (home / "no-index").as_uri())
    for kind in ("CONFIG", "DATA", "STATE", "CACHE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", os.fspath(home / kind.lower()))
    monkeypatch.setenv("PATCHBAY_CONTAINERS", "off")
    monkeypatch.setenv("HF_ENDPOINT", (home / "no-hub").as_uri())
    for name in ("PATCHBAY_VLLM_SOURCE", "GITHUB_API_URL"):
        monkeypatch.setenv(name, (home / "no-github").as_uri())
    monkeypatch.setenv("VLLM_CACHE_ROOT", os.fspath(home / "cache/vllm"))
    for name in (
        "NO_COLOR",
        "HF_TOKEN",
        "SUDO_USER",
        "HF_HOME",
        "HF_TOKEN_PATH",
        "UV_CACHE_DIR",
    ):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def cheap_writes(request, monkeypatch):
    """Outside the real suites, this process skips fsyncs and scans only processes newer than the test."""
    if request.node.get_closest_marker("real"):
        return
    monkeypatch.setattr(os, "fsync", os.fstat)  # which still fails for a closed descriptor
    older = set(psutil.pids())
    for table in (ProcFiles, PsutilTable):
        all_pids = table().pids
        monkeypatch.setattr(table, "pids", lambda _, all_pids=all_pids: list(set(all_pids()) - older))


@pytest.fixture
def venv(tmp_path):
    """A small installed vLLM; `venv.ship({...})` replaces its files."""
    return Venv(tmp_path / "venv")


@pytest.fixture
def catalog(tmp_path):
    return Catalog(tmp_path / "catalog")


@pytest.fixture
def patchbay(venv, catalog):
    """Runs the command, in this process, on `venv` with `catalog`."""
    return lambda *args: run_patchbay("--env", venv.root, "--patches", catalog.root, *args)


@pytest.fixture
def web():
    with Web() as server:
        yield server
