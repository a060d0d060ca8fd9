"""What a change to a patch keeps, and that the older text stays out of use."""

import os
import shutil
from shlex import split

import pytest

from patchbay._catalog.catalog import builtin_folder, earlier_texts, read_folder
from patchbay._catalog.forms import digests_text
from patchbay._target.core.errors import PatchbayError
from tests.support.command import run_patchbay
from tests.support.exports import run_mod
from tests.support.port_command import LONGER, NEARBY, diff, files_in, state
from tests.support.port_command import index as index
from tests.support.port_command import ship as ship
from tests.support.port_command import wipe as wipe
from tests.support.porting import PATH, WORKER, changed
from tests.support.venvs import Catalog

NEWER = ("timeout=10", "timeout=90")
BUILDS = {"0.1.0": (), "0.2.0": NEARBY}


@pytest.fixture(autouse=True)
def editor(monkeypatch):
    monkeypatch.setenv("VISUAL", "sed -i s/timeout=60/timeout=90/")


@pytest.fixture
def ported(patchbay, wipe):
    wipe(LONGER, *NEARBY)
    patchbay("port", "fix").ok()
    patchbay("revert", "fix").ok()


def rewrite(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("route", ["edit", "capture", "replace", "by hand", "saved again"])
def test_a_changed_patch_does_not_come_back_through_another_form(
    patchbay, venv, catalog, ship, ported, tmp_path, build, route
):
    ship(build, *BUILDS[build])
    newer = diff(*NEWER, old=venv.read(PATH))
    if route == "edit":
        patchbay("edit", "fix").ok()
    elif route == "capture":
        patchbay("apply", "fix").ok()
        venv.edit(PATH, "timeout=60", "timeout=90")
        patchbay("capture", "--into", "fix").ok()
    elif route == "replace":
        (tmp_path / "fix.patch").write_text(newer)
        patchbay("add", tmp_path / "fix.patch", "--replace").ok()
    elif route == "by hand":
        name = "fix.patch" if build == "0.1.0" else "forms/0.2.0/changes.patch"
        rewrite(catalog.root / "fix" / name, "timeout=60", "timeout=90")
    else:
        catalog.diff("fix", newer)
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, *BUILDS[build], *NEWER)

    (other,) = set(BUILDS) - {build}
    ship(other, *BUILDS[other])
    assert patchbay("apply", "fix").status == 1
    patchbay("port", "fix").ok()
    for version in (other, build):
        ship(version, *BUILDS[version])
        patchbay("apply", "fix").ok()
        assert venv.read(PATH) == changed(WORKER, *BUILDS[version], *NEWER)
    assert diff(*LONGER).encode() in files_in(catalog.root).values() or route == "by hand"


@pytest.mark.parametrize("change", ["title", "line ends", "both forms", "same diff", "copy"])
def test_what_leaves_the_forms_alike_outdates_none(patchbay, catalog, ship, ported, tmp_path, change):
    folder = catalog.root / "fix"
    if change == "title":
        rewrite(folder / "patch.toml", 'title = "', '# a note\ntitle = "Mine')
    elif change == "line ends":
        (folder / "fix.patch").write_bytes(diff(*LONGER).replace("\n", "\r\n").encode())
    elif change == "both forms":
        for name in ("fix.patch", "forms/0.2.0/changes.patch"):
            rewrite(folder / name, "timeout=60", "timeout=90")
    elif change == "same diff":
        catalog.diff("fix", diff(*LONGER))
    else:
        shutil.move(folder, tmp_path)
        patchbay("add", tmp_path / "fix").ok()
    for version, upstream in BUILDS.items():
        ship(version, *upstream)
        assert state(patchbay) == "pristine"


FORM_FILES = {"0.1.0": "fix/fix.patch", "0.2.0": "fix/forms/0.2.0/changes.patch"}


@pytest.mark.parametrize("build", BUILDS)
def test_forms_that_were_edited_differently_are_refused_until_one_is_put_back(
    patchbay, venv, catalog, ship, ported, tmp_path, build
):
    for name in FORM_FILES.values():
        rewrite(catalog.root / name, "timeout=60", "timeout=70")
    rewrite(catalog.root / FORM_FILES[build], "timeout=70", "timeout=90")
    (other,) = set(BUILDS) - {build}
    ship(build, *BUILDS[build])
    refused = patchbay("apply", "fix")
    assert refused.status == 1 and "edited differently" in refused.err
    ship("0.3.0", "config.timeout", "config.timeout_ms")
    assert "patchbay port" not in patchbay("status", "fix").out
    assert "edited differently" in patchbay("apply", "fix").err
    ship(build, *BUILDS[build])
    rewrite(catalog.root / FORM_FILES[other], "timeout=70", "timeout=60")
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, *BUILDS[build], *NEWER)
    ship(other, *BUILDS[other])
    assert patchbay("apply", "fix").status == 1
    patchbay("port", "fix").ok()
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, *BUILDS[other], *NEWER)


def with_two_forms(catalog):
    """Returns a function that writes one of them, which takes out a line of its own and adds these."""
    manifest = '[[edit]]\nkind = "diff"\nfrom = "{}"\n'
    catalog.folder("fix", manifest.format("old"), {"forms/1/form.toml": manifest.format("new")})

    def write(name, added, prose=""):
        hunk = f"@@ -1 +1,{len(added)} @@\n-{name}\n" + "".join(f"+{line}\n" for line in added)
        (catalog.root / "fix" / name).write_text(f"{prose}--- a/vllm/a.py\n+++ b/vllm/a.py\n{hunk}")

    write("old", "ab")
    write("new", "ab")
    return write, lambda: read_folder("fix", str(catalog.root / "fix"))


@pytest.mark.parametrize(("added", "prose"), [("abc", ""), ("ab", "A note\n"), ("acb", ""), ("abd", "")])
def test_forms_stay_in_use_only_while_they_get_the_same_edits(catalog, added, prose):
    write, read = with_two_forms(catalog)
    (catalog.root / "fix/forms/digests.json").write_bytes(digests_text(read().all_forms))
    write("old", "abc")
    write("new", added, prose)
    if added != "abc":
        with pytest.raises(PatchbayError, match="edited differently"):
            read()
        (catalog.root / "fix/forms/digests.json").unlink()
    assert len(read().forms) == 2


def test_the_same_edit_beside_a_line_that_differs_keeps_both_forms(catalog):
    write, read = with_two_forms(catalog)
    write("new", "xb")
    (catalog.root / "fix/forms/digests.json").write_bytes(
        digests_text([form._replace(is_unproven=False) for form in read().all_forms])
    )
    write("old", "ac")
    write("new", "xc")
    assert len(read().forms) == 2


def test_a_change_that_moves_in_one_form_only_is_another_edit(catalog):
    write, read = with_two_forms(catalog)
    (catalog.root / "fix/forms/digests.json").write_bytes(digests_text(read().all_forms))
    write("old", "ac")
    write("new", "ac")
    rewrite(catalog.root / "fix/old", "@@ -1 +1,2 @@\n", "@@ -1,2 +1,3 @@\n elsewhere\n")
    with pytest.raises(PatchbayError, match="edited differently"):
        read()


TWO_HUNKS = "--- a/vllm/a.py\n+++ b/vllm/a.py\n@@ -{0},0 +{0} @@\n+a = 1\n@@ -{0}0,0 +{0}1 @@\n+b = 2\n"
EMPTY_FILE = "diff --git a/vllm/x/__init__.py b/vllm/x/__init__.py\nnew file mode 100644\n"


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("0,0 +", "5,0 +"),
        lambda text: text.replace("a = 1", "_").replace("b = 3", "a = 1").replace("_", "b = 3"),
        lambda text: text.replace("a.py", "b.py"),
        lambda text: text + EMPTY_FILE,
        lambda text: text + "@@ -90,1 +92,1 @@\n-c\n+d\n",
    ],
    ids=["moved", "exchanged", "other file", "empty file", "new hunk"],
)
def test_every_kind_of_edit_must_be_made_in_both_forms(catalog, edit):
    _, read = with_two_forms(catalog)
    paths = [catalog.root / "fix/old", catalog.root / "fix/new"]
    for line, path in enumerate(paths, 1):
        path.write_text(TWO_HUNKS.format(line))
    (catalog.root / "fix/forms/digests.json").write_bytes(digests_text(read().all_forms))
    for path in paths:
        rewrite(path, "b = 2", "b = 3")
    paths[0].write_text(edit(paths[0].read_text()))
    with pytest.raises(PatchbayError, match="edited differently"):
        read()
    paths[1].write_text(edit(paths[1].read_text()))
    assert len(read().forms) == 2


def test_a_hunk_that_both_forms_gain_must_lie_among_the_same_lines(catalog):
    _, read = with_two_forms(catalog)
    (catalog.root / "fix/forms/digests.json").write_bytes(digests_text(read().all_forms))
    for name, line in (("old", 20), ("new", 30)):
        path = catalog.root / "fix" / name
        path.write_text(f"{path.read_text()}@@ -{line},2 +{line},3 @@\n def f():\n     pass\n+    more\n")
    assert len(read().forms) == 2
    rewrite(catalog.root / "fix/old", "def f", "def g")
    with pytest.raises(PatchbayError, match="edited differently"):
        read()


@pytest.mark.parametrize("name", sorted(os.listdir(builtin_folder())))
@pytest.mark.parametrize("is_listed", [False, True])
def test_each_built_in_patch_can_have_a_second_form(catalog, name, is_listed):
    folder = shutil.copytree(f"{builtin_folder()}/{name}", catalog.root / name)
    (folder / "forms/1").mkdir(parents=True)
    shutil.copy(folder / "patch.toml", folder / "forms/1/form.toml")
    if is_listed:
        (folder / "forms/digests.json").write_bytes(digests_text(read_folder(name, str(folder)).all_forms))
    assert [form.caveats for form in read_folder(name, str(folder)).forms] == [(), ()]


def test_an_export_and_its_mod_tell_of_a_doubted_form(patchbay, venv, catalog, tmp_path):
    write, _ = with_two_forms(catalog)
    venv.ship({"vllm/a.py": "old\n"})
    write("old", "123")
    write("new", "12")
    for path in (catalog.root / "fix").rglob("*"):
        os.utime(path, (1e9, 1e9))
    assert "forms/1 " in patchbay("export", "fix", "--format", "mod", "--output", tmp_path / "mod").ok().out
    venv.ship({"vllm/a.py": "new\n"})
    assert "may be older" in run_mod(tmp_path / "mod", venv).stdout


def test_a_line_that_moved_in_the_patch_casts_doubt_on_an_older_unlisted_form(catalog):
    _, read = with_two_forms(catalog)
    os.utime(catalog.root / "fix/new", (1e9, 1e9))
    assert [form.caveats for form in read().forms] == [(), ()]
    rewrite(catalog.root / "fix/old", "@@ -1 +1,2 @@\n", "@@ -1,2 +1,3 @@\n elsewhere\n")
    assert [bool(form.caveats) for form in read().forms] == [False, True]


def test_a_comment_in_its_manifest_does_not_revive_an_unlisted_form(catalog):
    write, read = with_two_forms(catalog)
    write("old", "abc")
    for number, name in enumerate(("new", "old")):
        os.utime(catalog.root / "fix" / name, (1e9 + number, 1e9 + number))
    rewrite(catalog.root / "fix/forms/1/form.toml", "[[edit]]", "# for the nightly\n[[edit]]")
    assert len(read().forms) == 1


def test_an_unlisted_form_is_outdated_by_a_dropped_removal(catalog):
    _, read = with_two_forms(catalog)
    form = catalog.root / "fix/new"
    form.write_text(form.read_text().replace("@@ -1 +", "@@ -1,2 +").replace("-new\n", "-new\n-gone\n"))
    for path in (form, catalog.root / "fix/forms/1/form.toml"):
        os.utime(path, (1e9, 1e9))
    assert len(read().forms) == 1


@pytest.mark.parametrize("added", ["ba", ["a", " b"], "abb"])
def test_or_by_a_new_order_or_indent(catalog, added):
    write, read = with_two_forms(catalog)
    write("old", added)
    for name in ("new", "forms/1/form.toml"):
        os.utime(catalog.root / "fix" / name, (1e9, 1e9))
    assert len(read().forms) == 1


def test_a_port_tells_that_it_began_from_a_doubted_form(patchbay, catalog, ship, ported):
    ship("0.2.0", *BUILDS["0.2.0"])
    patchbay("apply", "fix").ok()
    (catalog.root / "fix/forms/digests.json").unlink()
    rewrite(catalog.root / "fix/fix.patch", "timeout=60", "timeout=90")
    for path in (catalog.root / "fix").rglob("*"):
        os.utime(path, (1e9, 1e9))
    ship("0.3.0", "config.timeout", "config.timeout_ms")
    assert "ported from forms/0.2.0" in patchbay("port", "fix").ok().out


def test_a_clone_doubts_an_unlisted_form_that_adds_other_lines(catalog):
    write, read = with_two_forms(catalog)
    write("old", "abc")
    for path in (catalog.root / "fix").rglob("*"):
        os.utime(path, (1e9, 1e9))
    assert [bool(form.caveats) for form in read().forms] == [False, True]
    (catalog.root / "fix/forms/digests.json").write_bytes(digests_text(read().all_forms))
    assert [bool(form.caveats) for form in read().forms] == [False, True]
    write("new", "ab")
    assert [form.caveats for form in read().forms] == [(), ()]


@pytest.mark.parametrize("command", ["port", "edit", "replace"])
def test_a_linked_diff_is_not_swapped_for_a_copy(patchbay, catalog, wipe, ship, tmp_path, command):
    wipe(LONGER, *NEARBY)
    if command != "port":
        ship("0.1.0")
    link, real = catalog.root / "fix.patch", tmp_path / "fix.patch"
    link.rename(real)
    link.symlink_to(real)
    args = ("add", real, "--replace") if command == "replace" else (command, "fix")
    refused = patchbay(*args)
    assert refused.status == 1 and f"{link} is a link" in refused.out + refused.err
    assert link.is_symlink() and os.listdir(catalog.root) == ["fix.patch"]
    real.replace(link)
    shutil.copy(link, real)
    patchbay(*args).ok()


@pytest.mark.parametrize("name", ["patch.toml", "fix.patch"])
def test_a_link_in_a_patchs_folder_is_not_swapped_for_a_copy(patchbay, catalog, ship, ported, name):
    ship("0.1.0")
    link = catalog.root / "fix" / name
    link.rename(link.with_name("mine"))
    link.symlink_to("mine")
    before = files_in(catalog.root)
    assert f"{link} is a link" in patchbay("edit", "fix").err
    assert link.is_symlink() and files_in(catalog.root) == before


def test_an_edit_to_a_file_that_the_forms_share_outdates_none_and_excuses_none(patchbay, venv, catalog, ship):
    manifest = '[[edit]]\nkind = "diff"\nfrom = "a.diff"\n'
    manifest += '[[edit]]\nkind = "add-file"\nfile = "vllm/new.py"\nfrom = "new.py"\n'
    catalog.folder("fix", manifest, {"a.diff": diff(*LONGER), "new.py": "x = 1\n"})
    patchbay("apply", "fix").ok()
    patchbay("revert", "fix").ok()
    ship("0.2.0", *NEARBY)
    patchbay("port", "fix").ok()
    rewrite(catalog.root / "fix/new.py", "1", "2")
    assert state(patchbay) == "pristine"
    rewrite(catalog.root / "fix/a.diff", "timeout=60", "timeout=90")
    assert state(patchbay) == "drifted"


def test_a_diff_beside_an_unrelated_folder_of_diffs_is_not_chosen_by_guess(patchbay, venv, catalog, tmp_path):
    (tmp_path / "fix.patch").write_text(diff(*LONGER))
    patchbay("add", tmp_path / "fix.patch").ok()
    catalog.diff("fix", diff(*NEWER))
    assert state(patchbay) == "invalid"
    patchbay("add", catalog.root / "fix.patch", "--replace").ok()
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, *NEWER)


def test_remove_takes_the_folder_that_a_diff_was_saved_over_too(patchbay, catalog, ported):
    catalog.diff("fix", diff(*NEWER))
    patchbay("remove", "fix").ok()
    assert not os.listdir(catalog.root)


def test_replace_keeps_the_old_patch_whole_and_says_where(patchbay, catalog, ported, tmp_path):
    catalog.folder("fix", (catalog.root / "fix/patch.toml").read_text(), {"NOTES": "mine", "data": "my data"})
    before = files_in(catalog.root / "fix")
    manifest = '[[edit]]\nkind = "add-file"\nfile = "vllm/data"\nfrom = "data"\n'
    Catalog(tmp_path / "new").folder("fix", manifest, {"data": "theirs"})
    said = patchbay("add", tmp_path / "new/fix", "--replace").ok().out
    (kept,) = (catalog.root / "fix/.earlier").iterdir()
    assert str(kept) in said and files_in(kept) | {"NOTES": b"mine"} == before
    assert sorted(os.listdir(catalog.root / "fix")) == [".earlier", "NOTES", "data", "patch.toml"]
    patchbay("add", kept, "--id", "fix", "--replace").ok()
    del before["data"]  # The old patch does not name it.
    assert files_in(catalog.root / "fix").items() >= before.items()


def test_a_stray_file_never_becomes_part_of_a_new_tree(patchbay, catalog, tmp_path):
    catalog.folder("fix", "broken", {"tree/private": "mine"})
    before = files_in(catalog.root)
    manifest = '[[edit]]\nkind = "add-tree"\nfile = "vllm/tree"\nfrom = "tree"\n'
    Catalog(tmp_path / "new").folder("fix", manifest, {"tree/a.py": ""})
    assert patchbay("add", tmp_path / "new/fix", "--replace").status == 1
    assert files_in(catalog.root) == before


def test_an_edit_keeps_the_comments_and_mode_of_a_manifest(patchbay, venv, catalog):
    kept = '# Why: see the ticket.\ntitle = "Mine"  # short\n'
    appended = '\n# The flag.\n[[edit]]\nkind = "append"  # last\nfile = "vllm/b.py"\ncode = "FLAG = 1"\n\n'
    replaced = f'# Longer.\n[[edit]]\nkind = "replace"\nfile = "{PATH}"\nold = "timeout=10"\n'
    catalog.folder("fix", kept + appended + replaced + 'new = "timeout=60"  # measured\n')
    manifest = catalog.root / "fix/patch.toml"
    manifest.chmod(0o640)
    patchbay("edit", "fix").ok()
    text = manifest.read_text()
    assert text.startswith(kept) and appended in text and "# Longer.\n# measured\n[[edit]]" in text
    assert manifest.stat().st_mode & 0o777 == 0o640
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, *NEWER)


def test_the_way_to_port_a_retired_form_again_works(patchbay, venv, ship, index, ported):
    index.publish("0.2.0", {PATH: changed(WORKER, *NEARBY)})
    ship("0.1.0")
    said = patchbay("edit", "fix").ok().out
    run_patchbay(
        *split(next(line for line in said.splitlines() if "patchbay port" in line).split("patchbay ", 1)[1])
    ).ok()
    ship("0.2.0", *NEARBY)
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, *NEARBY, *NEWER)


def test_earlier_texts_are_ordered_by_name_since_a_clone_has_other_file_times(catalog):
    manifest = 'title = "{}"\n[[edit]]\nkind = "append"\nfile = "vllm/b.py"\ncode = "x = 1"\n'
    catalog.folder("fix", manifest.format("now"))
    newest_first = ["2026-02-01-090000-10", "2026-02-01-090000-2", "2026-02-01-090000", "2026-01-31-235959"]
    for checked_out, name in enumerate(newest_first):
        folder = catalog.root / "fix/.earlier" / name
        folder.mkdir(parents=True)
        (folder / "patch.toml").write_text(manifest.format(name))
        os.utime(folder, (checked_out, checked_out))
    patch = read_folder("fix", str(catalog.root / "fix"))
    assert [text.title for text in earlier_texts(patch)] == newest_first[:3]


@pytest.mark.parametrize("change", ["a typo", "a second diff"])
def test_an_applied_text_does_not_pass_for_a_change_that_cannot_be_read(
    patchbay, venv, catalog, ship, tmp_path, change
):
    ship("0.1.0")
    shipped, profile = venv.read(PATH), tmp_path / "profile.toml"
    (tmp_path / "mine.patch").write_text(diff(*LONGER))
    patchbay("add", tmp_path / "mine.patch").ok()
    patchbay("apply", "mine").ok()
    profile.write_text('patches = ["mine"]')
    if change == "a typo":
        rewrite(catalog.root / "mine/patch.toml", "kind", "kinf")
    else:
        catalog.diff("mine", diff(*NEWER))
    for command in (
        ["status", "--check"],
        ["sync", profile, "--check"],
        ["sync", profile],
        ["apply", "mine"],
        ["export", "mine", "--format", "mod", "--output", tmp_path / "mod"],
        ["export", "--all", "--format", "diff", "--output", "-"],
        ["overlay", "mine", "--output", tmp_path / "overlay"],
    ):
        ran = patchbay(*command)
        assert ran.status == 1 and "mine cannot be read" in ran.err, command
    patchbay("revert", "mine").ok()
    assert venv.read(PATH) == shipped
