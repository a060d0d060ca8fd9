"""`export` as a command. What it writes is tested in tests/ops/export."""

from tests.support.exports import A, changing, several
from tests.support.venvs import unified


def test_transcript(transcript, catalog, tmp_path, snapshot):
    several(catalog)
    catalog.diff("drifted", unified("vllm/a.py", changing(A, 6), changing(A, 5, 6)))
    for form in ("mod", "diff", "mail", "dockerfile", "ansible"):
        transcript("export", "several", "--format", form, "--output", tmp_path / form)
    transcript("export", "several", "--format", "mod", "--output", tmp_path / "mod")
    transcript("export", "drifted", "--format", "mod", "--output", tmp_path / "refused")
    transcript("export", "--all", "--format", "mod", "--output", tmp_path / "refused")
    assert transcript.text == snapshot
