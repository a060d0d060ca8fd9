import pytest

from patchbay._ops.fetch.uv_index import as_pip_variables
from patchbay._target.core.errors import PatchbayError

A, B = "https://a.example/simple", "https://b.example/simple"


@pytest.fixture
def translate(tmp_path):
    def run(user="", system="", **variables):
        for name, text in {"user": user, "system": system}.items():
            (tmp_path / name / "uv").mkdir(parents=True)
            (tmp_path / name / "uv/uv.toml").write_text(text)
        folders = {"XDG_CONFIG_HOME": str(tmp_path / "user"), "XDG_CONFIG_DIRS": str(tmp_path / "system")}
        return as_pip_variables({**folders, **variables})

    return run


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {}),
        ({"UV_DEFAULT_INDEX": f"ours={A}", "UV_INDEX_URL": B}, {"PIP_INDEX_URL": A}),
        ({"UV_INDEX_URL": A, "user": f'index-url = "{B}"'}, {"PIP_INDEX_URL": A}),
        ({"user": f'[pip]\nindex-url = "{A}"', "system": f'index-url = "{B}"'}, {"PIP_INDEX_URL": A}),
        ({"system": f'[[index]]\nurl = "{A}"\ndefault = true'}, {"PIP_INDEX_URL": A}),
        ({"user": f'[[index]]\nurl = "{A}"', "PIP_EXTRA_INDEX_URL": B}, {"PIP_EXTRA_INDEX_URL": f"{B} {A}"}),
        ({"user": f'[[index]]\nurl = "{A}"\nexplicit = true'}, {}),
        ({"user": f'index-url = "{A}"', "UV_NO_CONFIG": "1"}, {}),
        ({"UV_DEFAULT_INDEX": A, "PIP_INDEX_URL": B}, {}),
        ({"UV_INDEX_URL": A, "SSL_CERT_FILE": "/ca.pem"}, {"PIP_INDEX_URL": A, "PIP_CERT": "/ca.pem"}),
        (
            {"user": 'no-index = true\nfind-links = ["/my wheels"]'},
            {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "file:///my%20wheels"},
        ),
        (
            {"UV_DEFAULT_INDEX": "my-own=http://lan.example:81/s", "UV_INDEX_MY_OWN_PASSWORD": "p@ss"},
            {"PIP_INDEX_URL": "http://:p%40ss@lan.example:81/s", "PIP_TRUSTED_HOST": "lan.example:81"},
        ),
    ],
)
def test_the_index_that_uv_would_use_is_given_to_pip(translate, settings, expected):
    assert translate(**settings) == expected


@pytest.mark.parametrize("text", ["[[index", "index = 3", "[[index]]\nname = 'x'", "index-url = 3"])
def test_a_broken_file_is_named_and_not_passed_over(translate, text):
    with pytest.raises(PatchbayError, match=r"user/uv/uv\.toml"):
        translate(user=text)
