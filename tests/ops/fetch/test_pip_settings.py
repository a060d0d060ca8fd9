import os
import re
import subprocess

import pytest

from patchbay._ops.fetch.pip_settings import PipSettings, pip_command
from patchbay._target.core.errors import PatchbayError

FILES = ("shared/pip/pip.conf", ".pip/pip.conf", ".config/pip/pip.conf", "named.conf")


@pytest.fixture
def variables(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return {"HOME": str(tmp_path), "XDG_CONFIG_DIRS": str(tmp_path / "shared"), "PATH": os.environ["PATH"]}


@pytest.mark.parametrize("how_many", [2, 3, 4])
def test_the_file_that_wins_for_pip_wins_here(tmp_path, variables, how_many):
    for number, name in enumerate(FILES[:how_many]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        key = "index_url" if number % 2 else "index-url"
        (tmp_path / name).write_text(f"[global]\n{key} = https://index-{number}.invalid/simple\n")
    variables["PIP_CONFIG_FILE"] = str(tmp_path / "named.conf")
    shown = subprocess.check_output([*pip_command(), "download", "--help"], env=variables, text=True)
    (chosen,) = re.findall(r"\(default(https://index-\d\.invalid/simple)\)", "".join(shown.split()))
    assert PipSettings(variables).indexes[0] == chosen


def test_a_broken_file_is_named_without_its_contents(tmp_path, variables):
    (tmp_path / "pip.conf").write_text("index-url = https://ada:secret@index.invalid\n")
    with pytest.raises(PatchbayError, match=r"pip\.conf") as raised:
        PipSettings({**variables, "PIP_CONFIG_FILE": str(tmp_path / "pip.conf")})
    assert "secret" not in str(raised.value)


def test_plain_http_is_used_only_on_this_machine_or_for_a_trusted_host():
    settings = PipSettings({"PIP_CONFIG_FILE": os.devnull, "PIP_TRUSTED_HOST": "mirror.invalid:8080"})
    hosts = ("localhost:1", "mirror.invalid:8080", "mirror.invalid", "other.invalid")
    assert [settings.allows(f"http://{host}/simple") for host in hosts] == [True, True, False, False]
