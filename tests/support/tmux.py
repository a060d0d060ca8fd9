"""A real terminal: a tmux server of the test's own, with one pane."""

import os
import shlex
import subprocess
import sys
import tempfile
import time

from tests.support.programs import require

PATIENCE_SECONDS = 60
INSTALLED = os.path.join(os.path.dirname(sys.executable), "patchbay")


class Tmux:
    def __enter__(self):
        require("tmux")
        self._folder = tempfile.TemporaryDirectory(
            prefix="tmux-", dir="/tmp"
        )  # a socket's path must be short
        self._pid_file = f"{self._folder.name}/pid"
        return self

    def __exit__(self, *exception):
        self.run("kill-server", check=False)
        self._folder.cleanup()

    def run(self, *args, check=True):
        command = ["tmux", "-u", "-f", os.devnull, "-S", f"{self._folder.name}/socket", *args]
        return subprocess.run(command, capture_output=True, text=True, check=check).stdout

    def start(self, *args, size=(80, 24), **variables):
        """Runs the installed command; then prints its exit status, and whether the terminal is as it was."""
        settings = [f"{name}={value}" for name, value in {"LC_ALL": "C.UTF-8", **variables}.items()]
        noting_pid = ["sh", "-c", 'echo $$ > "$0"; exec "$@"', self._pid_file]
        command = shlex.join([*noting_pid, "env", *settings, INSTALLED, *map(str, args)])
        same = '[ "$before" = "$(stty -g)" ] && echo terminal restored'
        script = f'before=$(stty -g); {command}; echo "exit $?"; {same}; exec sleep 600'
        self.run("new-session", "-d", "-x", str(size[0]), "-y", str(size[1]), "sh", "-c", script)
        self.run("resize-window", "-x", str(size[0]), "-y", str(size[1]))

    @property
    def pid(self):
        with open(self._pid_file) as file:
            return int(file.read())

    def send(self, *keys):
        self.run("send-keys", *keys)

    def sees(self, text):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while text not in (screen := self.run("capture-pane", "-p")):
            assert time.monotonic() < deadline, f"{text!r} never showed:\n{screen}"
            time.sleep(0.05)
        return screen

    def ended(self):
        """The exit status, once the terminal has been given back whole."""
        screen = self.sees("terminal restored")
        assert self.run("display", "-p", "#{alternate_on}#{mouse_any_flag}#{cursor_flag}").strip() == "001"
        return int(screen.rpartition("exit ")[2].split()[0])
