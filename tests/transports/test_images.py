"""An inherited container: as an image, on the next image, and as patches."""

import json

import pytest

from tests.support.containers import SITE
from tests.support.deployments import RELEASE, SHIPPED, with_line
from tests.support.index import Index
from tests.support.venvs import Venv

pytestmark = pytest.mark.real
VLLM = f"{SITE}/vllm"
FILES = f"""\
import os
for folder, names, files in os.walk({SITE!r}):
    names[:] = sorted(set(names) - {{"__pycache__"}})
    for path in sorted(os.path.join(folder, name) for name in files):
        print(path, os.stat(path)[0], os.stat(path)[4], open(path, "rb").read())
"""


@pytest.fixture
def index(monkeypatch):
    with Index(monkeypatch) as index:
        index.publish("0.35.0", RELEASE)
        yield index


@pytest.fixture
def inherited(deployment, index):
    """One change of each origin, and a patch."""
    settings = 'ENV NVIDIA_VISIBLE_DEVICES=all\nENTRYPOINT ["env"]'
    deployment.build(f"RUN sed -i 's/line_1 = 1/line_1 = 0/' {VLLM}/b.py\n{settings}")
    deployment.put("overlay/c.py", with_line(2, 0))
    deployment.put("fix/hotfix.sh", f'echo >> /opt/fix/ran\nsed -i "s/line_3 = 3/line_3 = $N/" {VLLM}/d.py\n')
    deployment.mount("overlay/c.py", "vllm/c.py")
    deployment.mount("fix", "/opt/fix")
    deployment.options[-1] = deployment.options[-1].removesuffix(":ro")
    deployment.options += ["--env=N=33", "--env=HF_TOKEN=secret-1"]
    deployment.start = "bash /opt/fix/hotfix.sh"
    deployment.recreate()
    deployment.shell("echo 'mine = 1' >> e.py")
    deployment.patchbay("apply", "five").ok()
    return deployment


def go_behind_ssh_and_down(deployment, sshd):
    deployment.engine.run("stop", "-t", "0", deployment.name)
    sshd.add_host("spark", environment=deployment.engine.environment)
    deployment.target = f"ssh:spark/{deployment.target}"


def test_an_image_has_the_packages_and_nothing_else(inherited, sshd):
    engine = inherited.engine
    inherited.shell("rm -r models; echo 1 > new.sh; chmod 750 new.sh; echo secret-2 > /root/token")
    inherited.patchbay("restore", "vllm/c.py").ok()
    expected = engine.run("exec", "srv", "python", "-c", FILES)
    assert inherited.patchbay("export", "--format=image", "--output", inherited.image).status == 1
    go_behind_ssh_and_down(inherited, sshd)
    inherited.patchbay("export", "--format=image", "--output=down:1").ok()
    assert engine.containers() == ["srv"]

    (base,) = json.loads(engine.run("image", "inspect", inherited.image))
    (made,) = json.loads(engine.run("image", "inspect", "down:1"))
    assert "secret" not in str(made) and "hunter22" not in str(made)
    for key in ("Env", "Entrypoint", "Cmd", "User", "Healthcheck"):
        assert sorted(made["Config"].get(key) or "") == sorted(base["Config"].get(key) or ""), key
    inherited.target = f"{engine.name}:{engine.start('down:1', name='copy')}"
    assert engine.run("exec", "copy", "python", "-c", FILES) == expected
    assert engine.run("exec", "copy", "ls", "/root") == ""
    inherited.patchbay("undo").ok()
    assert engine.read("copy", "vllm/c.py") == with_line(2, 0)
    assert (inherited.folder / "overlay/c.py").read_text() == SHIPPED
    inherited.patchbay("undo").ok()
    assert engine.read("copy", "vllm/a.py") == SHIPPED


def test_the_next_image_is_judged_and_nothing_is_touched(inherited, sshd, tmp_path):
    engine = inherited.engine
    venv = Venv(tmp_path / "next")
    moved = {"a": (5, 6), "b": (30, 0), "c": (12, 0), "d": (3, 4), "e": (4, 0)}
    venv.ship({**RELEASE, **{f"vllm/{name}.py": with_line(*line) for name, line in moved.items()}})
    same, new = inherited.image.removesuffix("-built"), engine.image(venv)
    mount, script = str(tmp_path / "overlay/c.py"), str(tmp_path / "fix/hotfix.sh")

    def judged(image, *flags):
        ran = inherited.patchbay("matrix", "--image", image, "--check", "--json", *flags)
        rows = {row["id"]: row["outcome"] for row in ran.json["environments"][0]["upgrade"]}
        assert rows.keys() == {mount, script, "five", "image-b", "by-hand", "extra==1.0"}
        assert ran.status == ("broken" in rows.values()) and "secret" not in ran.out
        return {finding["patch"]: finding["kind"] for finding in ran.json["findings"]}

    inherited.shell("mkdir ../extra-1.0.dist-info; echo 'Version: 1.0' > ../extra-1.0.dist-info/METADATA")
    assert judged(same) == {script: "not_judged"}
    assert inherited.patchbay("matrix", "--image", "absent:1").status == 1
    assert inherited.served() == (5, 20)
    go_behind_ssh_and_down(inherited, sshd)
    assert judged(new, "--yes") == {mount: "hides_upstream", script: "no_effect", "five": "drifted"}
    assert (tmp_path / "fix/ran").read_text() == "\n" and engine.containers() == ["srv"]


def test_a_start_is_named_if_it_fails_or_copies_over_upstreams_change(deployment, tmp_path):
    deployment.put("fix/b.py", with_line(1, 0))
    copy = deployment.put("fix/copy.sh", f"cp /opt/fix/b.py {VLLM}/b.py\n")
    check = deployment.put("fix/check.sh", f"set -e\ncat {VLLM}/c.py > /dev/null\n")
    deployment.put("models/f.py", SHIPPED)
    deployment.mount("fix", "/opt/fix")
    deployment.mount("models", "vllm/models")
    deployment.start = "bash /opt/fix/copy.sh && bash /opt/fix/check.sh"
    deployment.recreate()
    venv = Venv(tmp_path / "next")
    files = {path: text for path, text in RELEASE.items() if path != "vllm/c.py"}
    venv.ship({**files, "vllm/b.py": with_line(30, 0), "vllm/models/h.py": SHIPPED})
    ran = deployment.patchbay("matrix", "--image", deployment.engine.image(venv), "--yes", "--json").ok()
    assert {(finding["patch"], finding["kind"]) for finding in ran.json["findings"]} == {
        (str(copy), "hides_upstream"),
        (str(check), "start_fails"),
        (str(tmp_path / "models/h.py"), "hides_upstream"),
    }


def test_capture_all_makes_a_patch_of_each_origin(inherited, sshd):
    inherited.shell("echo 'import tweak' > ../tweak.pth; echo 'x = 1' > ../tweak.py")
    go_behind_ssh_and_down(inherited, sshd)
    assert inherited.patchbay("audit", "--check").status == 1
    ran = inherited.patchbay("capture", "--all", "--fetch", "--json").ok()
    captured = {patch["id"]: sorted(patch["files"]) for patch in ran.json["environments"][0]["captured"]}
    assert captured == {
        "image-b": ["vllm/b.py"],
        "mount-c": ["vllm/c.py"],
        "start-hotfix": ["vllm/d.py"],
        "by-hand": ["tweak.pth", "tweak.py", "vllm/e.py"],
    }
    inherited.patchbay("audit", "--check").ok()
    states = inherited.patchbay("status", "--json").patches
    assert {states[name]["state"] for name in captured} == {"patched"}


@pytest.mark.parametrize("running_engine", ["docker"], indirect=True, scope="session")
def test_a_mounted_copy_from_an_older_release_fails_the_check_and_is_captured_apart(deployment, index):
    older = with_line(30, "'older'")
    index.publish("0.34.0", {**RELEASE, "vllm/c.py": older})
    file = deployment.put("overlay/c.py", older.replace("line_2 = 2\n", "line_2 = 0\n"))
    deployment.put("overlay/d.py", with_line(2, 0))
    deployment.mount("overlay/c.py", "vllm/c.py")
    deployment.mount("overlay/d.py", "vllm/d.py")
    deployment.recreate()
    ran = deployment.patchbay("matrix", "--image", deployment.image, "--check", "--yes", "--json")
    found = {finding["patch"]: finding["kind"] for finding in ran.json["findings"]}
    assert (ran.status, found) == (1, {str(file): "hides_upstream"})

    deployment.patchbay("capture", "--all", "--fetch").ok()
    assert "mount" not in deployment.patchbay("status", "--json").patches["mount-c"]["title"]
    deployment.patchbay("revert", "mount-c").ok()
    deployment.patchbay("apply", "mount-c-own").ok()
    assert file.read_text() == with_line(2, 0)


@pytest.mark.parametrize("running_engine", ["docker"], indirect=True, scope="session")
def test_a_vllm_on_pythonpath_hides_the_whole_of_the_next_image(deployment):
    for path, text in {**RELEASE, "vllm/__init__.py": ""}.items():
        deployment.put(f"over/{path}", text)
    deployment.mount("over", "/over")
    deployment.options.append("--env=PYTHONPATH=/over")
    deployment.recreate()
    ran = deployment.patchbay(
        "--env", SITE, "matrix", "--image", deployment.image, "--check", "--yes", "--json"
    )
    found = {finding["patch"]: finding["kind"] for finding in ran.json["findings"]}
    assert (ran.status, found) == (1, {"/over/vllm": "hides_upstream"})
