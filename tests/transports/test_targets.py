import subprocess

import pytest

from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._transports import containers, engine, targets
from patchbay._transports.route import Route


@pytest.mark.parametrize(
    "spec",
    [
        "local",
        "docker:vllm_node",
        "podman:sparkrun_1a.b-head",
        "docker:1000:1000@node",
        "ssh:spark-1.lan",
        "ssh:ops@corp@10.0.0.2",
        "ssh:fe80::1%eth0",
        "ssh:spark/docker:root@vllm_node",
        "ssh:spark/podman:node",
        "ssh:spark/image:vllm/vllm-openai:v0.35.0",
        "image:registry.example:5000/a/b@sha256:0a",
    ],
)
def test_naming_a_target_starts_nothing(spec, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    link = targets.connect(spec)
    assert (link.name, link.is_image) == (spec, "image:" in spec)
    link.close()


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("", "no known kind"),
        ("vllm_node", "no known kind"),
        ("k8s:pod", "no known kind"),
        ("../link:x", "no known kind"),
        ("docker:", "container's name"),
        ("docker:--help", "container's name"),
        ("docker:a b", "container's name"),
        ("docker:node\n", "container's name"),
        ("ssh:", "HOST"),
        ("ssh:-V", "HOST"),
        ("ssh:a@-V", "HOST"),
        ("ssh:$(true)", "HOST"),
        ("ssh:host:2222", "a port belongs"),
        ("ssh:host/", "no known kind"),
        ("ssh:host/docker:a;b", "container's name"),
        ("ssh:a/ssh:b", "ProxyJump"),
        ("image:--help", "an image is named"),
        ("ssh:" + "a" * 2000, "longer than"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_target_is_a_usage_error_with_its_cause(spec, cause):
    with pytest.raises(UsageError, match=cause):
        targets.connect(spec)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [("ssh:a", "ssh cannot be run"), ("docker:a", "docker is not installed"), ("image:a", "docker")],
)
def test_a_missing_client_is_named(spec, cause, tmp_path, monkeypatch):
    (tmp_path / "sh").symlink_to("/bin/sh")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PatchbayError, match=cause):
        targets.connect(spec).discover(None)


@pytest.mark.parametrize("text", ["soon", "0", "-1", "nan", "inf"])
def test_a_bad_timeout_is_a_usage_error(text, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PATCHBAY_TIMEOUT", text)
    with pytest.raises(UsageError, match="PATCHBAY_TIMEOUT"):
        targets.connect("ssh:a").discover(None)


@pytest.fixture
def engines(tmp_path, monkeypatch):
    """Stand-ins for both clients, and nothing else on PATH."""

    def install(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("PATCHBAY_CONTAINERS")

    return install


def test_an_engine_that_hangs_or_fails_lists_nothing(engines, monkeypatch):
    monkeypatch.setattr(containers, "LISTING_SECONDS", 0.2)
    engines(docker="exec /bin/sleep 600", podman="echo 0123456789ab node; exit 1")
    assert targets.listed_containers() == []


def test_listing_can_be_turned_off(engines, monkeypatch):
    engines(docker="echo 0123456789ab node")
    monkeypatch.setenv("PATCHBAY_CONTAINERS", "off")
    assert targets.listed_containers() == []


def test_a_stop_that_podman_ignored_between_two_starts_is_repeated(monkeypatch):
    podman, stops = engine.Engine("podman", "srv", Route()), []
    crashed = engine.Container("1", "exited", 1, 1, 9, 9, 0, "always", False, "", (), {"OCIRuntime": "runc"})
    states = [crashed, crashed._replace(status="running"), crashed._replace(now=12)]
    monkeypatch.setattr(podman, "inspect", lambda: states.pop(0))
    monkeypatch.setattr(podman, "run", lambda *words, seconds: stops.append(words))
    podman.stop()
    assert stops == [("stop", "srv")] * 2 and not states
