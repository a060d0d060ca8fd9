import os
import random
import signal
import subprocess
import zipfile

import pytest

from tests.support.command import COMMAND
from tests.support.mods import EDIT
from tests.support.venvs import numbered, unified

EDITED = numbered(40).replace("line_5 = 5", "line_5 = 500")
MESS = EDIT + 'cd "$VLLM_ROOT"; echo "x = 1" >> __init__.py; rm b.py; mkdir -p n/e; echo "w = 1" > n/e/w.py\n'


@pytest.fixture
def wheel(venv, tmp_path):
    with zipfile.ZipFile(tmp_path / "vllm.whl", "w") as archive:
        for path, content in venv.contents().items():
            archive.writestr(path, content)
    return tmp_path / "vllm.whl"


def everything(venv):
    paths = [path for path in venv.site.rglob("*") if ".patchbay" not in path.parts]
    return venv.contents(), {path: path.lstat().st_mode for path in paths}


def test_a_command_becomes_an_applied_patch_and_one_undo_takes_it_back(patchbay, venv):
    shipped = everything(venv)
    patchbay("capture", "--id", "mess", "--", "sh", "-c", MESS).ok()
    assert venv.read("vllm/a.py") == EDITED and venv.read("vllm/n/e/w.py") == "w = 1\n"
    assert "vllm/b.py" not in venv.contents()
    assert patchbay("status", "--json").patches["mess"]["state"] == "patched"
    patchbay("audit", "--check").ok()
    patchbay("undo").ok()
    assert everything(venv) == shipped


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (MESS + "chmod 600 a.py; exit 3", "failed with exit status 3"),
        (MESS + "kill -9 $$", "failed with signal 9"),
        ('rm -r "$VLLM_ROOT"; echo > "$VLLM_ROOT"; false', "failed with exit status 1"),
        (MESS + "mkdir b.py; echo > b.py/x", "links or special files"),
        (MESS + "rm a.py; ln -s __init__.py a.py", "links or special files: vllm/a.py"),
        (MESS + "echo return >> a.py", "does not compile"),
        (MESS + "rm -r ../vllm-0.35.0.dist-info", "installs or removes packages"),
        ("true", "changed nothing"),
    ],
)
def test_a_command_that_makes_no_sound_patch_is_rolled_back(patchbay, venv, catalog, script, cause):
    shipped = everything(venv)
    refused = patchbay("capture", "--id", "mess", "--", "sh", "-c", script)
    assert refused.status == 1 and cause in refused.err
    assert everything(venv) == shipped and not list(catalog.root.iterdir())


def test_a_change_that_keeps_size_and_time_is_seen(patchbay, venv):
    script = (
        "import os, vllm.a as a; was = os.stat(a.__file__); f = open(a.__file__, 'r+'); f.write('L');"
        "f.close(); os.utime(a.__file__, ns=(was.st_atime_ns, was.st_mtime_ns))"
    )
    patchbay("capture", "--id", "quiet", "--", "python3", "-c", script).ok()
    patchbay("revert", "quiet").ok()
    assert venv.read("vllm/a.py") == numbered(40)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_cache_that_the_command_wrote_through_is_mended(patchbay, venv, tmp_path, link):
    (venv.site / "vllm/a.py").rename(tmp_path / "cached")
    link(tmp_path / "cached", venv.site / "vllm/a.py")
    patchbay("capture", "--id", "x", "--", "sh", "-c", 'echo "x = 1" >> "$VLLM_ROOT/a.py"').ok()
    assert (tmp_path / "cached").read_text() == numbered(40)
    assert venv.read("vllm/a.py") == numbered(40) + "x = 1\n"


def test_a_removed_library_comes_back_and_one_overwritten_in_place_is_named(patchbay, venv):
    venv.ship({"vllm/_C.so": b"\0C", "vllm/_D.so": b"\0D"})
    refused = patchbay("capture", "--id", "x", "--", "sh", "-c", 'cd "$VLLM_ROOT"; rm _C.so; echo >> _D.so')
    assert "could not be taken back" in refused.err and "_D.so" in refused.err and "_C.so" not in refused.err
    assert venv.read("vllm/_C.so") == "\0C"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_while_the_command_runs_rolls_it_back(venv, catalog, number):
    shipped = everything(venv)
    options = ["--env", venv.root, "--patches", catalog.root, "--id", "x"]
    command = [*COMMAND, "capture", *options, "--", "sh", "-c", MESS + "(echo ready; exec sleep 600); true"]

    def heed_it():  # a test run in the background inherits signals that are ignored
        for ignored in (signal.SIGINT, signal.SIGHUP):
            signal.signal(ignored, signal.SIG_DFL)

    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=heed_it) as process:
        assert b"ready\n" in iter(process.stderr.readline, b"")
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode != 0 and everything(venv) == shipped


@pytest.mark.parametrize("words", [["--read-only", "--id", "x"], ["--id", "taken"]])
def test_a_refused_capture_never_starts_its_command(patchbay, catalog, tmp_path, words):
    catalog.diff("taken", "")
    assert patchbay("capture", *words, "--", "touch", tmp_path / "ran").status == 1
    assert not (tmp_path / "ran").exists()


def test_unexplained_edits_become_a_patch_that_holds_none_of_another(patchbay, venv, catalog, wheel):
    shipped = venv.contents()
    catalog.diff("known", unified("vllm/a.py", numbered(40), numbered(40).replace("line_30", "known")))
    patchbay("apply", "known").ok()
    subprocess.run(["sh", "-c", MESS], env={**os.environ, "VLLM_ROOT": venv.site / "vllm"}, check=True)
    edited = venv.contents()
    assert (
        patchbay("capture", "--id", "mine", "--wheel", wheel, "--json").ok().patches["mine"]["state"]
        == "patched"
    )
    assert venv.contents() == edited
    patchbay("audit", "--check").ok()
    patchbay("revert", "known").ok()
    assert venv.read("vllm/a.py") == EDITED
    patchbay("revert", "mine").ok()
    assert venv.contents() == shipped


def test_captured_edits_that_a_reinstall_wipes_can_be_put_back(patchbay, venv):
    venv.write("vllm/mine.py", "mine = 1\n")
    patchbay("capture", "--id", "mine").ok()
    (venv.site / "vllm/mine.py").unlink()
    patchbay("apply", "--wiped").ok()
    assert venv.read("vllm/mine.py") == "mine = 1\n"


def test_a_read_only_capture_leaves_the_history_alone(patchbay, venv):
    venv.write("vllm/mine.py", "mine = 1\n")
    before = venv.contents(store=True)
    patchbay("capture", "--id", "mine", "--read-only").ok()
    assert venv.contents(store=True) == before


def test_paths_narrow_what_is_captured(patchbay, venv):
    venv.write("vllm/new/x.py", "x = 1\n")
    venv.write("vllm/a.py", EDITED)
    assert patchbay("capture", "--id", "x", "vllm/new/", "--json").ok().patches["x"]["files"] == [
        "vllm/new/x.py"
    ]


def test_an_edit_whose_shipped_bytes_are_not_at_hand_asks_for_the_wheel(patchbay, venv, catalog):
    venv.write("vllm/a.py", EDITED)
    refused = patchbay("capture", "--id", "x")
    assert refused.status == 1 and "vllm/a.py" in refused.err and "--wheel" in refused.err
    assert not list(catalog.root.iterdir())


def patch_on(patchbay, catalog, patched):
    catalog.diff("p", unified("vllm/a.py", numbered(40), patched))
    patchbay("apply", "p").ok()


@pytest.mark.parametrize("by_command", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "needs"),
    [
        ("line_30 = 30", "line_30 = 0", []),
        ("line_6 = 6", "line_6 = 0", []),
        ("added = 1", "added = 2", ["p"]),
        ("added = 1", "added = 1\\nmine = 1", ["p"]),
    ],
    ids=["far off", "in its context", "in its lines", "at the same place"],
)
def test_a_captured_patch_names_all_that_it_rests_on(patchbay, venv, catalog, old, new, needs, by_command):
    patch_on(patchbay, catalog, numbered(40).replace("= 5\n", "= 5\nadded = 1\n"))
    command = ["sed", "-i", f"s/{old}/{new}/", str(venv.site / "vllm/a.py")]
    if not by_command:
        subprocess.run(command, check=True)
    patchbay("capture", "--id", "mine", *(["--", *command] if by_command else [])).ok()
    edited, patches = venv.read("vllm/a.py"), patchbay("status", "--json").patches
    assert (patches["p"]["state"], patches["mine"]["state"], patches["mine"]["needs"]) == (
        "patched",
        "patched",
        needs,
    )
    venv.ship({"vllm/a.py": numbered(40)}, "0.36.0")
    patchbay("apply", "mine").ok()
    assert venv.read("vllm/a.py") == (edited if needs else numbered(40).replace(old, new))


def test_a_change_that_shipped_is_not_captured_as_undone(patchbay, venv, catalog, tmp_path):
    venv.ship({"vllm/a.py": EDITED})
    catalog.diff("backport", unified("vllm/a.py", numbered(40), EDITED))
    venv.write("vllm/a.py.orig", EDITED)
    venv.write("vllm/a.py", EDITED + "mine = 1\n")
    patchbay("capture", "--id", "mine", "vllm/a.py").ok()
    assert "500" not in (catalog.root / "mine/changes.patch").read_text()


def test_a_patch_that_was_ported_by_hand_is_captured_whole(patchbay, venv, catalog):
    moved_on = numbered(40).replace("= 4\n", "= 'new'\n")
    venv.ship({"vllm/a.py": numbered(40), "vllm/b.py": moved_on})
    catalog.diff("old", "".join(unified(path, numbered(40), EDITED) for path in ("vllm/a.py", "vllm/b.py")))
    venv.write("vllm/b.py.orig", moved_on)
    venv.write("vllm/a.py", EDITED)
    venv.edit("vllm/b.py", "line_5 = 5", "line_5 = 500")
    patchbay("capture", "--id", "new", "vllm/a.py", "vllm/b.py").ok()
    assert patchbay("status", "--json").patches["new"]["files"] == ["vllm/a.py", "vllm/b.py"]


@pytest.mark.parametrize(("old", "new"), [("= 500", "= 600"), ("= 30\n", "= 0\n")])
def test_hand_edits_are_folded_into_a_patch(patchbay, venv, catalog, old, new):
    patch_on(patchbay, catalog, EDITED)
    venv.edit("vllm/a.py", old, new)
    patchbay("capture", "--into", "p").ok()
    patchbay("audit", "--check").ok()
    patchbay("revert", "p").ok()
    assert venv.read("vllm/a.py") == numbered(40)
    patchbay("apply", "p").ok()
    assert venv.read("vllm/a.py") == EDITED.replace(old, new)


def test_a_capture_never_succeeds_and_leaves_an_applied_patch_drifted(patchbay, venv, catalog):
    path, shipped = "vllm/crowded.py", numbered(30)
    venv.ship({path: shipped})
    catalog.diff("z", unified(path, shipped, shipped.replace("line_7 = 7", "z = 7")))
    patchbay("apply", "z").ok()
    steps = [(6, 0, "--id", "p0"), (20, 0, "--into", "z"), (21, 0, "--id", "p2"), (9, 1, "--id", "p3")]
    for number, (at, replaced, *options) in enumerate(steps):
        lines = venv.read(path).splitlines(keepends=True)
        lines[at : at + replaced] = [f"edit_{number} = 1\n"]
        venv.write(path, "".join(lines))
        ran = patchbay("capture", *options)
        assert venv.read(path) == "".join(lines)
    patches = patchbay("status", "--json").patches
    if ran.status:
        assert "nothing was captured" in ran.err and "p3" not in patches
    else:
        assert {patches[name]["state"] for name in ("z", "p0", "p2", "p3")} == {"patched"}


def test_an_edit_goes_into_its_patch_though_it_is_in_a_neighbours_context(patchbay, catalog, venv):
    shipped = venv.read("vllm/a.py")
    for patch_id, number in (("a", 4), ("b", 6)):
        changed = shipped.replace(f"line_{number} = {number}\n", f"line_{number} = 0\n")
        catalog.diff(patch_id, unified("vllm/a.py", shipped, changed))
    patchbay("apply", "a", "b").ok()
    venv.write("vllm/a.py", venv.read("vllm/a.py").replace("line_4 = 0\n", "line_4 = 41\n"))
    patchbay("capture", "--into", "a").ok()
    patchbay("revert", "b").ok()
    assert venv.read("vllm/a.py") == shipped.replace("line_4 = 4\n", "line_4 = 41\n")
    patchbay("revert", "a").ok()
    assert venv.read("vllm/a.py") == shipped


@pytest.mark.parametrize("seed", range(3))
def test_a_pile_of_captures_in_one_place_comes_off_and_goes_on_again(patchbay, venv, wheel, seed):
    shipped, choose = venv.read("vllm/a.py"), random.Random(seed)
    ids = [f"c{number}" for number in range(7)]
    for patch_id in ids:
        lines, at = venv.read("vllm/a.py").splitlines(keepends=True), choose.randrange(6, 12)
        lines[at : at + choose.choice([0, 0, 1])] = [f"{patch_id} = 1\n"]
        venv.write("vllm/a.py", "".join(lines))
        patchbay("capture", "--id", patch_id, "--wheel", wheel).ok()
    edited = venv.read("vllm/a.py")
    patchbay("revert", *ids).ok()
    assert venv.read("vllm/a.py") == shipped
    patchbay("apply", *ids).ok()
    assert venv.read("vllm/a.py") == edited


def test_a_command_that_goes_on_after_a_failed_step_is_partly_adopted(patchbay, venv):
    ran = patchbay("capture", "--id", "half", "--json", "--", "bash", "-c", f"false; {EDIT}").ok()
    assert ran.json["patch"]["outcome"] == "partly adopted"
