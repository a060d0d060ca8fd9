import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from patchbay._target.core import install
from patchbay._target.core.requests import Change, Request
from patchbay._target.store import history
from patchbay._target.transaction import phases
from patchbay._transports.route import LinkError
from tests.support.programs import require, wait_until
from tests.support.sshd import Relay, free_port
from tests.support.venvs import Venv

pytestmark = pytest.mark.real


def ping(link):
    assert link.call(install.digest, b"ping") == install.digest(b"ping")


def test_many_threads_share_one_login(sshd, connect):
    sshd.add_host("spark")
    link = connect("ssh:spark")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ping, [link] * 32))
    assert sshd.logins() == 1


def test_a_banner_and_a_noisy_login_reach_neither_the_link_nor_the_terminal(sshd, connect, capfd):
    sshd.banner.write_text("Authorised use only\n")
    sshd.add_host("spark", before="printf 'Hello \\033[2J'; echo 'stty: not a terminal' >&2")
    ping(connect("ssh:spark"))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "options",
    [
        {"RequestTTY": "force"},
        {"RemoteCommand": "tmux attach"},
        {"StdinNull": "yes"},
        {"SessionType": "none"},
        {"SessionType": "subsystem"},
        {"ForkAfterAuthentication": "yes"},
        {"PermitLocalCommand": "yes", "LocalCommand": "read answer"},
        {"IgnoreUnknown": "UseKeychain", "UseKeychain": "yes"},
    ],
    ids=lambda options: "-".join(next(iter(options.items()))),
)
def test_a_config_made_for_other_work_is_overridden(sshd, connect, options):
    sshd.add_host("spark", **options)
    ping(connect("ssh:spark"))


def test_a_forwarded_port_that_is_taken_does_not_stop_the_login(sshd, connect):
    sshd.add_host(
        "spark", ExitOnForwardFailure="yes", LocalForward=f"127.0.0.1:{sshd.port} 127.0.0.1:{sshd.port}"
    )
    ping(connect("ssh:spark"))


def test_an_ssh_that_lacks_the_newer_options_still_connects(sshd, connect, tmp_path, monkeypatch):
    """The real client, given those options under names that it does not know."""
    wrapper = tmp_path / "ssh"
    wrapper.write_text(
        "#!/bin/sh\nfor word; do shift; case $word in\n"
        "  RemoteCommand=*|SessionType=*|StdinNull=*|ForkAfterAuthentication=*) word=Later$word;;\n"
        f'esac; set -- "$@" "$word"; done\nexec {shutil.which("ssh")} "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    sshd.add_host("spark")
    assert subprocess.run(["ssh", "-o", "StdinNull=no", "spark", "true"], capture_output=True).returncode
    ping(connect("ssh:spark"))


def test_the_agent_is_not_forwarded(sshd, connect):
    agent = sshd.folder / "agent"
    home = sshd.add_host(
        "spark", before='printf %s "$SSH_AUTH_SOCK" >lent', IdentityAgent=agent, ForwardAgent="yes"
    )
    with subprocess.Popen([*require("ssh-agent"), "-D", "-a", agent], stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(agent.exists)
            subprocess.run(["ssh", "spark", "true"], stdin=subprocess.DEVNULL, check=True)
            assert (home / "lent").read_text()
            ping(connect("ssh:spark"))
            assert (home / "lent").read_text() == ""
        finally:
            process.terminate()


def test_a_persistent_master_is_used_and_not_waited_for(sshd, connect):
    sshd.add_host("spark", ControlMaster="auto", ControlPersist=5, ControlPath=sshd.folder / "master")
    for _ in range(2):
        link = connect("ssh:spark")
        ping(link)
        link.close()
    assert sshd.logins() == 1


def test_a_path_full_of_shell_syntax_stays_a_path(sshd, connect):
    home = sshd.add_host("spark")
    venv = Venv(home / 'it\'s $(touch ran) `a` "b"; *')
    (found,), _ = connect("ssh:spark").discover(venv.root.name)
    assert found == venv.install and not (home / "ran").exists()


@pytest.mark.parametrize(
    ("options", "cause", "next_step"),
    [
        ({"HostKeyAlias": "never-seen"}, "its host key is not known", "ssh spark"),
        ({"IdentityFile": "/dev/null"}, "it accepted none of your keys", "ssh-copy-id spark"),
        ({"IdentityFile": "/dev/null", "LogLevel": "QUIET"}, "it accepted none of your keys", "ssh-copy-id"),
        ({"ProxyCommand": "true"}, "it hung up during the login", "ssh -v spark"),
    ],
)
def test_a_failed_login_names_its_cause(sshd, connect, options, cause, next_step):
    sshd.add_host("spark", **options)
    with pytest.raises(LinkError, match=f"Cannot reach ssh:spark: {cause}") as raised:
        ping(connect("ssh:spark"))
    assert next_step in raised.value.next_step


def test_a_changed_host_key_is_not_called_unknown(sshd, connect):
    sshd.add_host("spark")
    (sshd.folder / "known-hosts").write_text(f"test-server {sshd.new_key('former')}")
    with pytest.raises(LinkError, match="its host key has changed"):
        ping(connect("ssh:spark"))


def test_a_closed_port_is_named(sshd, connect):
    sshd.add_host("spark", Port=free_port())
    with pytest.raises(LinkError, match="it refuses connections"):
        ping(connect("ssh:spark"))


def test_a_port_that_never_speaks_times_out(sshd, connect, monkeypatch):
    monkeypatch.setenv("PATCHBAY_TIMEOUT", "4")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        sshd.add_host("spark", Port=mute.getsockname()[1])
        with pytest.raises(LinkError, match="it does not answer"):
            ping(connect("ssh:spark"))


def test_a_login_that_waits_for_an_answer_times_out(sshd, connect, monkeypatch):
    monkeypatch.setenv("PATCHBAY_TIMEOUT", "3")
    sshd.add_host("spark", before="printf 'Update now? '; read answer")
    with pytest.raises(LinkError, match="its login asks for nothing"):
        ping(connect("ssh:spark"))


@pytest.mark.parametrize("fault", ["dropped", "silent"])
def test_when_the_network_fails_in_mid_write_the_host_rolls_back(sshd, connect, venv, monkeypatch, fault):
    monkeypatch.setenv("PATCHBAY_TIMEOUT", "4")
    before = venv.contents(store=True)
    request = Request("apply", "apply x", (), (Change("vllm/a.py", before["vllm/a.py"], b"a = 1\n"),), {})
    with Relay(sshd.port) as relay:
        sshd.add_host("spark", Port=relay.port)
        link = connect("ssh:spark")
        token = link.call(phases.prepare, venv.install, request).token
        link.call(phases.swap, token)
        relay.silent = True
        with ThreadPoolExecutor() as pool:
            finishing = pool.submit(link.call, phases.finish, token)
            if fault == "dropped":
                wait_until(finishing.running)
                relay.drop()
        with pytest.raises(LinkError, match=f"Lost the link to ssh:spark: it (was )?{fault}"):
            finishing.result()
        wait_until(lambda: not os.path.exists(venv.site / ".patchbay"))
    assert venv.contents(store=True) == before and not history.ledger(venv.install).interrupted
