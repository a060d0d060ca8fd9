"""`add` of someone's repository: every file ends up in a patch, or has a reason."""

import shlex
import shutil

import pytest

from tests.support.command import run_patchbay
from tests.support.mods import EDIT, make_recipe
from tests.support.venvs import numbered, unified

A = numbered(40)


def changed(text, number, value=-1):
    return text.replace(f"line_{number} = {number}\n", f"line_{number} = {value}\n")


def diff(before, after):
    return unified("vllm/a.py", before, after)


@pytest.fixture
def repository(tmp_path):
    def make(files):
        for name, text in files.items():
            (tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "repo" / name).write_bytes(text.encode())
        return tmp_path / "repo"

    return make


def patches_by_file(ran, root):
    assert all(bool(file["patch"]) != bool(file["reason"]) for file in ran.json["files"])
    return {file["path"].removeprefix(f"{root}/"): file["patch"] for file in ran.json["files"]}


def run_closing_command(ran):
    run_patchbay(*shlex.split(ran.out.rpartition("with: patchbay ")[2])).ok()


@pytest.mark.real
def test_every_file_is_accounted_for(patchbay, venv, repository):
    files = {
        "README.md": ("words", None),
        "install.sh": ("docker build .\n", None),
        "bench/load.py": ("print('site-packages')", None),
        "notes/hello.sh": ("echo hello\n", None),
        "fixes/plain.patch": (diff(A, changed(A, 30)), "plain"),
        "fixes/loose.sh": ('patch -d "$VLLM_ROOT/.." -p1 < "$(dirname "$0")/inner.diff"\n', "loose"),
        "fixes/inner.diff": (diff(A, changed(A, 15)), "loose"),
        "helper/install.sh": (
            "#!/bin/sh\n# install.sh: Add a helper\ncp /etc/x/helper.py $VLLM_ROOT\n",
            "helper",
        ),
        "helper/helper.py": ("H = 1\n", "helper"),
        "helper/unused.patch": (diff(A, changed(A, 1)), None),
        "overlay/vllm/new.py": ("N = 1\n", "overlay"),
        "overlay/vllm/a.py": (A, "overlay"),
    }
    root = repository({name: text for name, (text, _) in files.items()})
    added = patchbay("add", root, "--yes", "--json").ok()
    assert patches_by_file(added, root) == {name: patch for name, (_, patch) in files.items()}
    assert patchbay("status", "--json").patches["helper"]["title"] == "Add a helper"
    said = patchbay("add", root, "--yes", "--replace").ok()
    assert all(name in said.out for name in files)
    run_closing_command(said)
    assert venv.read("vllm/a.py") == changed(changed(A, 30), 15)
    assert (venv.read("vllm/helper.py"), venv.read("vllm/new.py")) == ("H = 1\n", "N = 1\n")


@pytest.mark.real
@pytest.mark.parametrize(
    ("script", "options"),
    [
        ('DIR=/etc/fixes/one\nsh "$DIR/step.sh"', []),
        ("sh /opt/fixes/step.sh", []),
        ("cd /etc; cd fixes; sh one/st?p.sh", ["--at", "/etc/fixes"]),
    ],
)
def test_an_installer_finds_its_folder_where_it_expects_it(patchbay, venv, repository, script, options):
    root = repository({"one/install.sh": f"set -e\n{script}\n", "one/step.sh": EDIT})
    (source,) = patchbay("add", root, "--yes", "--json", *options).ok().json["sources"]
    assert (source["outcome"], source["patch"]["unheld"]) == ("adopted", [])
    (root / "one/step.sh").write_text(EDIT.replace("500", "600"))
    patchbay("add", "--changed", "--yes").ok()
    patchbay("apply", "one").ok()
    assert venv.read("vllm/a.py") == changed(A, 5, 600)


@pytest.mark.real
def test_the_closing_command_has_what_builds_on_another_and_no_rival(patchbay, venv, repository):
    first = changed(A, 5, 500)
    on_top = 'set -e; grep -q 500 "$VLLM_ROOT/a.py"; sed -i s/500/501/ "$VLLM_ROOT/a.py"\n'
    root = repository(
        {"a-top.sh": on_top, "b-first.patch": diff(A, first), "c-rival.patch": diff(A, changed(A, 5))}
    )
    run_closing_command(patchbay("add", root, "--yes").ok())
    assert venv.read("vllm/a.py") == changed(A, 5, 501)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_series_decides_which_diffs_their_order_and_their_options(patchbay, venv, repository, newline):
    first = changed(A, 5, 500)
    second = first.replace("500", "501")
    series = "# a comment\nz/first -p1\n\n#retired.patch\nsecond.patch # why\nback.patch -R\n"
    root = repository(
        {
            "patches/series": series.replace("\n", newline),
            "patches/z/first": diff(A, first),
            "patches/second.patch": diff(first, second),
            "patches/retired.patch": diff(A, changed(A, 20)),
            "patches/back.patch": diff(changed(A, 30), A),
        }
    )
    said = patchbay("add", root).ok()
    assert "retired.patch" in said.out
    run_closing_command(said)
    assert venv.read("vllm/a.py") == changed(second, 30)


@pytest.mark.parametrize("line", ["gone.patch", "one.patch --fuzz=3"])
def test_a_series_stops_at_a_line_that_cannot_be_used(patchbay, repository, line):
    files = {"one.patch": diff(A, changed(A, 5)), "two.patch": diff(A, changed(A, 30))}
    ran = patchbay("add", repository({"series": f"{line}\ntwo.patch\n", **files}), "--json")
    assert ran.status == 1 and [source["outcome"] for source in ran.json["sources"]] == ["refused"] * 2


def test_namesakes_get_their_folders_names_and_a_second_copy_is_passed_over(patchbay, repository):
    one, other = diff(A, changed(A, 5)), diff(A, changed(A, 30))
    root = repository({"a/fix.patch": one, "b/fix.patch": other, "c/fix.patch": one})
    added = patchbay("add", root, "--json").ok()
    found = patches_by_file(added, root)
    assert "patchbay apply fix b-fix --" in added.json["next_step"]
    assert found == {"a/fix.patch": "fix", "b/fix.patch": "b-fix", "c/fix.patch": None}


@pytest.mark.real
def test_a_path_that_a_script_copies_to_is_not_taken_for_its_folder(patchbay, repository):
    root = repository({"install.sh": f"cp my.conf /etc/my.conf\n{EDIT}", "my.conf": "x"})
    (effect,) = patchbay("add", root, "--yes", "--json").ok().json["patch"]["unheld"]
    assert "/etc/my.conf" in effect


@pytest.mark.real
@pytest.mark.parametrize(("above", "at"), [("$VLLM_ROOT/..", "/etc/fixes"), ("$PWD/..", "/etc/repo")])
def test_at_is_the_installers_own_folder_though_it_names_a_parent(patchbay, venv, repository, above, at):
    root = repository({"install.sh": f'set -e\ncd "{above}"\n. {at}/step.sh\n', "step.sh": EDIT})
    run_closing_command(patchbay("add", root, "--yes", "--at", at).ok())
    assert venv.read("vllm/a.py") == changed(A, 5, 500)


def test_a_series_may_lie_beside_the_folder_of_diffs(patchbay, venv, repository):
    root = repository({"series": "back.patch -Rp1\n", "patches/back.patch": diff(changed(A, 30), A)})
    run_closing_command(patchbay("add", root).ok())
    assert venv.read("vllm/a.py") == changed(A, 30)


@pytest.mark.parametrize("other", ["mods/m/run.sh", "config.json"])
def test_a_zip_is_not_cut_down_to_one_of_its_sources(patchbay, repository, tmp_path, other):
    root = repository({"fix.patch": diff(A, changed(A, 30)), other: EDIT})
    ran = patchbay("add", shutil.make_archive(tmp_path / "all", "zip", root), "--yes")
    assert ran.status == 1 and "fix.patch" in ran.err and other.removesuffix("run.sh") in ran.err


@pytest.mark.real
def test_a_mod_is_refused_if_it_would_see_a_file_that_an_earlier_one_removed(patchbay, venv, tmp_path):
    mods = {"a": f"rm /etc/shells\n{EDIT}", "b": 'test -e /etc/shells || echo "B = 1" >> "$VLLM_ROOT/a.py"'}
    ran = patchbay("add", make_recipe(tmp_path, "r", mods), "--yes", "--json")
    assert [source["outcome"] for source in ran.json["sources"]] == ["adopted", "refused"]


STEP = "python3 step.py"
IN_PYTHON = f"import os, subprocess\nos.system({EDIT!r})\n"


@pytest.mark.real
def test_a_step_that_fails_in_silence_makes_a_script_partly_adopted(patchbay, repository):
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
    sources = patchbay("add", *(root / name for name in (*missing, *whole)), "--yes", "--json").json[
        "sources"
    ]
    outcomes = [source["outcome"] for source in sources]
    assert outcomes == ["partly adopted"] * len(missing) + ["adopted"] * len(whole)


GUARDED = 'old, new = "gone", "here"\nif old in s and new not in s:\n    s = s.replace(old, new, 1)'


def rewrites(*steps):
    opening = 'import os, pathlib, re\np = pathlib.Path(os.environ["VLLM_ROOT"], "a.py")\ns = p.read_text()'
    return "\n".join([opening, *steps, 'p.write_text(s.replace("line_9 = 9", "line_9 = 90"))\n'])


@pytest.mark.real
def test_a_replacement_that_matches_nothing_makes_a_script_partly_adopted(patchbay, repository):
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
    outcomes = {
        source["id"]: source["outcome"] for source in patchbay("add", root, "--yes", "--json").json["sources"]
    }
    assert outcomes == {
        name.partition("/")[0]: "adopted" if name in whole else "partly adopted"
        for name in (*missing, *whole)
    }


def test_the_closing_lines_name_what_the_command_leaves_out(patchbay, repository):
    stale = diff(changed(A, 20), changed(A, 20, 7))
    said = patchbay("add", repository({"fits.patch": diff(A, changed(A, 5)), "stale.patch": stale})).ok()
    assert "The next step leaves out stale." in said.out and "Put 1 of the 2 on with:" in said.out
    run_closing_command(said)
    assert "`status --check` fails on stale" in said.out and patchbay("status", "--check").status == 1
    patchbay("remove", "stale", "--yes").ok()
    patchbay("status", "--check").ok()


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


def test_a_file_that_only_has_a_name_of_vllms_replaces_nothing(patchbay, venv, repository):
    (venv.site / "vllm/decode.py").write_text(f"{A}def decode(): ...\n")
    files = {
        "fix.patch": diff(A, changed(A, 30)),
        "tool/__init__.py": "",
        "tool/vllm/__init__.py": "from tool.vllm.a import Adapter\n",
        "tool/vllm/a.py": "class Adapter: ...\n",
        "kernels/decode_sparse.py": f"{A}def decode_sparse(): ...\n",
        "overlay/vllm/__init__.py": '"""So that the tests can import it."""\n',
        "overlay/vllm/new.py": "N = 1\n",
        "overlay/vllm/a.py": changed(A, 5),
    }
    root = repository(files)
    found = patches_by_file(patchbay("add", root, "--json").ok(), root)
    taken = {"fix.patch": "fix", "overlay/vllm/new.py": "overlay", "overlay/vllm/a.py": "overlay"}
    assert found == {**dict.fromkeys(files), **taken}


HEADER = "# SPDX-License-Identifier: Apache-2.0\n# SPDX-FileCopyrightText: the vLLM project\n"


@pytest.mark.parametrize("names", [["small.py"], ["new.py"], ["small.py", "__init__.py", "Dockerfile"]])
def test_a_folder_is_no_tree_of_copies_by_its_name(patchbay, venv, repository, names):
    venv.ship({"vllm/a.py": A, "vllm/small.py": f"{HEADER}THEIRS = 1\n"})
    own = {f"deploy/vllm/{name}": f"{HEADER}OURS = 1\n" for name in names}
    root = repository({"fix.patch": diff(A, changed(A, 30)), **own})
    added = patchbay("add", root, "--json").ok()
    assert patches_by_file(added, root) == {"fix.patch": "fix", **dict.fromkeys(own)}
    assert "--at" in added.out and patchbay("add", root / "deploy/vllm" / names[0]).status == 1
    patchbay("add", root / "deploy/vllm", "--at", "vllm", "--id", "meant").ok()
    patchbay("apply", "meant").ok()
    assert venv.read(f"vllm/{names[0]}") == f"{HEADER}OURS = 1\n"


def test_only_what_belongs_to_the_package_rides_along_with_a_copy(patchbay, venv, repository):
    venv.ship({"vllm/a.py": A, "vllm/b.py": numbered(20, "other")})
    files = {
        "vllm/a.py": (changed(A, 5), "repo"),
        "vllm/new.py": ("TABLE = 'table.yaml'\n", "repo"),
        "vllm/table.yaml": ("x: 1\n", "repo"),
        "vllm/configs/tuned.json": ("{}\n", "repo"),
        "vllm/b.py": ("UNRELATED = 1\n", None),
        "vllm/Dockerfile.rocm": ("FROM x\n", None),
        "vllm/config.yaml": ("port: 1\n", None),
        "vllm/fix.patch": (diff(A, changed(A, 30)), "fix"),
    }
    root = repository({name: text for name, (text, _) in files.items()})
    found = patches_by_file(patchbay("add", root, "--json").ok(), root)
    assert found == {name: patch for name, (_, patch) in files.items()}


@pytest.mark.parametrize(
    "launch",
    [
        "( true; \\\n  nohup vllm serve m & )",
        'A=1 B="x y" timeout 60 .venv/bin/vllm serve m',
        "while :; do python3 -m vllm.entrypoints.openai.api_server; done",
    ],
)
def test_a_launcher_called_run_sh_does_not_own_its_repository(patchbay, repository, launch):
    root = repository({"run.sh": launch, "fix.patch": diff(A, changed(A, 30))})
    assert patches_by_file(patchbay("add", root, "--json").ok(), root) == {"run.sh": None, "fix.patch": "fix"}


@pytest.mark.real
def test_a_patch_that_an_earlier_one_needs_is_not_said_to_be_left_out(patchbay, repository):
    on_top = 'set -e; grep -q 500 "$VLLM_ROOT/a.py"; sed -i s/500/501/ "$VLLM_ROOT/a.py"\n'
    root = repository({"a-top.sh": on_top, "b-first.patch": diff(A, changed(A, 5, 500))})
    said = patchbay("add", root, "--yes").ok().out
    assert "leaves" not in said and "apply a-top b-first" in said


@pytest.mark.real
def test_a_lone_partly_adopted_source_has_a_next_step(patchbay, venv, repository):
    root = repository({"half/run.sh": f"echo 'FAILED: anchor not found'\n{EDIT}"})
    said = patchbay("add", root, "--yes").ok()
    assert "Put that part on" in said.out
    run_closing_command(said)
    assert venv.read("vllm/a.py") == changed(A, 5, 500)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_catalog_and_add_read_a_series_alike(patchbay, venv, repository, encoding):
    root = repository({"back.patch": diff(changed(A, 5), A)})
    (root / "series").write_text("back.patch -R  # from Andr\xe9\n", encoding)
    run_closing_command(patchbay("add", root).ok())
    assert venv.read("vllm/a.py") == changed(A, 5)
    patchbay("revert", "back").ok()
    run_patchbay("--env", venv.root, "--patches", root, "apply", "back").ok()
    assert venv.read("vllm/a.py") == changed(A, 5)


def test_a_folder_that_is_used_as_a_catalog_obeys_its_series(venv, repository):
    (venv.site / "vllm/core").mkdir()
    (venv.site / "vllm/core/a.py").write_text(A)
    back = unified("vllm/core/a.py", changed(A, 5), A)
    root = repository({"series": "back.patch -R -p3\nodd.patch -F3\n", "back.patch": back, "odd.patch": back})
    where = ("--env", venv.root, "--patches", root)
    assert run_patchbay(*where, "apply", "odd").status != 0
    run_patchbay(*where, "apply", "back").ok()
    assert (venv.read("vllm/a.py"), venv.read("vllm/core/a.py")) == (changed(A, 5), A)


@pytest.mark.parametrize(
    ("path", "options", "patched"),
    [
        ("core/a.py", "-p2", "vllm/a.py"),
        ("core/a.py", "-R -p 2", "vllm/a.py"),
        ("core/a.py", "", "vllm/core/a.py"),
        ("core/a.py", "--strip=2", "vllm/core/a.py"),  # quilt adds its own -p1
        ("a.py", "-p1 # not -p0", "vllm/a.py"),
        ("vllm/core/a.py", "-p3", "vllm/a.py"),
        ("x/y/core/a.py", "-p3", "vllm/core/a.py"),
    ],
)
def test_a_series_strips_paths_as_quilt_does(patchbay, venv, repository, path, options, patched):
    (venv.site / "vllm/core").mkdir()
    (venv.site / "vllm/core/a.py").write_text(A)
    sides = (changed(A, 5), A) if "-R" in options else (A, changed(A, 5))
    series = f"empty.patch\none.patch {options}\n"
    root = repository({"series": series, "empty.patch": "", "one.patch": unified(path, *sides)})
    run_closing_command(patchbay("add", root).ok())
    assert [name for name in ("vllm/a.py", "vllm/core/a.py") if venv.read(name) != A] == [patched]


@pytest.mark.parametrize(("path", "level"), [("vllm/new.py", 2), ("x/new.py", 2), ("vllm/new.py", 1)])
def test_a_stripped_new_file_goes_into_vllm(patchbay, venv, repository, path, level):
    root = repository({"series": f"one.patch -p{level}", "one.patch": unified(path, None, "N = 1\n")})
    run_closing_command(patchbay("add", root).ok())
    assert venv.read("vllm/new.py") == "N = 1\n"


def test_only_the_patch_that_it_collides_with_is_named(patchbay, repository):
    lines = {"innocent": changed(A, 30), "guilty": changed(A, 5), "late": changed(A, 5, 2)}
    root = repository({f"{name}.patch": diff(A, text) for name, text in lines.items()})
    assert "collides with guilty.\n" in patchbay("add", root).ok().out.replace("\n    ", " ")


@pytest.mark.real
@pytest.mark.parametrize(
    "folder", ["..", '"$(dirname "$0")/.."', "$(dirname $(dirname $PWD/x))", "/workspace/mods"]
)
def test_a_mod_may_call_into_the_folders_beside_it(patchbay, venv, repository, folder):
    root = repository(
        {
            "mods/one/run.sh": "sh set.sh 5",
            "mods/one/set.sh": 'sed -i "s/^line_$1 = .*/line_$1 = -1/" "$VLLM_ROOT/a.py"',
            "mods/shared/number": "30",
            "mods/two/run.sh": f"set -e; sh {folder}/one/set.sh $(cat {folder}/shared/number)",
        }
    )
    assert patches_by_file(patchbay("add", root, "--yes", "--json").ok(), root) == {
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
def test_mods_that_depend_on_their_order_go_on_with_one_command(patchbay, venv, repository):
    def step(old, new):
        return f'set -e; grep -q "= {old}$" $VLLM_ROOT/a.py; sed -i "s/= {old}$/= {new}/" $VLLM_ROOT/a.py'

    root = repository({"a/run.sh": step(501, 502), "b/run.sh": step(500, 501), "c/run.sh": step(5, 500)})
    run_closing_command(patchbay("add", root, "--yes").ok())
    assert venv.read("vllm/a.py") == changed(A, 5, 502)


@pytest.mark.parametrize(
    "plugin",
    [
        {"acme/__init__.py": "", "acme/core/b.py": changed(A, 5)},
        {"acme/__init__.py": "", "acme/own/__init__.py": "", "acme/own/b.py": changed(A, 5)},
        {"acme/ops.py": "FAST = 1\n", "acme/own/b.py": f"from acme.ops import FAST\n{A}"},
        {"acme/__init__.py": "", "acme/own/b.py": changed(A, 5)},
        {"acme/ops.py": "FAST = 1\n", "acme/vllm/core/b.py": f"from acme.ops import FAST\n{A}"},
        {"acme/__init__.py": "", "models/b.py": f"import acme\n{A}"},
        {"plugin.py": 'MODEL = "b_acme:Model"\n', "b_acme.py": changed(A, 5)},
        {"plugin.py": "from b_acme import Model\n", "b_acme.py": changed(A, 5)},
        {"serve.sh": "vllm serve m --tool-parser-plugin own/b_acme.py\n", "own/b_acme.py": changed(A, 5)},
    ],
    ids=["vllms-layout", "own-layout", "namespace", "gap", "vllm", "importer", "string", "import", "flag"],
)
def test_a_plugins_file_that_began_as_a_copy_replaces_nothing(patchbay, venv, repository, plugin):
    venv.ship({"vllm/a.py": numbered(9, "other"), "vllm/core/b.py": A})
    root = repository({**plugin, "fix.patch": unified("vllm/core/b.py", A, changed(A, 30))})
    added = patchbay("add", root, "--json").ok()
    assert patches_by_file(added, root) == {"fix.patch": "fix", **dict.fromkeys(plugin)}
    copy = root / list(plugin)[-1]
    (reason,) = [file["reason"] for file in added.json["files"] if file["path"] == str(copy)]
    assert "own modules" in reason and "--at" in reason
    if copy.is_relative_to(root / "acme"):
        assert "--at vllm/core/b.py" in patchbay("add", copy).err
    patchbay("add", copy, "--at", "vllm/core/b.py").ok()


def test_an_overlay_inside_a_package_is_still_one(patchbay, venv, repository):
    copy = changed(A, 5)
    root = repository({"acme/__init__.py": "", "acme/ops.py": "FAST = 1\n", "acme/vllm/a.py": copy})
    run_closing_command(patchbay("add", root).ok())
    assert venv.read("vllm/a.py") == copy


def test_a_copy_that_a_file_puts_in_place_is_taken_though_it_is_imported(patchbay, venv, repository):
    files = {
        "a_fixed.py": changed(A, 5),
        "demo.py": "import a_fixed\n",
        "Dockerfile": "COPY a_fixed.py \\\n  /opt/site-packages/vllm/a.py\n",
        "setup.py": "import setuptools, sysconfig\nopen('version', 'w').write('1')\n",
    }
    run_closing_command(patchbay("add", repository(files)).ok())
    assert venv.read("vllm/a.py") == changed(A, 5)


@pytest.mark.parametrize("edit", ["a.py", "fix.patch"])
@pytest.mark.parametrize(
    ("use", "module"),
    [
        ('BACKEND = "vllm.core.extra.Backend"', "new/extra.py"),
        ("from vllm.core import b, extra", "new/extra.py"),
        ('PARSERS = ["extra"]', "vllm/core/extra.py"),
    ],
)
def test_a_module_goes_in_with_the_edit_that_names_it(patchbay, venv, repository, edit, use, module):
    venv.ship({"vllm/a.py": A, "vllm/core/b.py": "B = 1\n"})
    text = f"{use}\n{A}"
    root = repository({edit: text if edit == "a.py" else diff(A, text), module: "N = 1\n"})
    run_closing_command(patchbay("add", root).ok())
    assert (venv.read("vllm/a.py"), venv.read("vllm/core/extra.py")) == (text, "N = 1\n")


@pytest.mark.parametrize("edit", ["fix/a.py", "fix.patch", pytest.param("fix.sh", marks=pytest.mark.real)])
@pytest.mark.parametrize(("use", "at"), [("import extra", "extra.py"), ('P = ["extra"]', "vllm/PATH.py")])
def test_an_edit_is_left_out_while_its_module_has_no_place(patchbay, repository, edit, use, at):
    forms = {
        "fix/a.py": f"{A}{use}\n",
        "fix.patch": diff(A, f"{A}{use}\n"),
        "fix.sh": f"echo '{use}' >> $VLLM_ROOT/a.py\n",
    }
    other = diff(A, A.replace("line_5 = 5", "import os.path"))
    files = {edit: forms[edit], "other.patch": other, "new/extra.py": "N = 1\n", "new/path.py": "N = 1\n"}
    said = " ".join(patchbay("add", repository(files), "--yes").ok().out.split())
    assert "It needs new/extra.py" in said and f"extra.py --at {at}" in said
    assert "The next step leaves out fix." in said and "apply other" in said


@pytest.mark.real
def test_a_module_goes_in_with_the_script_that_names_it(patchbay, venv, repository):
    script = """echo 'B = "vllm.extra.Backend"' >> $VLLM_ROOT/a.py\n"""
    root = repository({"fix.sh": script, "new/extra.py": "N = 1\n"})
    run_closing_command(patchbay("add", root, "--yes").ok())
    assert "vllm.extra" in venv.read("vllm/a.py") and venv.read("vllm/extra.py") == "N = 1\n"


MODELS = "vllm/model_executor/models"
REGISTRY = f'{A}_MODELS = {{\n    "Old": ("old", "Old"),\n}}\n'
REGISTERED = REGISTRY.replace("{\n", '{\n    "New": (\n        "old_v2",\n        "Old",\n    ),\n')
REGISTRY_DIFF = unified(f"{MODELS}/registry.py", REGISTRY, REGISTERED)
OLD_MODEL = f"{numbered(30, 'layer')}class Old: ...\n"


@pytest.mark.parametrize("model", ["class Old: ...\n", OLD_MODEL], ids=["new", "derived"])
@pytest.mark.parametrize(
    ("edit", "folder"),
    [
        ("registry.py", "."),
        ("models/registry.py", "models"),
        ("patches/registry.py", "model"),
        ("registry.patch", "model"),
        ("registry.patch", MODELS),
    ],
)
def test_a_registered_model_goes_in_with_its_entry(patchbay, venv, repository, edit, folder, model):
    venv.ship({f"{MODELS}/registry.py": REGISTRY, f"{MODELS}/old.py": OLD_MODEL})
    files = {
        edit: REGISTERED if edit.endswith(".py") else REGISTRY_DIFF,
        f"{folder}/old_v2.py": f"from .parts import PART\n{model}",
        f"{folder}/parts.py": "PART = 1\n",
    }
    run_closing_command(patchbay("add", repository(files)).ok())
    found = [venv.read(f"{MODELS}/{name}.py") for name in ("registry", "old_v2", "parts", "old")]
    assert found == [REGISTERED, f"from .parts import PART\n{model}", "PART = 1\n", OLD_MODEL]
    patchbay("status", "--check").ok()


def test_an_entry_without_its_model_fails_the_check(patchbay, venv, repository):
    venv.ship({f"{MODELS}/registry.py": REGISTRY})
    run_closing_command(patchbay("add", repository({"registry.patch": REGISTRY_DIFF})).ok())
    ran = patchbay("status", "--check")
    assert ran.status == 1 and "no module vllm.model_executor.models.old_v2" in ran.out + ran.err


def test_only_a_deep_path_or_a_real_import_places_a_new_module(patchbay, venv, repository):
    venv.ship({"vllm/a.py": A, "vllm/v1/core/b.py": "B = 1\n"})
    files = {
        "fix.patch": (diff(A, f"from vllm.v1.core import b\n{A}"), "fix"),
        "vllm/v1/core/new.py": ("N = 1\n", "new"),
        "vllm/v1/shallow.py": ("N = 1\n", None),
        "tool/core.py": ("N = 1\n", None),
    }
    root = repository({name: text for name, (text, _) in files.items()})
    found = patches_by_file(patchbay("add", root, "--json").ok(), root)
    assert found == {name: patch for name, (_, patch) in files.items()}


def test_an_original_beside_its_edited_copy_is_passed_over(patchbay, repository):
    root = repository({"original/a.py": A, "patched/a.py": changed(A, 5)})
    found = patches_by_file(patchbay("add", root, "--json").ok(), root)
    assert found == {"original/a.py": None, "patched/a.py": "patched"}
