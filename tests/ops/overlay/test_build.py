import hashlib
import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from patchbay._ops.demo.sample import build_sample
from patchbay._ops.dialogue import CancelledError
from patchbay._ops.environments import Scope
from patchbay._ops.overlay import build
from tests.support.command import run_patchbay
from tests.support.containers import SITE, VENV, Engine
from tests.support.sshd import Sshd
from tests.support.venvs import numbered, unified
from tests.support.watching import Watcher

HOOK = '[[edit]]\nkind = "runtime-hook"\nmodule = "vllm.b"\nfrom = "hook.py"\nfunction = "mark"\n'
TREE = '[[edit]]\nkind = "add-tree"\nfile = "extra"\nfrom = "extra"\n'


def replace(old, new, head=""):
    return f'{head}\n[[edit]]\nkind = "replace"\nfile = "vllm/a.py"\nold = "{old}"\nnew = "{new}"\n'


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def hashed(files):
    return {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}


@pytest.fixture(autouse=True)
def patches(catalog):
    catalog.folder("five", replace("line_5 = 5", "line_5 = 'five'"))
    catalog.folder("tree", TREE, {"extra/__init__.py": "", "extra/deep/one.py": "one = 1\n"})
    catalog.folder("hook", HOOK, {"hook.py": "def mark(module):\n    module.marked = True\n"})
    catalog.diff("removal", unified("vllm/b.py", numbered(40, "other"), None))


@pytest.fixture
def output(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out/new/overlay"


@pytest.fixture
def refusal(patchbay, venv, output):
    def run(*args, status=1):
        before = venv.contents(store=True)
        ran = patchbay("overlay", "--output", output, *args)
        assert ran.status == status, ran
        assert os.listdir(output.parents[1]) == []
        assert venv.contents(store=True) == before
        return ran.err

    return run


def test_an_overlay_holds_what_apply_would_write_and_leaves_the_source_alone(patchbay, venv, output):
    before = venv.contents(store=True)
    patchbay("overlay", "five", "tree", "--output", output, "--read-only").ok()
    assert venv.contents(store=True) == before
    built = files_in(output)
    receipt = json.loads(built.pop("receipt.json"))
    assert receipt["input_sha256"] == hashed({"vllm/a.py": before["vllm/a.py"]})
    assert receipt["output_sha256"] == hashed(built)
    patchbay("apply", "five", "tree").ok()
    assert venv.contents() == before | built


def test_structural_edits_come_out_as_apply_makes_them(tmp_path, output):
    sample = build_sample(str(tmp_path / "out"))
    chosen = ("hybrid-loader", "draft-page", "--env", sample.env)
    run_patchbay("revert", *chosen).ok()
    run_patchbay("overlay", *chosen, "--output", output).ok()
    run_patchbay("apply", *chosen).ok()
    covers = json.loads((output / "receipt.json").read_text())["covers"]
    assert len(covers) == 2
    assert all((output / path).read_bytes() == Path(real).read_bytes() for path, real in covers.items())


def test_a_file_is_mounted_by_itself_and_a_new_folder_whole(patchbay, venv, tmp_path):
    output = tmp_path / "it's here"
    printed = patchbay("overlay", "five", "tree", "--output", output).ok().out.partition("podman run:")[2]
    assert shlex.split(printed.replace("\\\n", "")) == [
        *("-v", f"{output}/extra:{venv.site}/extra:ro"),
        *("-v", f"{output}/vllm/a.py:{venv.site}/vllm/a.py:ro"),
    ]


def test_everyone_can_read_it_whatever_the_umask_and_a_program_stays_one(patchbay, venv, output):
    (venv.site / "vllm/a.py").chmod(0o700)
    previous = os.umask(0o077)
    try:
        patchbay("overlay", "five", "--full", "--output", output).ok()
    finally:
        os.umask(previous)
    modes = {path: (output / path).stat().st_mode & 0o777 for path in (".", "vllm", "vllm/a.py", "vllm/b.py")}
    assert modes == {".": 0o755, "vllm": 0o755, "vllm/a.py": 0o755, "vllm/b.py": 0o644}


def test_needs_come_too_and_so_does_a_patch_that_is_applied_already(patchbay, catalog, output):
    catalog.folder("nine", replace("line_9 = 9", "line_9 = 'nine'", 'needs = ["tree"]'))
    patchbay("apply", "tree").ok()
    overlay = (
        patchbay("overlay", "nine", "--output", output, "--json").ok().json["environments"][0]["overlay"]
    )
    assert overlay["receipt"]["patches"] == ["tree", "nine"]
    assert overlay["files"] == ["extra/__init__.py", "extra/deep/one.py", "vllm/a.py"]


def test_what_else_a_file_carries_is_told(patchbay, venv, catalog, output):
    catalog.folder("nine", replace("line_9 = 9", "line_9 = 'nine'"))
    patchbay("apply", "nine").ok()
    assert "no patch explains" not in patchbay("overlay", "five", "--output", f"{output}1").ok().out
    venv.edit("vllm/a.py", "line_30 = 30", "line_30 = 0")
    said = patchbay("overlay", "five", "--output", output).ok().out
    assert "vllm/a.py also carries nine" in said
    assert "edits that no patch explains" in said


def test_a_patch_that_only_repeats_its_change_is_not_said_to_be_in_the_install(venv, catalog, output):
    catalog.folder("twin", replace("line_5 = 5", "line_5 = 'five'"))
    scope = Scope(str(venv.root), patches=[str(catalog.root)])
    assert build(scope.for_writing()[0], scope.catalog(), ["five"], str(output), Watcher()).notes == []


def test_an_upstream_patch_gives_an_overlay_with_nothing_to_mount(patchbay, venv, output):
    venv.ship({"vllm/a.py": "line_5 = 'five'\n"})
    said = patchbay("overlay", "five", "--output", output).ok().out
    assert "upstream" in said
    assert "-v" not in said.split()
    assert os.listdir(output) == ["receipt.json"]


def test_a_download_is_fetched_once_and_only_with_consent(patchbay, refusal, catalog, web, output):
    url = web.serve("/m.py", "model = 1\n")
    catalog.folder("model", f'[[edit]]\nkind = "add-file"\nfile = "vllm/m.py"\nurl = "{url}"\n')
    assert "--yes" in refusal("model")
    patchbay("overlay", "model", "--output", output, "--yes").ok()
    assert (output / "vllm/m.py").read_text() == "model = 1\n"
    assert len(web.seen) == 2


def test_a_full_overlay_is_an_independent_copy_that_python_imports(patchbay, venv, output, monkeypatch):
    monkeypatch.setattr("patchbay._target.packages.bulk_reads.BATCH_BYTES", 1000)
    venv.ship({"vllm/a.py": numbered(9), "vllm/b.py": numbered(40, "other"), "vllm/big.so": os.urandom(3500)})
    venv.write("vllm.libs/libdep.so", "dependency")
    venv.write("vllm/__pycache__/a.cpython-311.pyc", "stale")
    (venv.site / "vllm/linked.py").symlink_to("a.py")
    before = venv.contents()
    said = patchbay("overlay", "five", "removal", "--full", "--output", output).ok().out
    assert f"PYTHONPATH={output}" in said
    built = files_in(output)
    same = ["vllm/__init__.py", "vllm/big.so", "vllm/linked.py", "vllm.libs/libdep.so"]
    assert built.keys() == {*same, "vllm/a.py", "receipt.json"}
    assert all(built[path] == before[path] and (output / path).lstat().st_nlink == 1 for path in same)
    assert not (output / "vllm/linked.py").is_symlink()
    code = "import vllm.a; assert vllm.a.line_5 == 'five'"
    subprocess.run([venv.python, "-c", code], env={"PYTHONPATH": output}, check=True)
    patchbay("overlay", "--check", output).ok()


def test_a_full_overlay_refuses_a_runtime_patch_and_names_the_bind_mount(refusal):
    assert "bind mount" in refusal("five", "hook", "--full")


def test_a_removal_is_refused_without_full(refusal):
    assert "--full" in refusal("removal")


@pytest.mark.parametrize("mode", ["unchecked-hash", "checked-hash", "timestamp"])
def test_only_bytecode_that_would_hide_a_mounted_file_is_refused(patchbay, venv, output, mode):
    command = [venv.python, "-m", "compileall", "-q", "--invalidation-mode", mode, venv.site / "vllm/a.py"]
    subprocess.run(command, check=True)
    status = patchbay("overlay", "five", "--output", output).status
    assert (status, output.exists()) == ((1, False) if mode == "unchecked-hash" else (0, True))


def test_code_that_does_not_compile_leaves_nothing(refusal, catalog):
    catalog.folder("stray", replace("line_5 = 5", "return"))
    assert "vllm/a.py:5" in refusal("stray")


def test_a_drifted_patch_leaves_nothing(refusal, venv):
    venv.edit("vllm/a.py", "line_5 = 5", "line_5 = None")
    assert "drifted" in refusal("five")


def test_a_file_that_cannot_be_copied_leaves_nothing(refusal, venv):
    os.mkfifo(venv.site / "vllm/pipe")
    assert "vllm/pipe" in refusal("five", "--full")


def test_a_patch_cannot_replace_the_receipt(refusal, catalog):
    catalog.folder("forged", '[[edit]]\nkind = "add-file"\nfile = "receipt.json"\nfrom = "r"\n', {"r": "{}"})
    assert "adds receipt.json" in refusal("forged")


@pytest.mark.parametrize("args", [[], ["fiev"], ["five", "--check", "x"], ["five", "--output", ""]])
def test_wrong_usage_leaves_nothing(refusal, args):
    assert refusal(*args, status=2)


@pytest.mark.parametrize("make", [os.mkdir, lambda path: path.touch(), lambda path: path.symlink_to("gone")])
def test_a_name_that_is_taken_is_refused(patchbay, tmp_path, make):
    make(tmp_path / "taken")
    ran = patchbay("overlay", "five", "--output", tmp_path / "taken")
    assert (ran.status, "already exists" in ran.err) == (1, True)
    assert not (tmp_path / "taken/receipt.json").exists()


def test_a_place_inside_the_environment_is_refused_even_through_a_link(refusal, venv, tmp_path):
    (tmp_path / "link").symlink_to(venv.site / "vllm")
    assert "inside the environment" in refusal("five", "--output", tmp_path / "link/overlay")


def test_a_place_below_a_file_is_refused(refusal, venv):
    assert "Not a directory" in refusal("five", "--output", venv.root / "pyvenv.cfg/overlay")


def test_a_cancel_leaves_nothing(venv, catalog, output):
    scope = Scope(str(venv.root), patches=[str(catalog.root)])
    watcher = Watcher(cancel_when=lambda label, done: label.startswith("Copying"))
    with pytest.raises(CancelledError):
        build(*scope.for_writing(), scope.catalog(), ["five"], str(output), watcher, full=True)
    assert os.listdir(output.parents[1]) == []


def test_a_hang_up_leaves_nothing(venv, catalog, output):
    code = (
        "import os, signal, patchbay; os.fchmod = lambda *_: signal.raise_signal(signal.SIGHUP);"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL); patchbay.main()"
    )
    args = ["overlay", "five", "--env", venv.root, "--patches", catalog.root, "--output", output]
    assert subprocess.run([sys.executable, "-c", code, *args]).returncode == -signal.SIGHUP
    assert os.listdir(output.parents[1]) == []


@pytest.mark.real
def test_an_overlay_of_an_image_works_in_its_containers(venv, catalog, tmp_path, monkeypatch):
    code = "import vllm.a, vllm.b, extra.deep.one; print(vllm.a.line_5, hasattr(vllm.b, 'marked'))"

    def overlay(*args):
        return run_patchbay("overlay", "--patches", catalog.root, *args)

    with Engine() as engine:
        engine.use(monkeypatch)
        image = engine.image(venv)

        def run(*flags):
            return engine.podman(
                "run", "--rm", "--network=none", "-u", "1000", *flags, image, "python", "-c", code
            )

        for folder in (tmp_path / "plain", tmp_path / "colon:and,comma"):
            built = overlay("five", "tree", "hook", "--on", f"image:{image}", "--output", folder).ok()
            flags = shlex.split(built.out.partition("podman run:")[2].replace("\\\n", ""))
            assert run(*flags) == "five True\n"
        overlay("--check", folder).ok()

        node = engine.start(image)
        overlay("five", "tree", "--full", "--on", f"docker:{node}", "--output", tmp_path / "full").ok()
        assert run("-v", f"{tmp_path}/full:/full:ro", "-e", "PYTHONPATH=/full") == "five False\n"
        overlay("--check", folder, "--on", f"podman:{node}", "--env", VENV).ok()
        engine.podman("exec", node, "sh", "-c", f"echo '# more' >> {SITE}/vllm/b.py")
        assert "vllm/b.py has changed" in overlay("--check", tmp_path / "full").out


@pytest.mark.real
def test_an_overlay_from_an_ssh_host_is_made_here_and_says_so(patchbay, output, monkeypatch):
    with Sshd() as sshd:
        sshd.use(monkeypatch)
        sshd.add_host("spark")
        said = patchbay("overlay", "five", "--full", "--on", "ssh:spark", "--output", output).ok().out
        assert f"copy it to {output} on the host" in said
        assert "line_5 = 'five'" in (output / "vllm/a.py").read_text()
        assert "ssh:spark" in run_patchbay("overlay", "--check", output).ok().out
