"""Which scripts a container's command leads to."""

import pytest

from patchbay._target.audit import traces as module
from patchbay._target.audit.traces import StartCommand, traces

EDIT = "sed -i s/1/2/ /site/vllm/a.py"
SERVE = "exec vllm serve tiny"


@pytest.fixture
def naming(venv, tmp_path):
    venv.ship({"vllm/a.py": "x = 1\n"})

    def scripts(command, **variables):
        found = traces(
            venv.install, ["vllm/a.py"], StartCommand(command, "/", {"PATH": f"{tmp_path}/bin", **variables})
        )
        assert found.starts_server
        return [script.path for script in found.files["vllm/a.py"].named_by if script.is_run]

    return scripts


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Writes a script among the system's own."""
    monkeypatch.setattr(module, "_SYSTEM", (*module._SYSTEM, f"{tmp_path}/bin"))
    (tmp_path / "bin").mkdir()

    def write(name, text):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)
        return f"{tmp_path}/bin/{name}"

    return write


@pytest.mark.parametrize(
    "text", ['eval "$START"', "${START}", "printenv START | sh", "exec(os.environ['START'])"]
)
def test_a_variable_that_the_command_reads_is_a_script(naming, text):
    assert naming(["sh", "-c", text], START=f"{EDIT} && {SERVE}", UNUSED=EDIT) == ["$START"]


def test_what_bash_runs_first_is_a_script(naming, program):
    first = program("rc", EDIT)
    assert naming(["bash", "-c", SERVE], BASH_ENV=first) == [first]


def test_a_script_is_found_among_the_systems_own_which_are_left_out(naming, program):
    fix = program("fixit", EDIT)
    program("ldd", "cat a.py")
    program("entry", 'ldd; fixit; exec "$@"')
    assert naming(["entry", "vllm", "serve", "tiny"]) == [fix]
