import pytest

from patchbay._app.input import looks_pasted


@pytest.mark.parametrize(
    ("burst", "pasted"),
    [
        (b" w\rzZxq", False),
        (b"A/home/someone/a/long/path/to/a/fix.patch\tmy-fix\tA title of several more words\r", False),
        (b'  File "/opt/venv/vllm/x.py", line 3, in f', True),
        (b"INFO 12-25 09:14:01 [core.py:95] Initializing an engine\r" * 3, True),
    ],
)
def test_a_log_is_told_from_keys_typed_ahead(burst, pasted):
    assert looks_pasted(burst) is pasted
