"""Edited copies of whole files, through `add`, `capture` and `audit`."""

import base64
import gzip
import os

import pytest

from patchbay._ops.fetch import cuts, releases
from tests.support.index import Index
from tests.support.mods import make_mod, make_recipe
from tests.support.venvs import numbered
from tests.support.watching import Watcher

PATH = "vllm/core/planner.py"


def setting(text, *numbers, value="-1"):
    for number in numbers:
        text = text.replace(f"line_{number} = {number}\n", f"line_{number} = {value}\n")
    return text


OLD = numbered(60)
MIDDLE = setting(OLD, 2, 30, 55, value="'middle'")
NEW = setting(MIDDLE, 10, 40, value="'new'")
COPY, WANTED = setting(OLD, 20), setting(NEW, 20)
PACKED = base64.b64encode(gzip.compress(COPY.encode(), mtime=0)).decode()


@pytest.fixture(autouse=True)
def index(venv, monkeypatch):
    venv.ship({PATH: NEW}, "0.36.0")
    with Index(monkeypatch) as index:
        for version, text in (("0.34.0", OLD), ("0.35.0", MIDDLE), ("0.36.0", NEW)):
            index.publish(version, {PATH: text})
        yield index


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("planner.py", COPY),
        ("planner_fixed.py", COPY),
        ("planner.py", "\ufeff" + COPY.replace("\n", "\r\n")),
        ("planner.py", COPY.replace("\n", "\r")),
        ("planner.py", COPY.replace("\n", "  \n")),
        ("tree/vllm/core/planner.py", COPY),
        ("tree/core/planner.py", COPY),
        ("tree/planner.py", COPY),
    ],
    ids=["bare", "renamed", "windows", "old-mac", "padded", "tree", "inner-tree", "folder"],
)
def test_a_copy_becomes_its_authors_line_on_this_release(adding, venv, tmp_path, saved, name, text):
    saved(name, text)
    adding(tmp_path / name.partition("/")[0], id="p").run_next_step()
    assert venv.read(PATH) == WANTED


@pytest.mark.parametrize(
    ("trees", "picked"),
    [
        ({"v0.34.0": setting(OLD, 20, value="1"), "v0.36.0": WANTED}, "v0.36.0"),
        ({"earlier": setting(OLD, 20, value="1"), "later": WANTED}, "later"),
        ({"a": setting(OLD, 20, value="1"), "b": setting(MIDDLE, 20)}, "b"),
        ({"vllm_0_34": setting(OLD, 48), "vllm_0_36": WANTED}, "vllm_0_36"),
        ({"0.35": setting(NEW, 20, value="1"), "0.36": WANTED, "0.37": setting(NEW, 48)}, "0.36"),
    ],
    ids=["named", "unnamed", "nearest", "no-collision", "same-original"],
)
def test_of_one_tree_for_each_release_this_ones_is_applied(adding, venv, repository, trees, picked):
    added = adding(repository({f"{name}/{PATH}": copy for name, copy in trees.items()})).ok()
    assert added.to_apply == [picked]
    added.run_next_step()
    assert venv.read(PATH) == WANTED


def test_trees_that_name_no_release_go_on_together(adding, venv, repository):
    files = {f"qwen3.5/{PATH}": COPY, f"qwen3.6/{PATH}": setting(NEW, 48)}
    adding(repository(files)).ok().run_next_step()
    assert venv.read(PATH) == setting(WANTED, 48)


def test_a_module_is_never_run_even_if_it_has_a_main(patchbay, venv, saved, tmp_path):
    main = "if __name__ == '__main__':\n    print(1)\n"
    patchbay("add", saved("planner.py", COPY + main)).ok()  # with no consent
    helper = saved("helper.py", "def helps():\n    return 1\n")
    assert patchbay("add", helper, "--yes").status == 1
    patchbay("add", helper, "--at", "vllm/core").ok()
    patchbay("apply", "planner", "helper").ok()
    assert (venv.read(PATH), venv.read("vllm/core/helper.py")) == (WANTED + main, helper.read_text())


def test_an_ambiguous_name_is_never_guessed(patchbay, venv, saved):
    venv.ship({PATH: NEW, "vllm/other/planner.py": NEW}, "0.36.0")
    refused = patchbay("add", saved("planner.py", WANTED), "--yes")
    assert refused.status == 1 and PATH in refused.err and "vllm/other/planner.py" in refused.err
    added = patchbay("add", saved("planner.py", WANTED), "--at", "vllm/other/planner.py", "--json").ok()
    assert added.patches["planner"]["files"] == ["vllm/other/planner.py"]


def test_from_names_the_base_outright(patchbay, venv, saved, index):
    patchbay("add", saved("planner.py", COPY), "--from", "0.36.0").ok()
    patchbay("apply", "planner").ok()
    assert venv.read(PATH) == COPY and not index.downloads


def test_a_copy_of_a_nightly_is_said_to_be_only_near(patchbay, saved):
    nightly = setting(OLD, 2, value="'middle'")
    assert "near 0.34.0" in patchbay("add", saved("planner.py", setting(nightly, 20))).ok().out


def test_a_conflict_with_upstream_is_left_to_port(patchbay, venv, saved):
    added = patchbay("add", saved("planner.py", setting(OLD, 30)), "--json").ok()
    assert added.patches["planner"]["state"] == "drifted"
    assert patchbay("apply", "planner").status == 1 and venv.read(PATH) == NEW


@pytest.mark.real
def test_a_mod_gives_its_authors_line_and_a_recipe_the_very_bytes(patchbay, venv, tmp_path):
    recipe = make_recipe(tmp_path, "r", {"m": None})
    mod = make_mod(tmp_path / "mods/m", 'cp planner.py "$VLLM_ROOT/core"', {"planner.py": COPY})
    patchbay("add", mod, "--yes").ok()
    patchbay("apply", "m").ok()
    assert venv.read(PATH) == WANTED
    assert patchbay("sync", recipe).status == 1
    assert "cut from 0.34.0; takes back 10 lines" in patchbay("add", recipe, "--yes").ok().out
    patchbay("sync", recipe).ok()
    assert venv.read(PATH) == COPY


def test_audit_names_a_stale_file_and_capture_gives_both_patches(patchbay, venv):
    venv.write(PATH, COPY)
    (file,) = patchbay("audit", "--fetch", "--json").ok().json["environments"][0]["files"]
    assert file["stale"] == {"cut_from": "0.34.0", "near": False, "takes_back": 10}
    patchbay("capture", "--id", "found", "--fetch").ok()
    patchbay("revert", "found").ok()
    patchbay("apply", "found-own").ok()
    assert venv.read(PATH) == WANTED


def test_audit_and_restore_say_when_an_edit_went_through_a_hard_link(patchbay, venv, tmp_path):
    venv.write(PATH, WANTED)
    assert "uv cache clean" not in patchbay("audit").out
    os.link(venv.site / PATH, tmp_path / "cached.py")
    assert "uv cache clean" in patchbay("audit").out
    assert "uv cache clean" in patchbay("restore", PATH, "--fetch").ok().out
    assert (venv.read(PATH), (tmp_path / "cached.py").read_text()) == (NEW, WANTED)


@pytest.mark.real
@pytest.mark.parametrize(
    "script",
    [
        'sed s/-7/-1/ mine.py > "$TARGET"',
        f'cat > "$TARGET" <<END\n{COPY}END',
        f'echo {PACKED} | base64 -d | gunzip > "$TARGET"',
    ],
    ids=["renamed-and-edited", "here-document", "packed"],
)
def test_a_copy_is_traced_however_a_mod_puts_it_in(patchbay, venv, tmp_path, script):
    files = {"mine.py": setting(OLD, 20, value="-7")}
    mod = make_mod(tmp_path / "m", f'TARGET="$VLLM_ROOT/core/planner.py"\n{script}', files)
    patchbay("add", mod, "--yes").ok()
    patchbay("apply", "m").ok()
    assert venv.read(PATH) == WANTED


def test_capture_traces_what_a_command_copies_however_little_it_takes_back(patchbay, venv, saved):
    copy = saved("copy.py", MIDDLE + "MINE = 1\n")
    patchbay("capture", "--id", "found", "--", "cp", copy, venv.site / PATH).ok()
    patchbay("revert", "found").ok()
    patchbay("apply", "found-own").ok()
    assert venv.read(PATH) == NEW + "MINE = 1\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("new.py", "import shutil, vllm\nlog = vllm.logger(__name__)\ndef save():\n    shutil.copy(1, 2)\n"),
        (
            "new.py",
            "import logs\ntry:\n    log = logs.get(__name__)\nexcept OSError:\n    pass\n",
        ),
        ("folder/apply.py", "class Applier:\n    pass\n"),
    ],
)
def test_a_module_that_is_like_no_file_is_not_run_either(patchbay, saved, name, text):
    source = saved(name, text)
    ran = patchbay("add", source.parent if "/" in name else source, "--yes")
    assert ran.status == 1 and "module" in ran.err and "sandbox" not in ran.out + ran.err


@pytest.mark.real
def test_a_script_that_takes_upstreams_lines_back_on_purpose_is_no_copy(patchbay, venv, tmp_path):
    edits = [f"s/^line_{number} = .*/line_{number} = {number}/" for number in (10, 40)]
    script = f'sed -i "{";".join(edits)}" "$VLLM_ROOT/core/planner.py"\necho "X = 1" >> "$_"'
    patchbay("add", make_mod(tmp_path / "m", script), "--yes").ok()
    patchbay("apply", "m").ok()
    assert venv.read(PATH) == MIDDLE + "X = 1\n"


def test_the_search_advances_with_each_release(monkeypatch):
    monkeypatch.setattr("patchbay._ops.environments.MAX_THREADS", 1)
    watcher = Watcher()
    cuts.find_cuts({PATH: COPY.encode()}, {PATH: NEW.encode()}, "0.36.0", watcher)
    assert {step[1:] for step in watcher.steps} >= {(done, 6) for done in range(3)}


def test_an_unedited_copy_is_traced_without_a_download(index):
    other = "vllm/other.py"
    index.publish("0.33.0", {PATH: setting(OLD, 1, 3), other: OLD})
    index.publish("0.32.0", {PATH: setting(OLD, 1, 3, 5), other: MIDDLE})
    copies, installed = {PATH: COPY.encode(), other: OLD.encode()}, dict.fromkeys((PATH, other), NEW.encode())
    found = cuts.find_cuts(copies, installed, "0.36.0", Watcher()).by_path
    assert [(cut.version, cut.own_lines) for cut in found.values()] == [("0.34.0", 2), ("0.33.0", 0)]
    assert not any(
        releases.ReleaseCache(releases._cache_name(version)).read(other) for version in ("0.32.0", "0.33.0")
    )


def test_a_copy_that_resembles_only_an_older_release_is_still_one(patchbay, venv, saved, tmp_path):
    venv.ship({PATH: numbered(60, "rewritten")}, "0.36.0")
    saved(f"tree/{PATH}", COPY)
    assert "cut from 0.34.0" in patchbay("add", tmp_path / "tree").ok().out


def test_a_backport_is_called_by_its_release(patchbay, venv, saved, tmp_path):
    other = numbered(200, "other")
    venv.ship({PATH: MIDDLE, "vllm/other.py": other}, "0.35.0")
    saved(f"tree/{PATH}", NEW), saved("tree/vllm/other.py", other + "MINE = 1\n")
    assert "as vLLM 0.36.0 has it" in patchbay("add", tmp_path / "tree").ok().out
    patchbay("apply", "tree").ok()
    assert venv.read(PATH) == NEW


@pytest.mark.parametrize("down", ["/simple/vllm/", "/vllm-0.34.0-cp38-abi3-manylinux_2_28_x86_64.whl"])
def test_a_copy_is_refused_while_its_release_is_a_guess(patchbay, venv, saved, index, down):
    index.serve(down, "", status=503)
    copy = saved("planner.py", COPY)
    refused = patchbay("add", copy)
    assert refused.status == 1 and "503" in refused.err and "--from 0.36.0" in refused.err
    patchbay("add", copy, "--from", "0.36.0").ok()
    patchbay("apply", "planner").ok()
    assert venv.read(PATH) == COPY


def test_a_copy_that_takes_out_next_to_nothing_needs_no_index(patchbay, venv, saved, index):
    index.serve("/simple/vllm/", "", status=503)
    patchbay("add", saved("planner.py", WANTED)).ok()
    patchbay("apply", "planner").ok()
    assert venv.read(PATH) == WANTED


def test_an_unread_release_beyond_a_worse_one_leaves_no_guess(patchbay, saved, index):
    index.serve("/vllm-0.34.0-cp38-abi3-manylinux_2_28_x86_64.whl", "", status=503)
    assert "cut from 0.36.0" in patchbay("add", saved("planner.py", setting(NEW, *range(20, 28)))).ok().out


@pytest.mark.real
def test_with_no_index_a_mod_that_copies_is_refused_but_not_its_recipe(patchbay, venv, tmp_path, index):
    index.serve("/simple/vllm/", "", status=503)
    recipe = make_recipe(tmp_path, "r", {"m": None})
    mod = make_mod(tmp_path / "mods/m", 'cp planner.py "$VLLM_ROOT/core"', {"planner.py": COPY})
    assert "--from" in patchbay("add", mod, "--yes").err
    patchbay("add", recipe, "--yes").ok()
    patchbay("sync", recipe).ok()
    assert venv.read(PATH) == COPY
