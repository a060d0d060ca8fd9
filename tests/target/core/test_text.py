import pytest

from patchbay._target.core.text import few_in_a_line, first_few, public_url


def test_names_past_the_limit_are_counted():
    assert first_few(["a", "b"], 2) == ["a", "b"]
    assert first_few(["a"] * 1002, 2) == ["a", "a", "and 1,000 more"]
    assert few_in_a_line(["a", "b"], 2) == "a, b"
    assert few_in_a_line(["a", "b", "c"], 2) == "a, b and 1 more"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://ada:secret@host:8/a.diff?token=secret#secret", "https://host:8/a.diff"),
        ("https://secret@host/a", "https://host/a"),
        ("https://ada@corp:se@cret@host/a", "https://host/a"),
        ("https://ada:se/c?r#et@host/a?secret", "https://host/a"),
        ("https://host:8/@scope/a?mail=ada@secret", "https://host:8/@scope/a"),
        ("http://[::1]:8/@a", "http://[::1]:8/@a"),
    ],
)
def test_a_public_url_has_no_login_and_no_query(url, expected):
    assert public_url(url) == expected
