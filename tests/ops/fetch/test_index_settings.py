import os
import re
import subprocess
import sys

import pytest

from patchbay._ops.fetch.index_settings import IndexSettings
from patchbay._target.core.errors import PatchbayError

FILES = ("shared/pip/pip.conf", ".pip/pip.conf", ".config/pip/pip.conf", "named.conf")


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file in a new home, where no setting of pip's or uv's is in force."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "XDG_CONFIG"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "shared"))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "named.conf"))

    def run(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    return run


def assert_pips_index_is_used():
    shown = subprocess.check_output([sys.executable, "-m", "pip", "download", "--help"], text=True)
    (chosen,) = re.findall(r"\(default(https://index-\d\.invalid/simple)\)", "".join(shown.split()))
    assert [index.url for index in IndexSettings().indexes if "invalid" in index.url] == [chosen]


@pytest.mark.parametrize("how_many", [2, 3, 4])
def test_the_file_that_wins_for_pip_wins_here(write, how_many):
    for number, name in enumerate(FILES[:how_many]):
        key = "index_url" if number % 2 else "index-url"
        write(name, f"[global]\n{key} = https://index-{number}.invalid/simple\n")
    assert_pips_index_is_used()


def test_the_section_that_wins_for_pip_wins_here(write):
    write(FILES[0], "[download]\nindex-url = https://index-0.invalid/simple\n")
    later = "[global]\nindex-url = https://index-1.invalid/simple\n"
    write(FILES[3], later + "[install]\nindex-url = https://index-2.invalid/simple\n")
    assert_pips_index_is_used()


def test_uvs_user_file_outranks_its_system_file(write):
    write(".config/uv/uv.toml", 'index-url = "https://user.invalid"\nfind-links = ["my wheels"]')
    write("shared/uv/uv.toml", 'index-url = "https://system.invalid"')
    links, default = IndexSettings().indexes[:2]
    assert (links.url, default.url) == (os.path.expanduser("~/.config/uv/my wheels"), "https://user.invalid")


@pytest.mark.parametrize("key", ["timeout", "default-timeout"])
def test_pips_timeout_and_retries(write, key):
    write("named.conf", f"[global]\n{key} = 2.5\nretries = 7  # a flaky link\n")
    settings = IndexSettings()
    assert (settings.timeout, settings.retries) == (2.5, 7)


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("named.conf", "index-url = https://ada:secret@index.invalid\n", r"named\.conf"),
        ("named.conf", "[global]\nretries = many\n", "retries"),
        ("named.conf", "[global]\ntimeout = soon\n", "timeout"),
        (".config/uv/uv.toml", "[[index", r"uv\.toml"),
        (".config/uv/uv.toml", "index = 3", r"uv\.toml"),
        (".config/uv/uv.toml", "[[index]]\nname = 'x'", r"uv\.toml"),
        (".config/uv/uv.toml", "index-url = 3", r"uv\.toml"),
        (".config/uv/uv.toml", "index-url = '/x'\nindex-strategy = 'any'", "index-strategy"),
    ],
)
def test_a_broken_setting_is_named_and_not_passed_over(write, name, text, named):
    write(name, text)
    with pytest.raises(PatchbayError, match=named) as raised:
        IndexSettings()
    assert "secret" not in str(raised.value)


def test_pip_takes_plain_http_only_on_this_machine_or_for_a_trusted_host(write):
    write("named.conf", "[global]\ntrusted-host = Mirror.invalid:8080\n")
    hosts = ("localhost:1", "mirror.invalid:8080", "mirror.invalid", "other.invalid")
    assert [IndexSettings().allows(f"http://{host}/simple") for host in hosts] == [True, True, False, False]
