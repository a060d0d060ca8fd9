"""`overlay` as a command. What it writes and checks is tested in tests/ops/overlay."""

from tests.support.exports import A, changing, several
from tests.support.venvs import unified


def test_transcript(transcript, venv, catalog, tmp_path, snapshot):
    several(catalog)
    catalog.diff("five", unified("vllm/a.py", A, changing(A, 5)))
    transcript("overlay", "several", "--output", tmp_path / "full")
    transcript("overlay", "several", "--full", "--output", tmp_path / "full")
    transcript("overlay", "five", "--output", tmp_path / "files")
    transcript("overlay", "--check", tmp_path / "files")
    (tmp_path / "files/vllm/a.py").unlink()
    transcript("overlay", "--check", tmp_path / "files")
    venv.write("vllm/b.py", "")
    transcript("overlay", "--check", tmp_path / "full")
    assert transcript.text == snapshot
