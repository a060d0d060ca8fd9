import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.command import COMMAND, run_patchbay
from tests.support.containers import Engine
from tests.support.exports import A, changing, export, run_mod, several, succeeds
from tests.support.programs import require
from tests.support.venvs import Venv, unified
from tests.support.writes import tree

AWKWARD_NAME = 'vllm/it\'s $(mkdir ran) `x` {{ 1 + 1 }} "é".py'
AWKWARD = {
    "vllm/crlf.py": b"\xef\xbb\xbfa = 1\r\nx = 1\r\n",
    "vllm/latin.py": b"# coding: latin-1\ns = '\xe9'\nx = 1",
    "vllm/repeats.py": b"pass\n" * 20 + b"x = 1\n" + b"pass\n" * 20,
    AWKWARD_NAME: b"x = 1\n",
}


@pytest.fixture
def other(tmp_path):
    return Venv(tmp_path / "other {{ venv }} $x")


@pytest.fixture
def awkward(venv, other, catalog):
    """The patch `awkward`, with every kind of file and name that a format might garble."""
    for each in (venv, other):
        each.ship(
            {**AWKWARD, "vllm/empty.py": "", "vllm/gone.py": "gone = 1\n", "vllm/emptied.py": "e = 1\n"}
        )
    edits = [f'kind = "replace"\nfile = {json.dumps(path)}\nold = "x = 1"\nnew = "x = 2"' for path in AWKWARD]
    edits += [
        'kind = "append"\nfile = "vllm/empty.py"\ncode = "z = 1"',
        'kind = "add-tree"\nfile = "extra"\nfrom = "extra"',
        'kind = "diff"\nfrom = "gone.diff"',
    ]
    gone = unified("vllm/gone.py", "gone = 1\n", None) + unified("vllm/emptied.py", "e = 1\n", "e = 2\n")
    catalog.folder(
        "awkward",
        'title = "{{ x }}\\nRUN false"\n' + "".join(f"[[edit]]\n{edit}\n" for edit in edits),
        {"extra/__init__.py": "", "extra/data.bin": bytes(range(256)), "gone.diff": gone},
    )


@pytest.mark.parametrize("tool", ["git apply", "patch -p1 --binary --fuzz=0 -i", "patch -p1 -i", "mod"])
def test_every_byte_comes_out_as_apply_writes_it(awkward, patchbay, venv, other, tmp_path, tool):
    output = export(patchbay, "mod" if tool == "mod" else "diff", tmp_path / "out", "awkward")
    if tool == "mod":
        ran = run_mod(output, other)
    else:
        require(tool.split()[0])
        ran = subprocess.run(
            [*tool.split(), output], cwd=other.site, capture_output=True, stdin=subprocess.DEVNULL
        )
    assert ran.returncode == 0, (ran.stdout, ran.stderr)
    patchbay("apply", "awkward").ok()
    assert other.contents() == venv.contents()
    assert not list(tmp_path.rglob("ran"))


def test_a_diff_on_stdout_is_the_same_bytes(awkward, patchbay, venv, catalog, tmp_path):
    arguments = [
        "--env",
        venv.root,
        "--patches",
        catalog.root,
        "export",
        "awkward",
        "--format=diff",
        "-o",
        "-",
    ]
    saved = export(patchbay, "diff", tmp_path / "out", "awkward").read_bytes()
    assert subprocess.check_output([*COMMAND, *arguments]) == saved


@pytest.mark.parametrize("form", ["mod", "diff", "dockerfile", "ansible"])
def test_an_export_only_reads_and_is_the_same_whether_or_not_applied(patchbay, venv, catalog, tmp_path, form):
    several(catalog)
    before = tree(venv.site, times=True)
    first = export(patchbay, form, tmp_path / "first/out", "several", "--read-only")
    assert tree(venv.site, times=True) == before
    patchbay("apply", "several").ok()
    ran = patchbay("export", "--all", "--format", form, "--output", tmp_path / "second/out", "--json").ok()
    assert tree(first) == tree(tmp_path / "second/out")
    assert ran.json["environments"][0]["export"]["files"] == ["vllm/a.py", "vllm/b.py", "vllm/new/c.py"]


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["drifted"], 1, "drifted is drifted"),
        (["broken"], 1, "vllm/a.py:5:"),
        (["upstream"], 1, "nothing to export"),
        (["--all"], 1, "No patch is applied"),
        (["sevral"], 2, "Did you mean several?"),
        ([], 2, "Name the patches"),
        (["several", "--base", "x\nRUN false"], 2, "not the name of an image"),
        (["several", "--output", "-"], 2, "Only a diff"),
        (["several", "--output", "catalog"], 1, "already exists"),
        (["several", "--output", "catalog/several.patch/x"], 1, "Cannot write"),
        (["several", "--output", "site/out"], 1, "inside the environment"),
    ],
)
def test_a_refused_export_leaves_nothing(
    patchbay, venv, catalog, tmp_path, monkeypatch, arguments, status, said
):
    several(catalog)
    catalog.diff("drifted", unified("vllm/a.py", changing(A, 6), changing(A, 5, 6)))
    catalog.diff("broken", unified("vllm/a.py", A, A.replace("line_5 = 5", "return")))
    catalog.diff("upstream", unified("vllm/a.py", changing(A, 20), A))
    (tmp_path / "site").symlink_to(venv.site)
    monkeypatch.chdir(tmp_path)
    before = tree(tmp_path)
    ran = patchbay("export", "--format", "dockerfile", "--output", "out", *arguments)
    assert (ran.status, tree(tmp_path)) == (status, before)
    assert said in ran.err


@pytest.mark.real
def test_the_role_reports_changed_truly_and_honours_check_mode(awkward, patchbay, venv, other, tmp_path):
    (ansible,) = require(os.path.join(os.path.dirname(sys.executable), "ansible-playbook"))
    export(patchbay, "ansible", tmp_path / "the roles/vllm_patches", "awkward")
    text = (
        f"- hosts: all\n  gather_facts: false\n  roles: [vllm_patches]\n  vars:\n"
        f"    patchbay_env: !unsafe {json.dumps(str(other.root))}\n    patchbay_python: {sys.executable}\n"
    )
    variables = os.environ | {
        "ANSIBLE_HOME": str(tmp_path / "home"),
        "ANSIBLE_REMOTE_TEMP": str(tmp_path / "remote"),
        "ANSIBLE_ROLES_PATH": str(tmp_path / "the roles"),
        "LC_ALL": "C.UTF-8",
    }

    def play(*options, keywords=""):
        (tmp_path / "play.yml").write_text(text + keywords)
        command = [ansible, "--inventory=localhost,", "--connection=local", "play.yml", *options]
        ran = subprocess.run(
            command, cwd=tmp_path, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        print(ran.stdout, ran.stderr)
        return " ".join(re.findall(r"\b(?:changed|failed)=\d", ran.stdout))

    before = tree(other.site)
    assert (play("--check"), tree(other.site)) == ("changed=1 failed=0", before)
    assert (play(keywords="  check_mode: true\n"), tree(other.site)) == ("changed=1 failed=0", before)
    assert play() == "changed=1 failed=0"
    assert [play(), play("--check")] == ["changed=0 failed=0"] * 2
    patchbay("apply", "awkward").ok()
    assert other.contents() == venv.contents()
    other.edit(AWKWARD_NAME, "x = 2", "x = 3")
    assert play() == "changed=0 failed=1"


@pytest.mark.real
def test_the_dockerfile_bakes_the_patches_into_an_image(patchbay, venv, catalog, tmp_path, monkeypatch):
    several(catalog)
    with Engine() as engine:
        engine.use(monkeypatch)
        image = engine.image(venv)
        on_image = ["--on", f"image:{image}", "--patches", catalog.root]
        context = export(
            lambda *args: run_patchbay(*on_image, *args), "dockerfile", tmp_path / "ctx", "several"
        )
        build = ["podman", "build", "--pull=never", "--network=none", "--tag=localhost/baked", context]
        assert "missing" not in subprocess.run(build, capture_output=True, text=True, check=True).stderr
        name = engine.start("localhost/baked")
        assert engine.read(name, "vllm/a.py") == changing(A, 5, 30)
        run_patchbay("--on", f"podman:{name}", "revert", "several").ok()
        assert engine.read(name, "vllm/b.py") == venv.read("vllm/b.py")


MODES = (
    "diff --git a/vllm/a.py b/vllm/a.py\nold mode 100644\nnew mode 100755\n"
    "diff --git a/vllm/b.py b/vllm/b.py\nold mode 100755\nnew mode 100644\n"
)


@pytest.mark.parametrize("tool", ["apply", "overlay", "mod", "git apply", "patch -p1 -i"])
def test_a_patch_of_modes_alone_sets_and_clears_the_execute_bit(patchbay, venv, catalog, tmp_path, tool):
    def programs(root=venv.site):
        return [name for name in ("a", "b") if os.access(root / f"vllm/{name}.py", os.X_OK)]

    (venv.site / "vllm/b.py").chmod(0o755)
    catalog.diff("p", MODES)
    assert patchbay("status", "--json").patches["p"]["state"] == "pristine"
    if tool == "overlay":
        patchbay("overlay", "p", "--output", tmp_path / "out").ok()
        assert programs(tmp_path / "out") == ["a"]
        return
    if tool == "apply":
        patchbay("apply", "p").ok()
    elif tool == "mod":
        mod = export(patchbay, "mod", tmp_path / "out", "p")
        assert [succeeds(run_mod(mod, venv)) for _ in range(2)] == ["changed", "unchanged"]
    else:
        output = export(patchbay, "diff", tmp_path / "out", "p")
        subprocess.run([*tool.split(), output], cwd=venv.site, check=True, capture_output=True)
    assert programs() == ["a"]
    if tool in ("apply", "mod"):
        assert patchbay("status", "--json").patches["p"]["state"] == "patched"
        for command, expected in ((["undo"], "b"), (["redo"], "a"), (["revert", "p"], "b")):
            patchbay(*command).ok()
            assert programs() == [expected]


def test_a_file_that_becomes_a_folder_is_exported_for_tools_that_can_do_it(
    patchbay, venv, other, catalog, tmp_path
):
    for each in (venv, other):
        each.ship({"vllm/data": "d\n"})
    catalog.diff("p", unified("vllm/data/x", None, "x\n") + unified("vllm/data", "d\n", None))
    succeeds(run_mod(export(patchbay, "mod", tmp_path / "mod", "p"), other))
    assert "git apply" in patchbay("export", "p", "--format", "diff", "--output", tmp_path / "out").ok().out
    subprocess.run(["git", "apply", tmp_path / "out"], cwd=venv.site, check=True)
    assert venv.read("vllm/data/x") == other.read("vllm/data/x") == "x\n"
