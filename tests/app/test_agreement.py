"""The app and the command line, given the same install and the same request, end in the same place."""

import re
import shlex
import shutil

import pytest

from tests.support.app import opened
from tests.support.app_samples import A, B
from tests.support.command import run_patchbay
from tests.support.venvs import Venv, unified


def outcome(venv, catalog):
    def read(*words):
        return run_patchbay("--env", venv.root, "--patches", catalog.root, *words, "--json")

    history = read("log").json["environments"][0]["history"]
    states = {patch_id: patch["state"] for patch_id, patch in read("status").patches.items()}
    return venv.contents(), states, [(entry["action"], entry["summary"]) for entry in history]


@pytest.mark.parametrize(
    ("keys", "command"),
    [
        ("j space w enter", "apply beta"),
        ("x", "revert alpha"),
        ("z", "undo"),
        ("X enter", "revert --all"),
        ("L p . t o m l enter w enter", "sync p.toml"),
        ("a x enter", "restore vllm/stray.py"),
        ("/ r i v a l enter space w enter", "apply rival"),
    ],
)
async def test_a_key_does_what_its_command_does(tmp_path, monkeypatch, two_patches, keys, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.toml").write_text('patches = ["beta"]\n')
    two_patches.diff("rival", unified("vllm/a.py", A, A.replace("line_5 = 5", "line_5 = 'V'")))
    by_key, by_command = twins = [Venv(tmp_path / name) for name in ("key", "command")]
    for venv in twins:
        run_patchbay("--env", venv.root, "--patches", two_patches.root, "apply", "alpha").ok()
        venv.write("vllm/stray.py", "stray = 1\n")
    start = outcome(by_key, two_patches)
    async with opened(by_key.root, patches=[two_patches.root]) as operator:
        await operator.press(*keys.split())
    ran = run_patchbay("--env", by_command.root, "--patches", two_patches.root, *command.split())
    assert outcome(by_key, two_patches) == outcome(by_command, two_patches)
    assert (outcome(by_key, two_patches) == start) == (ran.status != 0) == ("rival" in command)


async def test_both_show_the_same_states_and_the_same_audit(app, venv, catalog, patchbay):
    catalog.diff("unreadable", "nonsense")
    patchbay("apply", "alpha").ok()
    venv.write("vllm/b.py", B.replace("other_30 = 30", "other_30 = 0"))
    venv.write("vllm/stray.py", "stray = 1\n")
    states = {patch_id: patch["state"] for patch_id, patch in patchbay("status", "--json").patches.items()}
    audited = patchbay("audit", "--json").json["environments"][0]["files"]
    async with app(size=(120, 40)) as operator:
        listed = re.findall(r"^│[ ▌]\S (\w+) +([\w-]+) ", operator.screen, re.MULTILINE)
        assert {patch_id: state for state, patch_id in listed} == states
        rows = re.findall(r"(modified|added) +\S*?(\w+\.py) .*([●▲])", await operator.press("a"))
    assert sorted(rows) == sorted(
        (file["change"], file["path"].removeprefix("vllm/"), "●" if file["explained"] else "▲")
        for file in audited
    )


@pytest.mark.parametrize(
    ("key", "answers"),
    [
        ("A", ["two words.diff", "added", "-a 'title'"]),
        ("C", ["captured", "It's mine", "vllm/stray.py"]),
        ("E", ["made here", None, "alpha beta"]),
        ("O", ["made here", "beta"]),
    ],
)
async def test_the_command_copied_from_a_form_makes_the_same_files(
    venv, two_patches, tmp_path, monkeypatch, key, answers
):
    def take_what_was_made():
        (folder,) = {*tmp_path.iterdir(), *two_patches.root.iterdir()} & set(products)
        files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        shutil.rmtree(folder)
        return {path: content for path, content in files.items() if "receipt" not in path.name}

    products = [tmp_path / "made here", two_patches.root / "added", two_patches.root / "captured"]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "two words.diff").write_text(unified("vllm/b.py", B, "first = 1\n" + B))
    venv.write("vllm/stray.py", "stray = 1\n")
    async with opened(venv.root, patches=[two_patches.root]) as operator:
        await operator.press(key)
        await operator.fill_in(*answers)
        command = operator.app.session.last_command
    by_form = take_what_was_made()
    shutil.rmtree(venv.site / ".patchbay", ignore_errors=True)  # It would remember a capture.
    monkeypatch.chdir("/")
    run_patchbay(*shlex.split(command)[1:]).ok()
    assert take_what_was_made() == by_form != {}
