import re

from tests.support.mods import EDIT


def test_json_has_the_outcome_and_the_folder(patchbay, catalog):
    patch = patchbay("capture", "--id", "mine", "--json", "--", "sh", "-c", EDIT).ok().json["patch"]
    assert (patch["outcome"], patch["folder"]) == ("adopted", str(catalog.root / "mine"))


def test_a_failure_quotes_what_the_command_printed(patchbay):
    failed = patchbay("capture", "--id", "c", "--json", "--", "sh", "-c", "echo hello there; exit 1")
    assert "| hello there" in failed.json["error"]["details"] and "printed nothing" not in failed.out


def test_output_is_shown_once_and_is_in_the_json(patchbay, capfd):
    ran = patchbay("capture", "--id", "c", "--json", "--", "sh", "-c", f"{EDIT}echo hello there").ok()
    assert ran.json["patch"]["output"] == "hello there\n"
    assert (ran.err + capfd.readouterr().err).count("hello there") == 1


def test_transcript(transcript, venv, snapshot):
    transcript("capture", "--id", "mine")
    venv.write("vllm/mine.py", "mine = 1\n")
    transcript("capture", "--id", "mine")
    venv.write("vllm/more.py", "more = 1\n")
    transcript("capture", "--into", "mine")
    transcript("capture", "--id", "run", "--", "sh", "-c", EDIT.strip())
    transcript("capture", "--id", "fails", "--", "false")
    transcript("capture", "--id", "lost", "--", "no-such-tool")
    transcript.text = re.sub(r"(?<=\.earlier/)[\d-]+", "TIME", transcript.text)
    assert transcript.text == snapshot
