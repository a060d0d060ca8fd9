def test_a_scaffolded_patch_works_as_it_is(patchbay, venv):
    shipped = venv.contents()
    patchbay("new", "mine").ok()
    patchbay("apply", "mine", "--verify").ok()
    assert '"mine"' in venv.read("vllm/__init__.py")
    patchbay("revert", "mine").ok()
    assert venv.contents() == shipped


def test_new_keeps_a_patch_that_is_there_and_refuses_a_path(patchbay, catalog):
    catalog.diff("mine", "precious")
    assert patchbay("new", "mine").status == 1
    assert patchbay("new", "../escape").status == 2
    assert [path.name for path in catalog.root.parent.rglob("*") if path.stem in ("mine", "escape")] == [
        "mine.patch"
    ]


def test_transcript(transcript, snapshot):
    transcript("new", "mine")
    transcript("new", "mine")
    assert transcript.text == snapshot
