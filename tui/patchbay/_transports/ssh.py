"""`ssh:[USER@]HOST`, and `ssh:HOST/TARGET` for a container there. The rest comes from ssh's config."""

from __future__ import annotations

import math
import re
import shlex

from patchbay._transports.route import Route, bad_target, first_match, timeout_seconds

# ssh hands a host's name to the shell of a ProxyCommand, so it may hold nothing that a shell would act on.
_DESTINATION = re.compile(r"(\w[\w.@-]*@)?[\w:][\w.:%+-]*", re.ASCII)
# These override whatever in the operator's config would break the link, or lend the target more than a login.
_OPTIONS = (
    # An OpenSSH before 8.7 lacks some of the rest. This replaces the config's own list, so it must cover it.
    "IgnoreUnknown=*",
    "BatchMode=yes",
    "RemoteCommand=none",
    "RequestTTY=no",
    "SessionType=default",
    "StdinNull=no",
    "ForkAfterAuthentication=no",
    "PermitLocalCommand=no",  # A LocalCommand shares the link's input and output.
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "LogLevel=INFO",  # `explain` needs ssh's own errors.
)


class SshRoute(Route):
    def __init__(self, spec: str, host: str, via: Route) -> None:
        if not _DESTINATION.fullmatch(host):
            raise bad_target(spec, "ssh takes HOST or USER@HOST")
        if re.fullmatch(r"[^:]+:\d+", host):
            raise bad_target(spec, "a port belongs in ~/.ssh/config, under a Host of its own")
        if via.host:
            raise bad_target(spec, "a second hop belongs in ~/.ssh/config, as ProxyJump")
        self.name = spec
        self.host = f"ssh:{host}/"
        self.short_name = host
        self.login = f"{via.login}ssh {host} "
        self._via = via

    def command(self, argv: list[str]) -> list[str]:
        # With these, ssh gives up by itself even if Patchbay is killed.
        seconds = math.ceil(timeout_seconds())
        options = (*_OPTIONS, f"ConnectTimeout={math.ceil(seconds * 0.75)}", f"ServerAliveInterval={seconds}")
        flags = [word for option in options for word in ("-o", option)]
        return self._via.command(["ssh", *flags, "--", self.short_name, shlex.join(argv)])

    def explain(self, complaint: str) -> tuple[str, str] | None:
        host = self.short_name
        causes = [
            (
                "host identification has changed",
                "its host key has changed",
                "Find out why. If the new key is right, remove the old one with ssh-keygen -R.",
            ),
            (
                "host key verification failed",
                "its host key is not known",
                f"Check the key and accept it, once, with: ssh {host}",
            ),
            (
                r"permission denied \(|too many authentication failures",
                "it accepted none of your keys, and Patchbay never asks for a password",
                f"Load your key with ssh-add, or install it with: ssh-copy-id {host}",
            ),
            ("could not resolve hostname", "no host has that name", "Check the name, and ~/.ssh/config."),
            (
                "connection refused",
                "it refuses connections",
                "Check that sshd runs there, and on which port.",
            ),
            (
                "timed out|no route to host|network is unreachable",
                "it does not answer",
                "Check that it is up and on the network, or raise PATCHBAY_TIMEOUT.",
            ),
            (
                "connection (closed|reset) by|banner exchange: .*broken pipe",
                "it hung up during the login",
                f"See why with: ssh -v {host} true",
            ),
        ]
        return first_match(complaint, causes)
