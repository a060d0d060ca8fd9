"""The scripts of a repository: where they run, and when they did only part of their work."""

import pytest

from tests.support.adding import A, changed
from tests.support.mods import EDIT, make_recipe


@pytest.mark.real
@pytest.mark.parametrize(
    ("script", "at"),
    [
        ('DIR=/etc/fixes/one\nsh "$DIR/step.sh"', None),
        ("sh /opt/fixes/step.sh", None),
        ("cd /etc; cd fixes; sh one/st?p.sh", "/etc/fixes"),
    ],
)
def test_an_installer_finds_its_folder_where_it_expects_it(adding, patchbay, venv, repository, script, at):
    root = repository({"one/install.sh": f"set -e\n{script}\n", "one/step.sh": EDIT})
    added = adding(root, yes=True, at=at)
    assert (added.outcomes, added.patches["one"].unheld) == ([("one", "adopted")], [])
    (root / "one/step.sh").write_text(EDIT.replace("500", "600"))
    patchbay("add", "--changed", "--yes").ok()
    patchbay("apply", "one").ok()
    assert venv.read("vllm/a.py") == changed(A, 5, 600)


@pytest.mark.real
def test_a_path_that_a_script_copies_to_is_not_taken_for_its_folder(adding, repository):
    root = repository({"install.sh": f"cp my.conf /etc/my.conf\n{EDIT}", "my.conf": "x"})
    (effect,) = adding(root, yes=True).ok().patches["repo"].unheld
    assert "/etc/my.conf" in effect


@pytest.mark.real
@pytest.mark.parametrize(("above", "at"), [("$VLLM_ROOT/..", "/etc/fixes"), ("$PWD/..", "/etc/repo")])
def test_at_is_the_installers_own_folder_though_it_names_a_parent(adding, venv, repository, above, at):
    root = repository({"install.sh": f'set -e\ncd "{above}"\n. {at}/step.sh\n', "step.sh": EDIT})
    adding(root, yes=True, at=at).ok().run_next_step()
    assert venv.read("vllm/a.py") == changed(A, 5, 500)


@pytest.mark.real
@pytest.mark.parametrize(
    "folder", ["..", '"$(dirname "$0")/.."', "$(dirname $(dirname $PWD/x))", "/workspace/mods"]
)
def test_a_mod_may_call_into_the_folders_beside_it(adding, patchbay, venv, repository, folder):
    root = repository(
        {
            "mods/one/run.sh": "sh set.sh 5",
            "mods/one/set.sh": 'sed -i "s/^line_$1 = .*/line_$1 = -1/" "$VLLM_ROOT/a.py"',
            "mods/shared/number": "30",
            "mods/two/run.sh": f"set -e; sh {folder}/one/set.sh $(cat {folder}/shared/number)",
        }
    )
    assert adding(root, yes=True).ok().by_file == {
        "mods/one/run.sh": "one",
        "mods/one/set.sh": "one",
        "mods/shared/number": "two",
        "mods/two/run.sh": "two",
    }
    (root / "mods/shared/number").write_text("20")
    patchbay("add", "--changed", "--yes").ok()
    patchbay("apply", "one", "two").ok()
    assert venv.read("vllm/a.py") == changed(changed(A, 5), 20)


@pytest.mark.real
def test_a_mod_is_refused_if_it_would_see_a_file_that_an_earlier_one_removed(adding, tmp_path):
    mods = {"a": f"rm /etc/shells\n{EDIT}", "b": 'test -e /etc/shells || echo "B = 1" >> "$VLLM_ROOT/a.py"'}
    assert adding(make_recipe(tmp_path, "r", mods), yes=True).outcomes == [("a", "adopted"), ("b", "refused")]


STEP = "python3 step.py"


IN_PYTHON = f"import os, subprocess\nos.system({EDIT!r})\n"


@pytest.mark.real
def test_a_step_that_fails_in_silence_makes_a_script_partly_adopted(adding, repository):
    missing = {
        "sh/install.sh": f"#!/bin/sh\n{STEP}\n{EDIT}",
        "excused/install.sh": f"set -e\n{STEP} || true\n{EDIT}",
        "logged/install.sh": f"{STEP} 2>&1 | tee /tmp/log\n{EDIT}",
        "run/install.py": IN_PYTHON + f"subprocess.run({STEP.split()})\n",
        "system/install.py": IN_PYTHON + f"os.system({STEP!r})\n",
        "says/install.sh": f"echo 'WARNING: anchor changed, skipping'\n{EDIT}",
    }
    whole = {
        "asks/install.sh": f"#!/bin/sh\nif {STEP}; then exit; fi\nrm gone 2>/dev/null\n{EDIT}",
        "heeds/install.py": IN_PYTHON
        + f"if os.system({STEP!r}):\n    subprocess.run(['grep', 'x', os.devnull])\n",
    }
    steps = {f"{name.partition('/')[0]}/step.py": "raise SystemExit(3)\n" for name in (*missing, *whole)}
    root = repository({**missing, **whole, **steps})
    outcomes = [
        outcome for name in (*missing, *whole) for _, outcome in adding(root / name, yes=True).outcomes
    ]
    assert outcomes == ["partly adopted"] * len(missing) + ["adopted"] * len(whole)


GUARDED = 'old, new = "gone", "here"\nif old in s and new not in s:\n    s = s.replace(old, new, 1)'


def rewrites(*steps):
    opening = 'import os, pathlib, re\np = pathlib.Path(os.environ["VLLM_ROOT"], "a.py")\ns = p.read_text()'
    return "\n".join([opening, *steps, 'p.write_text(s.replace("line_9 = 9", "line_9 = 90"))\n'])


@pytest.mark.real
def test_a_replacement_that_matches_nothing_makes_a_script_partly_adopted(adding, repository):
    gone = 's = s.replace("gone = 1", "gone = 2")'
    missing = {
        "file/install.py": rewrites(gone),
        "heredoc/install.sh": f"python3 - <<'END'\n{rewrites('s = open(p).read() + chr(10)', gone)}END\n",
        "pattern/install.py": rewrites('s = re.sub(r"gone = \\d", "gone = 2", s, flags=re.M)'),
        "guarded/install.py": rewrites(f'if "gone = 1" in s:\n    {gone}'),
        "guarded-heredoc/install.sh": f"python3 - <<END\n{rewrites(GUARDED)}END\n",
        "loop/install.py": rewrites(
            'for old, new in ("gone", "here"), ("line_3 ", "new_3 "):',
            "    if old not in s:\n        continue\n    s = s.replace(old, new)",
        ),
        "else/install.py": rewrites(f'{GUARDED}\nelse:\n    print("edit 1: skipped")'),
        "helper/install.py": rewrites(
            "def edit(s, old, new):\n    if s.count(old) != 1:\n        return s",
            '    print("patching")\n    return s.replace(old, new)',
            's = edit(s, "gone", "here")',
        ),
        "unchanged/install.py": rewrites('if (t := s.replace("gone", "here")) != s:\n    p.write_text(t)'),
        "searches/install.py": rewrites('if re.search("gone", s):\n    s = re.sub("gone", "here", s)'),
        "counted/install.py": rewrites('s, found = re.subn("gone", "here", s)'),
        "half-checked/install.py": rewrites(
            GUARDED, 's = s.replace("line_3 ", "new_3 ")', 'assert "new_3 " in s'
        ),
        "open/install.py": rewrites(
            'file = open(p, "r+")\ns = file.read()', GUARDED, 'file.write("x = 1")\nfile.close()'
        ),
        "compiled/install.py": rewrites('s = re.compile("gone = .").sub("gone = 2", s)'),
        "bytes/install.py": rewrites('s = p.read_bytes().replace(b"gone = 1", b"gone = 2").decode()'),
        "decoded/install.py": rewrites('s = open(p, "rb").read().decode()', gone),
        "sliced/install.py": rewrites('s = s[:0] + "x = 1" + chr(10) + s[0:]', gone),
        "hedges/install.py": rewrites(f'{GUARDED}\nelse:\n    print("already patched, or another version")'),
        "perl/install.sh": f"perl -pi -e 's/gone/here/' \"$VLLM_ROOT/a.py\"\n{EDIT}",
    }
    whole = {
        "compares/install.py": rewrites('if s.replace("gone", "here") == s:\n    s += "x = 1"'),
        "either/install.py": rewrites('s = s.replace("old_3", "new_3").replace("line_3 ", "new_3 ")'),
        "tidies/install.py": rewrites('s = s.replace("\\r\\n", "\\n").replace("y = 1", "") + "y = 1"'),
        "done/install.py": rewrites('if "new_3" not in s:\n    s = s.replace("line_3 ", "new_3 ")'),
        "upstream/install.py": rewrites('if "old_9" in s:\n    s = s.replace("old_9", "line_8 = 8")'),
        "fallback/install.py": rewrites(f'{GUARDED}\nelse:\n    s += "x = 1"'),
        "first-fit/install.py": rewrites(
            'for old, new in ("gone", "here"), ("line_3 ", "new_3 "):',
            "    if old in s:\n        s = s.replace(old, new)\n        break",
        ),
        "removes/install.py": rewrites('if "stale" in s:\n    s = s.replace("stale", "")'),
        "counts/install.py": rewrites('if not re.compile("gone").subn("here", s)[1]:\n    s += "x = 1"'),
        "slices/install.py": rewrites(f'{GUARDED}\nelse:\n    s = s[:0] + "x = 1" + chr(10) + s[:]'),
        "needless/install.py": rewrites(f'{GUARDED}\nelse:\n    print("not needed on this release")'),
        "probes/install.py": rewrites(f'if "def feature" in s:\n    {gone}'),
        "marker/install.py": rewrites('if "# mine" in s:\n    p.unlink()\n    raise SystemExit'),
        "one-of-two/install.py": rewrites(
            GUARDED, 's = s.replace("line_3 ", "new_3 ")', 'assert "new_3 " in s or "here" in s'
        ),
        "alike/install.py": rewrites(
            'for old in "line_3 = 3\\nline_4 = (4)", "line_3 = 3\\nline_4 = 4":',
            '    if old in s:\n        s = s.replace(old, old + " + 1")',
        ),
        "uses-pattern/install.py": rewrites(
            'three = re.compile(rb"line_3 ")',
            "assert re.search(three, p.read_bytes()) and isinstance(three, re.Pattern)",
            's = three.sub(b"new_3 ", p.read_bytes()).decode()',
        ),
        "matches/install.sh": "perl -0pi -e 's/line_7/seven/' \"$VLLM_ROOT/a.py\"\n",
    }
    root = repository({**missing, **whole})
    # One at a time: together, each would be run again on top of the others.
    outcomes = [pair for folder in root.iterdir() for pair in adding(folder, yes=True).outcomes]
    assert dict(outcomes) == {
        name.partition("/")[0]: "adopted" if name in whole else "partly adopted"
        for name in (*missing, *whole)
    }


@pytest.mark.real
def test_a_partly_adopted_patch_fails_the_gates_while_it_is_on(patchbay, catalog, repository, tmp_path):
    root = repository({"half/run.sh": f"echo 'FAILED: anchor not found'\n{EDIT}", "r.yaml": "mods: [half]\n"})
    patchbay("add", root / "r.yaml", "--yes").ok()
    patchbay("status", "--check").ok()
    patchbay("sync", root / "r.yaml").ok()
    # A recipe's gate asks for the launcher's bytes, and these are the same.
    assert "holds only part" in patchbay("sync", root / "r.yaml", "--check").ok().out
    patchbay("sync", tmp_path / "prod.toml", "--save").ok()
    gates = [("status", "half"), ("status",), ("audit",), ("sync", tmp_path / "prod.toml")]
    for gate in gates:
        ran = patchbay(*gate, "--check")
        assert ran.status == 1 and "half holds only part of its mod" in ran.err
    manifest = catalog.root / "half/patch.toml"
    manifest.write_text(manifest.read_text().replace("partly =", "# partly ="))
    for gate in (*gates, ("sync", root / "r.yaml")):
        patchbay(*gate, "--check").ok()
