"""The command that `add` ends with is one that `apply` accepts."""

import pytest

from tests.support.adding import A, changed, diff
from tests.support.cluster import Cluster
from tests.support.mods import EDIT, make_mod, make_recipe
from tests.support.venvs import unified

BROKEN = f"from vllm.b import missing\n{A}"


@pytest.mark.parametrize(
    ("files", "to_apply"),
    [
        ({"vllm/a.py": BROKEN}, []),
        ({"bad.patch": diff(A, BROKEN)}, []),
        (
            {
                "bad.patch": diff(A, BROKEN),
                "stale.patch": diff(changed(A, 20), A + "x = 1\n").replace("line", "row"),
            },
            [],
        ),
        ({"bad.patch": diff(A, BROKEN), "good.patch": diff(A, changed(A, 30))}, ["good"]),
        ({"bad.patch": diff(A, BROKEN), "top.patch": diff(BROKEN, f"X = 1\n{BROKEN}")}, []),
        ({"bad.patch": diff(A, changed(A, 5, "("))}, []),
    ],
    ids=["tree", "lone", "only-one-fits", "beside-a-sound-one", "built-on", "does-not-compile"],
)
def test_a_patch_that_apply_would_refuse_is_left_out(adding, patchbay, repository, files, to_apply):
    added = adding(repository(files)).ok()
    bad = added.attempts[0].id
    assert added.to_apply == to_apply
    assert "vllm/a.py" in added.notes(bad) and "refuse it" in added.notes(bad)
    assert patchbay("apply", bad).status == 1
    if to_apply:
        added.run_next_step()


@pytest.mark.real
def test_mods_that_each_write_one_new_file_are_rivals(adding, venv, catalog, tmp_path):
    make_mod(tmp_path / "mods/one", f'{EDIT}echo one > "$WORKSPACE_DIR/chat.jinja"')
    make_mod(tmp_path / "mods/two", 'echo two > "$WORKSPACE_DIR/chat.jinja"')
    added = adding(tmp_path / "mods", yes=True).ok()
    assert added.to_apply == ["one"] and "collides with one" in added.notes("two")
    assert not any("needs" in (catalog.root / name / "patch.toml").read_text() for name in ("one", "two"))
    added.run_next_step()


@pytest.mark.real
@pytest.mark.parametrize("is_on", [False, True])
def test_unchanged_mods_are_kept(adding, patchbay, catalog, tmp_path, is_on):
    make_mod(tmp_path / "mods/one", 'echo "X = 1" > "$VLLM_ROOT/new.py"')
    make_mod(tmp_path / "mods/two", 'echo "Y = 1" >> "$VLLM_ROOT/new.py"')
    first = adding(tmp_path / "mods", yes=True).ok()
    manifest = catalog.root / "two/patch.toml"
    assert 'needs = ["one"]' in manifest.read_text()
    manifest.write_text(f"# mine\n{manifest.read_text()}")
    if is_on:
        first.run_next_step()
    again = adding(tmp_path / "mods", yes=True).ok()
    assert all("was kept" in again.notes(name) for name in ("one", "two"))
    assert manifest.read_text().startswith("# mine")
    assert "there already" in patchbay("add", tmp_path / "mods/two", "--yes", "--set", "A=1").err
    (tmp_path / "mods/two/run.sh").write_text(EDIT)
    assert "there already" in patchbay("add", tmp_path / "mods/two", "--yes").err


def test_patches_are_judged_together(adding, venv, repository):
    other = venv.read("vllm/b.py")
    files = {"a.patch": diff(A, BROKEN), "b.patch": unified("vllm/b.py", other, f"{other}missing = 1\n")}
    adding(repository(files)).ok().run_next_step()
    assert venv.read("vllm/a.py") == BROKEN


def test_every_node_is_judged(tmp_path, catalog, monkeypatch, repository):
    cluster = Cluster(tmp_path, catalog, monkeypatch, "ab")
    cluster.nodes["a"].ship({"vllm/a.py": A, "vllm/b.py": "missing = 1\n"})
    ran = cluster.patchbay("add", repository({"bad.patch": diff(A, BROKEN)}), "--json").ok()
    assert ran.json["next_step"] is None


@pytest.mark.real
@pytest.mark.parametrize("source", ["mods/bad", "recipes/r.yaml"])
@pytest.mark.parametrize("again", [False, True])
def test_a_mod_or_a_recipe_that_cannot_run_has_no_next_step(adding, tmp_path, source, again):
    make_recipe(tmp_path, "r", {"bad": 'echo "from vllm.b import missing" >> "$VLLM_ROOT/a.py"'})
    if again:
        adding(tmp_path / source, yes=True).ok()
    added = adding(tmp_path / source, yes=True, replace=again).ok()
    assert added.next_step is None and [hint.verb for hint in added.hints("bad")] == ["edit"]


@pytest.mark.real
def test_the_closing_command_has_what_builds_on_another_and_no_rival(adding, venv, repository):
    first = changed(A, 5, 500)
    on_top = 'set -e; grep -q 500 "$VLLM_ROOT/a.py"; sed -i s/500/501/ "$VLLM_ROOT/a.py"\n'
    root = repository(
        {"a-top.sh": on_top, "b-first.patch": diff(A, first), "c-rival.patch": diff(A, changed(A, 5))}
    )
    adding(root, yes=True).ok().run_next_step()
    assert venv.read("vllm/a.py") == changed(A, 5, 501)


@pytest.mark.real
def test_a_patch_that_an_earlier_one_needs_is_not_said_to_be_left_out(adding, repository):
    on_top = 'set -e; grep -q 500 "$VLLM_ROOT/a.py"; sed -i s/500/501/ "$VLLM_ROOT/a.py"\n'
    root = repository({"a-top.sh": on_top, "b-first.patch": diff(A, changed(A, 5, 500))})
    added = adding(root, yes=True).ok()
    assert added.to_apply == ["a-top", "b-first"] and not any(one.is_left_out for one in added.attempts)


def test_only_the_patch_that_it_collides_with_is_named(adding, repository):
    lines = {"innocent": changed(A, 30), "guilty": changed(A, 5), "late": changed(A, 5, 2)}
    root = repository({f"{name}.patch": diff(A, text) for name, text in lines.items()})
    assert adding(root).ok().notes("late").endswith("collides with guilty.")


@pytest.mark.real
def test_a_lone_partly_adopted_source_has_a_next_step(adding, venv, repository):
    root = repository({"half/run.sh": f"echo 'FAILED: anchor not found'\n{EDIT}"})
    added = adding(root, yes=True).ok()
    assert added.next_step.lead == "Put that part on"
    added.run_next_step()
    assert venv.read("vllm/a.py") == changed(A, 5, 500)


@pytest.mark.real
def test_mods_that_depend_on_their_order_go_on_with_one_command(adding, venv, repository):
    def step(old, new):
        return f'set -e; grep -q "= {old}$" $VLLM_ROOT/a.py; sed -i "s/= {old}$/= {new}/" $VLLM_ROOT/a.py'

    root = repository({"a/run.sh": step(501, 502), "b/run.sh": step(500, 501), "c/run.sh": step(5, 500)})
    adding(root, yes=True).ok().run_next_step()
    assert venv.read("vllm/a.py") == changed(A, 5, 502)
