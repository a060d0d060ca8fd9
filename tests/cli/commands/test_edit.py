import re


def test_transcript(transcript, monkeypatch, snapshot):
    def edit(editor, *words):
        monkeypatch.setenv("VISUAL", editor)
        transcript("edit", "mine", *words)

    edit("true")
    edit("sed -i s/=.5$/=500/", "a.py")
    transcript("apply", "mine")
    edit("true")
    edit("false")
    edit("sed -i s/=500/=/")
    edit("sed -i s/=$/=600/")
    assert re.sub(r"(?<=\.earlier/)[\d-]+|\S+(?=/patchbay/edits/)", "X", transcript.text) == snapshot
