"""A real sshd on loopback, and an `ssh` that knows only its hosts."""

import contextlib
import getpass
import os
import queue
import shlex
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from tests.support.programs import require, wait_until

SERVER_CONFIG = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host-key
AuthorizedKeysFile {folder}/authorized
PidFile none
Banner {folder}/banner
AuthenticationMethods publickey
PermitUserEnvironment yes
StrictModes no
UsePAM no
MaxStartups 100
LogLevel VERBOSE
"""
CLIENT_DEFAULTS = """
Host *
  HostName 127.0.0.1
  Port {port}
  User {user}
  HostKeyAlias test-server
  UserKnownHostsFile {folder}/known-hosts
  GlobalKnownHostsFile /dev/null
  IdentitiesOnly yes
  IdentityAgent none
  KexAlgorithms curve25519-sha256
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Sshd:
    """`with Sshd() as sshd`. Whatever runs under `sshd.environment` reaches the hosts of `add_host`."""

    def __enter__(self):
        server, client, self._keygen = require("sshd", "ssh", "ssh-keygen")
        with contextlib.ExitStack() as stack:
            self.folder = folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sshd-")))
            self.port = free_port()
            self.banner, self._log, self._hosts = folder / "banner", folder / "log", []
            (folder / "known-hosts").write_text(f"test-server {self.new_key('host-key')}")
            (folder / "server").write_text(SERVER_CONFIG.format(folder=folder, port=self.port))
            self.banner.touch()
            self._log.touch()
            self._write_client_config()
            # ssh reads ~/.ssh whatever HOME says, so only -F keeps the operator's own config out.
            wrapper = folder / "bin/ssh"
            wrapper.parent.mkdir()
            wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([client, "-F", f"{folder}/client"])} "$@"\n')
            wrapper.chmod(0o755)
            self.environment = {"PATH": f"{wrapper.parent}:{os.environ['PATH']}"}
            if os.geteuid() == 0:
                os.makedirs("/run/sshd", exist_ok=True)
            process = subprocess.Popen([server, "-D", "-f", folder / "server", "-E", self._log])
            stack.callback(process.wait)
            stack.callback(process.terminate)
            wait_until(lambda: process.poll() is not None or "listening" in self._log.read_text())
            assert process.poll() is None, self._log.read_text()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def use(self, monkeypatch):
        monkeypatch.setenv("PATH", self.environment["PATH"])

    def add_host(self, name, home=None, environment=None, before="", **options):
        """A host whose commands start in its own home, so that `--env venv` is another folder on each.

        `before` is shell code that its logins run first, and `options` go in ssh's config. Returns the home.
        """
        home = Path(home or self.folder / name)
        home.mkdir(exist_ok=True)
        login = self.folder / f"{name}.login"
        login.write_text(f'cd\n{before}\neval "$SSH_ORIGINAL_COMMAND"\n')
        variables = {"HOME": home, "PATH": "/usr/bin:/bin:/usr/local/bin:/usr/sbin", **(environment or {})}
        settings = [f'environment="{key}={value}"' for key, value in variables.items()]
        with open(self.folder / "authorized", "a") as authorized:
            authorized.write(f'{",".join(settings)},command=". {login}" {self.new_key(f"{name}.key")}')
        options = {"IdentityFile": self.folder / f"{name}.key", **options}
        self._hosts.append(f"Host {name}\n" + "".join(f"  {key} {value}\n" for key, value in options.items()))
        self._write_client_config()
        return home

    def new_key(self, name):
        subprocess.run([self._keygen, "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name], check=True)
        return (self.folder / f"{name}.pub").read_text()

    def logins(self):
        return self._log.read_text().count("Accepted publickey")

    def _write_client_config(self):
        defaults = CLIENT_DEFAULTS.format(folder=self.folder, port=self.port, user=getpass.getuser())
        (self.folder / "client").write_text("".join(self._hosts) + defaults)


class Relay:
    """A network that can delay, stall and drop: `add_host(name, Port=relay.port)`."""

    def __init__(self, to_port, round_trip_seconds=0.0):
        self._to_port, self._delay = to_port, round_trip_seconds / 2
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.port = self._listener.getsockname()[1]
        self.silent = False  # set, it swallows everything and closes nothing

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.unplug()

    def drop(self):
        """End the connections that are open."""
        sockets, self._sockets = self._sockets, []
        for connection in sockets:
            _hang_up(connection)

    def unplug(self):
        """Drop them, and refuse new ones."""
        _hang_up(self._listener)
        self.drop()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self._to_port))
                self._sockets += [near, far]
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    in_flight = queue.SimpleQueue()
                    threading.Thread(target=self._take, args=(source, in_flight), daemon=True).start()
                    threading.Thread(target=self._give, args=(sink, in_flight), daemon=True).start()

    def _take(self, source, in_flight):
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 16):
                in_flight.put((time.monotonic() + self._delay, chunk))
        in_flight.put((time.monotonic() + self._delay, b""))

    def _give(self, sink, in_flight):
        with contextlib.suppress(OSError):
            chunk = True
            while chunk:
                due, chunk = in_flight.get()
                time.sleep(max(0, due - time.monotonic()))
                if chunk and not self.silent:
                    sink.sendall(chunk)
            if not self.silent:
                sink.shutdown(socket.SHUT_WR)


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
