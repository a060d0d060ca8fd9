import os
import shutil
import socket
import subprocess
import sys

import psutil
import pytest

from tests.support.command import COMMAND, run_patchbay
from tests.support.containers import TOOLS, Engine
from tests.support.mods import EDIT, make_mod
from tests.support.sshd import wait_until
from tests.support.venvs import numbered

pytestmark = pytest.mark.real

EDITED = numbered(40).replace("line_5 = 5", "line_5 = 500")
USUAL_SITE = "/usr/local/lib/python3.12/dist-packages"


@pytest.fixture
def add(patchbay, venv, tmp_path):
    """Adds a script as a mod, and checks that the environment was not touched."""

    def run(script, *options, files=None):
        before = venv.contents(store=True)
        ran = patchbay("add", make_mod(tmp_path / "mod", script, files), "--id", "mod", "--yes", *options)
        assert venv.contents(store=True) == before
        return ran

    return run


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
    add(script, files={"extra/__init__.py": "", "extra/t.bin": b"\0\xff", "hook.pth": "#\n"}).ok()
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
    assert "does not hold" not in add(EDIT.replace("$VLLM_ROOT", package)).ok().out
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
    add('echo "x = 1" >> "$VLLM_ROOT/a.py"').ok()
    patchbay("apply", "mod").ok()
    assert (cached.read_text(), venv.read("vllm/a.py")) == (numbered(40), numbered(40) + "x = 1\n")


def test_an_editable_install_is_shown_in_site_packages(add, patchbay, venv, tmp_path):
    source = tmp_path / "src, too:odd/vllm"
    source.parent.mkdir()
    (venv.site / "vllm").rename(source)
    (venv.site / "vllm.pth").write_text(f"{source.parent}\n")
    (venv.site / "vllm-0.35.0.dist-info/RECORD").write_text("vllm.pth,,\n")
    add(EDIT).ok()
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
def test_a_mod_that_makes_no_sound_patch_is_refused_with_its_cause(add, catalog, script, cause):
    refused = add(script)
    assert refused.status == 1 and cause in refused.err
    assert not list(catalog.root.iterdir())


def test_a_script_is_stopped_at_its_time_limit(add):
    assert "stopped after 0.2 s" in add("yes", "--timeout", "0.2").err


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
    added = add(EDIT + script, "--json").ok()
    assert added.patches["mod"]["files"] == ["vllm/a.py"]
    assert (
        effect in added.json["patch"]["unheld"][0] and effect in (catalog.root / "mod/patch.toml").read_text()
    )


def test_writes_outside_the_packages_never_reach_the_machine(add, venv, tmp_path):
    (tmp_path / "kept").write_text("mine")
    config = (venv.root / "pyvenv.cfg").read_text()
    added = add(f"{EDIT} rm -f {tmp_path}/kept {venv.root}/pyvenv.cfg; echo > {tmp_path}/new").ok()
    assert f"removed files outside the packages: {venv.root}/pyvenv.cfg" in added.out
    assert (tmp_path / "kept").read_text() == "mine" and not (tmp_path / "new").exists()
    assert (venv.root / "pyvenv.cfg").read_text() == config


def test_the_script_reaches_no_socket_of_ours(add, venv, monkeypatch):
    monkeypatch.chdir(venv.root)  # a socket's path has to be short
    abstract = f"\0patchbay-test-{os.getpid()}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(1) as named, socket.socket(1) as hidden:
        for server, address in ((named, "s"), (hidden, abstract)):
            server.bind(address)
            server.listen()
        tries = [(2, tcp.getsockname()), (1, "s"), (1, abstract)]
        probe = f"import socket\nprint([socket.socket(f).connect_ex(a) == 0 for f, a in {tries!r}])\n"
        assert "True, True, True" in subprocess.check_output([sys.executable, "-c", probe], text=True)
        added = add(
            f'{EDIT} mod=$PWD; cd {venv.root}; test -S s; python3 "$mod/p.py"', files={"p.py": probe}
        ).ok()
    assert "[False, False, False]" in added.err and "tried to use the network" in added.out


def test_the_script_sees_no_process_of_ours_and_holds_no_power_over_the_machine(add):
    checks = [
        f"test ! -e /proc/{os.getpid()}",
        "test ! -e /proc/1/root/usr",
        "test ! -w /proc/sys/vm/drop_caches",
    ]
    add(EDIT + "\n".join([*checks, "grep -q 'CapBnd:.0*1b$' /proc/self/status"])).ok()


def test_nothing_that_the_script_starts_outlives_it(add, tmp_path):
    marker = f"left-by-{tmp_path.name}"
    assert "left a process running" in add(f"{EDIT} (exec -a {marker} sleep 600) &").ok().out
    assert not [each for each in psutil.process_iter(["cmdline"]) if marker in (each.info["cmdline"] or [])]


def as_a_plain_user(venv, catalog, mod, prelude=""):
    """In a user namespace of its own, where it is uid 1000 and owns our files."""
    inner = ["unshare", "--map-user=1000", "--map-group=1000", *COMMAND, "add", mod, "--id", "mod", "--yes"]
    command = ["unshare", "-Ur", "sh", "-c", f'{prelude} exec "$@"', "sh", *inner]
    return subprocess.run(
        [*command, "--env", venv.root, "--patches", catalog.root], capture_output=True, text=True
    )


def test_the_sandbox_needs_no_root(venv, catalog, tmp_path):
    ran = as_a_plain_user(venv, catalog, make_mod(tmp_path / "mod", EDIT))
    assert ran.returncode == 0 and "pristine" in ran.stdout, ran.stderr


def test_with_no_sandbox_the_mod_is_not_run_and_capture_is_named(venv, catalog, tmp_path):
    only_one_more = "echo 1 > /proc/sys/user/max_user_namespaces;"  # this namespace's own limit
    ran = as_a_plain_user(venv, catalog, make_mod(tmp_path / "mod", EDIT), only_one_more)
    assert (
        ran.returncode == 1 and "sandbox could not start" in ran.stderr and "patchbay capture" in ran.stderr
    )
    assert venv.read("vllm/a.py") == numbered(40)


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


def test_the_sandbox_dies_with_patchbay(venv, catalog, tmp_path):
    mod = make_mod(tmp_path / "mod", "sleep 600")
    options = ["--id", "mod", "--yes", "--env", venv.root, "--patches", catalog.root]
    with subprocess.Popen([*COMMAND, "add", mod, *options]) as process:
        family = psutil.Process(process.pid).children
        wait_until(lambda: any(each.name() == "sleep" for each in family(recursive=True)))
        started = family(recursive=True)
        process.kill()
    wait_until(lambda: not any(map(is_alive, started)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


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
def test_a_script_that_misses_a_step_and_exits_0_is_partly_adopted(patchbay, tmp_path, step, outcome):
    mod = make_mod(tmp_path / "mod", "", {"run.sh": f"{step}\n{EDIT}", "run.sh.d": "", "x.diff": ""})
    assert patchbay("add", mod, "--yes", "--json").ok().json["patch"]["outcome"] == outcome
