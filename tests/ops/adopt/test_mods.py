import os
import shutil
import subprocess
from contextlib import closing

import pytest

from patchbay._ops.adopt.convert import AddOptions
from patchbay._ops.adopt.mod_jobs import ModJob
from patchbay._ops.adopt.mods import ModAdopter
from patchbay._ops.adopt.records import Outcome
from patchbay._ops.adopt.sources import read_mod
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Scope
from patchbay._target.core.errors import PatchbayError
from tests.support.command import run_patchbay
from tests.support.containers import TOOLS, Engine
from tests.support.mods import EDIT, make_mod
from tests.support.venvs import numbered

pytestmark = pytest.mark.real

EDITED = numbered(40).replace("line_5 = 5", "line_5 = 500")
USUAL_SITE = "/usr/local/lib/python3.12/dist-packages"


@pytest.fixture
def add(venv, catalog, tmp_path):
    """Adopts a script as the patch `mod`, and checks that the environment was not touched."""

    def add(script, files=None, **options):
        before = venv.contents(store=True)
        mod = read_mod(str(make_mod(tmp_path / "mod", script, files)))
        with closing(Scope(str(venv.root), [], [str(catalog.root)])) as scope:
            adopter = ModAdopter(scope, scope.for_writing(), Dialogue())
            try:
                return adopter.adopt(ModJob(mod, "mod", AddOptions(**options), None, None))
            finally:
                assert venv.contents(store=True) == before

    return add


@pytest.fixture
def refusal(add, catalog):
    """The error for a script, which must leave nothing in the catalog."""

    def refusal(script, files=None, **options):
        with pytest.raises(PatchbayError) as raised:
            add(script, files, **options)
        assert raised.value.exit_status == 1 and not list(catalog.root.iterdir())
        return raised.value

    return refusal


def test_a_mod_becomes_a_patch_with_the_bytes_of_its_own_run(add, patchbay, venv, tmp_path):
    venv.ship(
        {f"vllm/{name}": numbered(40) for name in ("a.py", "b.py", "old/x.py", "new/y.py", "new/z/z.py")}
    )
    venv.ship({"tokenizers/t.py": "t = 1\r\n"}, name="tokenizers")
    script = EDIT + (
        'cp -r extra "$VLLM_ROOT"; cp hook.pth "$PYTHON_ROOT"; cd "$VLLM_ROOT"; mv b.py c.py; rm -r old new\n'
        "mkdir new; echo y=1 > new/y.py; printf 'u = 2' >> ../tokenizers/t.py; touch __init__.py"
    )
    shipped = venv.contents()
    add(script, files={"extra/__init__.py": "", "extra/t.bin": b"\0\xff", "hook.pth": "#\n"})
    twin = shutil.copytree(venv.site, tmp_path / "twin")
    variables = {**os.environ, "VLLM_ROOT": f"{twin}/vllm", "PYTHON_ROOT": str(twin)}
    subprocess.run(["bash", "run.sh"], cwd=tmp_path / "mod", env=variables, check=True)
    patchbay("apply", "mod").ok()
    assert venv.contents() == {
        str(p.relative_to(twin)): p.read_bytes() for p in twin.rglob("*") if p.is_file()
    }
    patchbay("revert", "mod").ok()
    assert venv.contents() == shipped


@pytest.mark.parametrize(
    "package",
    [
        f"{USUAL_SITE}/vllm",
        "/opt/venv/lib/python3.12/site-packages/vllm",
        "/opt/env/lib/python3.12/site-packages/vllm",
        "$VLLM_SITE_PACKAGES/vllm",
        "$SITE_PACKAGES/vllm",
        "$(python3 -c 'import vllm; print(vllm.__path__[0])')",
        "$(/opt/venv/bin/python -c 'import vllm; print(vllm.__path__[0])')",
    ],
)
def test_the_environment_is_wherever_mods_look_for_it(add, patchbay, venv, package):
    assert not add(EDIT.replace("$VLLM_ROOT", package)).unheld
    patchbay("apply", "mod").ok()
    assert venv.read("vllm/a.py") == EDITED


def test_one_python_script_runs_with_its_arguments_and_variables(patchbay, venv, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "secret")
    script = tmp_path / "fix.py"
    script.write_text(
        "import os, sys, vllm\n"
        "print((sys.argv[1], os.environ['MODE'], os.getenv('HF_TOKEN')), file=open(vllm.__file__, 'a'))\n"
    )
    patchbay("add", script, "--id", "fix", "--yes", "--set", "MODE=x", "--", "--fast").ok()
    patchbay("apply", "fix").ok()
    assert venv.read("vllm/__init__.py") == "('--fast', 'x', None)\n"


def test_a_mod_in_the_catalog_is_adopted_where_it_is(patchbay, catalog):
    patchbay("add", make_mod(catalog.root / "mod", EDIT), "--id", "mod", "--yes").ok()
    assert patchbay("status", "--json").patches["mod"]["state"] == "pristine"
    assert (catalog.root / "mod/run.sh").exists()


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_write_into_a_file_shared_with_a_cache_reaches_only_the_patch(add, patchbay, venv, tmp_path, link):
    cached = tmp_path / "cache/vllm/a.py"
    cached.parent.mkdir(parents=True)
    (venv.site / "vllm/a.py").rename(cached)
    link(cached, venv.site / "vllm/a.py")
    add('echo "x = 1" >> "$VLLM_ROOT/a.py"')
    patchbay("apply", "mod").ok()
    assert (cached.read_text(), venv.read("vllm/a.py")) == (numbered(40), numbered(40) + "x = 1\n")


def test_an_editable_install_is_shown_in_site_packages(add, patchbay, venv, tmp_path):
    source = tmp_path / "src, too:odd/vllm"
    source.parent.mkdir()
    (venv.site / "vllm").rename(source)
    (venv.site / "vllm.pth").write_text(f"{source.parent}\n")
    (venv.site / "vllm-0.35.0.dist-info/RECORD").write_text("vllm.pth,,\n")
    add(EDIT)
    assert (source / "a.py").read_text() == numbered(40)
    patchbay("apply", "mod").ok()
    assert (source / "a.py").read_text() == EDITED


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (EDIT + "echo no anchor >&2; exit 3", "exit status 3, so nothing was added.\n  | no anchor"),
        ("echo applied", "changed nothing, so"),
        ('touch "$VLLM_ROOT/a.py"; python3 -m compileall -q "$VLLM_ROOT"', "changed nothing, so"),
        ("echo x > /etc/chat.jinja", "outside the packages: /etc/chat.jinja"),
        ('echo return >> "$VLLM_ROOT/a.py"', "does not compile"),
        (EDIT + 'ln -s a.py "$VLLM_ROOT/link.py"', "links or special files: vllm/link.py"),
        (EDIT + 'mkfifo "$VLLM_ROOT/pipe"', "links or special files: vllm/pipe"),
        (EDIT + 'echo >> "$PYTHON_ROOT"/vllm-0.35.0.dist-info/RECORD', "installs or removes packages"),
        (EDIT + 'truncate -s 1G "$VLLM_ROOT/big"', "more than 10,000 files or 256 MiB"),
    ],
)
def test_a_mod_that_makes_no_sound_patch_is_refused_with_its_cause(refusal, script, cause):
    assert cause in str(refusal(script))


def test_a_script_is_stopped_at_its_time_limit(refusal):
    assert "stopped after 0.2 s" in refusal("yes", seconds=0.2).title


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("frobnicate x", "The program frobnicate was not found"),
        ("set -u; echo $MODEL_DIR", "--set MODEL_DIR=VALUE"),
        ("echo 'No template. Set CHAT_SOURCE first.'; exit 1", "--set CHAT_SOURCE=VALUE"),
        ("bash /workspace/mods/other/run.sh", "--in-order"),
        ("set -u; echo $1", "needs arguments"),
        ('SITE="${1:?give the folder}"', "needs arguments"),
        ("python3 -c 'import not_there'", "It imports not_there"),
        ("cp /models/x .", "It needs /models/x"),
        ("echo 'CUDA is unavailable' >&2; exit 1", "needs a GPU"),
        ("if true; then", "syntax error at line"),
        ('patch -p1 -d "$PYTHON_ROOT" < x.diff', "does not fit these files"),
        ("echo error: externally-managed-environment; exit 1", "It installs packages"),
        ("./crlf.py", "CRLF"),
        ("exit 4", "It printed nothing"),
    ],
)
def test_a_failure_is_put_down_to_its_true_cause(refusal, script, cause):
    files = {"x.diff": "--- a/vllm/a.py\n+++ b/vllm/a.py\n@@ -1 +1 @@\n-no\n+yes\n"}
    if "crlf" in script:
        files["crlf.py"] = "#!/usr/bin/env python3\r\npass\r\n"
    assert cause in refusal(script, files).next_step


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ("$PWD/data", "/workspace/mods/mod/data"),
        ("$(python3 own.py)", "/workspace/mods/mod/own.py"),
        ("$(realpath -m ../../../load/x.py)", "/load/x.py"),
        ("$VLLM_ROOT", f"{USUAL_SITE}/vllm"),
        ("$WORKSPACE_DIR/t.jinja", "/workspace/t.jinja"),
        ("$(mktemp)", "/tmp/tmp."),
        ("$(which python3)", "/run/patchbay/bin/python3"),
    ],
)
def test_a_mod_that_writes_a_path_of_the_sandbox_is_refused(refusal, value, path):
    own = "import os\nprint(os.path.abspath(__file__))\n"
    error = refusal(f'echo "P = \'{value}\'" >> "$VLLM_ROOT/a.py"', {"own.py": own})
    assert f": {path}" in error.details[0] and error.details[0].endswith(" in vllm/a.py.")
    assert error.hint.verb == "capture"


def test_run_for_real_it_writes_the_path_that_it_has_here(patchbay, venv, tmp_path):
    mod = make_mod(tmp_path / "m", """echo "P = '$(dirname "$0")/data'" >> "$VLLM_ROOT/a.py\"""")
    patchbay("capture", "--id", "m", "--", "bash", mod / "run.sh").ok()
    assert venv.read("vllm/a.py") == numbered(40) + f"P = '{mod}/data'\n"


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ("$(python3 -c 'import sys; print(sys.executable)')", "{venv.python}"),
        ("$WORKSPACE_DIR/t.jinja", "/workspace/t.jinja"),
        ("$(echo L3YxL21vZGVscw== | base64 -d)", "/v1/models"),
    ],
)
def test_a_path_that_is_the_same_outside_the_sandbox_is_kept_and_named(
    add, patchbay, venv, monkeypatch, value, path
):
    path = path.format(venv=venv)
    with monkeypatch.context() as patched:
        patched.setenv("PATCHBAY_WORKSPACE", "/workspace")
        (named,) = add(f'echo "P = \'{value}\'" >> "$VLLM_ROOT/a.py"').unheld
    assert named.endswith(f": {path} in vllm/a.py.")
    patchbay("apply", "mod").ok()
    assert venv.read("vllm/a.py") == numbered(40) + f"P = '{path}'\n"


@pytest.mark.parametrize(
    "script",
    [
        "echo \"P = '/tmp/log'\" >> a.py",
        "API=/v1; echo \"P = '$API/models'\" >> a.py",
        "cp paths.py paths.py.bak; echo 'x = 1' >> paths.py",
        "cp paths.py paths.py.bak; echo 'x = 1' >> a.py",
    ],
)
def test_a_path_that_somebody_spelled_out_is_not_named(add, venv, script):
    (venv.site / "vllm/paths.py").write_text("P = '/tmp/model', '/dev/shm'\n")
    assert not add(f'cd "$VLLM_ROOT"; {script}').unheld


@pytest.mark.parametrize(
    ("script", "effect"),
    [
        ('chmod 600 "$VLLM_ROOT/b.py"', "changed permissions: vllm/b.py"),
        ('echo > "$VLLM_ROOT/b.py.rej"', "rejected hunks: vllm/b.py.rej"),
        ('echo > "$VLLM_ROOT/b.py.orig"', "backups: vllm/b.py.orig"),
        ("echo > ~/.bashrc", "outside the packages: /root/.bashrc"),
    ],
)
def test_what_the_patch_leaves_out_is_said_and_kept_with_it(add, catalog, script, effect):
    added = add(EDIT + script)
    assert [list(status.files) for _, status in added.states] == [["vllm/a.py"]]
    assert effect in added.unheld[0] and effect in (catalog.root / "mod/patch.toml").read_text()


def test_an_image_is_its_own_sandbox(patchbay, venv, catalog, tmp_path, monkeypatch):
    mod = make_mod(tmp_path / "mod", EDIT.replace("$VLLM_ROOT", f"{USUAL_SITE}/vllm") + "echo > /opt/note")
    with Engine() as engine:
        engine.use(monkeypatch)
        target = f"image:{engine.image(venv, tools=(*TOOLS, 'bash', 'sed'))}"
        added = run_patchbay(
            "add", mod, "--id", "mod", "--yes", "--on", target, "--patches", catalog.root
        ).ok()
    assert "pristine" in added.out and "outside the packages: /opt/note." in added.out
    patchbay("apply", "mod").ok()
    assert venv.read("vllm/a.py") == EDITED


@pytest.mark.parametrize(
    ("step", "outcome"),
    [
        ("echo '[WARN] anchor not found in b.py'", "partly adopted"),
        ("cp gone.py $VLLM_ROOT 2>/dev/null", "partly adopted"),
        ("edit() { python3 -c 'exit(3)'; :; }; edit", "partly adopted"),
        ("grep -q no run.sh.d; echo '[fix-failed-load] 2 applied, 0 failed'", "adopted"),
        ("false || echo 'git not found, using sed'", "adopted"),
        ("echo 'Marker not found, patching a.py'", "adopted"),
        ("echo 'Failed applying the second edit'", "partly adopted"),
        ("cp gone.py $VLLM_ROOT 2>/dev/null || true", "partly adopted"),
        ("cd / && python3 - <<END 2>/dev/null || :\nopen('gone')\nEND", "partly adopted"),
        ("f() { mv gone x; }\nf 2>/dev/null ||\n  echo skipped", "partly adopted"),
        ("cp gone x 2>/dev/null && echo copied", "partly adopted"),
        ("(cp gone x 2>/dev/null; cd /)", "partly adopted"),
        ("{ echo x > $VLLM_ROOT/gone/x.py; } 2>/dev/null || true", "partly adopted"),
        ("sed -i s/gone/x/ $VLLM_ROOT/a.py", "partly adopted"),
        ("sed -i -e 's/_9 = 9/_9 = 0/' -e '/gone/a x' $VLLM_ROOT/a.py", "partly adopted"),
        ("find $VLLM_ROOT -name a.py -exec sed -Ei 's/gone/x/; s/_9 = 9/_9 = 0/' {} +", "partly adopted"),
        ("for f in $VLLM_ROOT/*.py; do sed -i 's/_9 = 9/_9 = 0;1/' $f; done", "adopted"),
        ("sed -i '/^MARK/d' $VLLM_ROOT/a.py; echo MARK=1 >> $VLLM_ROOT/a.py", "adopted"),
        ("rm -f . || true\n[ -f gone ] && cp gone x || true\nv=$(uname -Q 2>&1 || :)", "adopted"),
        ("cp gone x 2>/dev/null || cp run.sh x; mkdir d && cd $_ || true", "adopted"),
        ("patch -R -d gone < x.diff 2>/dev/null || true\npatch < x.diff", "adopted"),
        ("patch -R -d gone < x.diff 2>/dev/null || true", "partly adopted"),
    ],
)
def test_a_script_that_misses_a_step_and_exits_0_is_partly_adopted(add, step, outcome):
    assert add("", {"run.sh": f"{step}\n{EDIT}", "run.sh.d": "", "x.diff": ""}).outcome is Outcome(outcome)


@pytest.mark.parametrize(
    "step",
    [
        'if grep -q gone "$VLLM_ROOT/b.py"; then echo x=1 >> "$VLLM_ROOT/b.py"; fi',
        'if [ -f "$VLLM_ROOT/gone.py" ]; then echo x=1 >> "$VLLM_ROOT/gone.py"; fi',
    ],
)
def test_a_branch_that_is_not_taken_is_no_miss_and_no_part_of_the_patch(add, step):
    added = add(f"{step}\n{EDIT}")
    assert added.outcome is Outcome.ADOPTED
    assert [list(status.files) for _, status in added.states] == [["vllm/a.py"]]


def test_a_hidden_backup_in_the_package_does_not_fail_the_gates(add, patchbay, venv):
    venv.ship({"vllm/a.py": "from .b import other_1\n" + numbered(40), "vllm/b.py": numbered(40, "other")})
    add(f'mkdir "$VLLM_ROOT/.bak"; cp "$VLLM_ROOT/a.py" "$VLLM_ROOT/.bak"\n{EDIT}')
    patchbay("apply", "mod").ok()
    patchbay("status", "mod", "--check").ok()
