"""Where each change in a container comes from. Each test makes the change, and so knows the answer."""

import pytest

from tests.support.containers import SITE
from tests.support.deployments import SHIPPED, with_line

pytestmark = pytest.mark.real
VLLM = f"{SITE}/vllm"


def sure(kind, where=None):
    return {"kind": kind, "where": where and str(where), "unsure": False}


def test_each_of_the_four_origins_is_told_also_behind_ssh_and_when_down(deployment, sshd):
    deployment.build(f"RUN sed -i 's/line_5 = 5/line_5 = 55/' {VLLM}/a.py")
    file = deployment.put("overlay/b.py", with_line(1, 0))
    inside = deployment.put("models/f.py", with_line(2, 0))
    deployment.put("models/g.py", SHIPPED)
    deployment.put("fix/all.sh", '# bash "$HERE/old.sh"\nHERE=$(dirname "$0")\nbash "$HERE/hotfix.sh"\n')
    deployment.put("fix/old.sh", f"echo >> {VLLM}/d.py\n")
    script = deployment.put("fix/hotfix.sh", f"cd {VLLM} && sed -i s/line_3/line_x/ c.py\n")
    deployment.mount("overlay/b.py", "vllm/b.py")
    deployment.mount("models", "vllm/models")
    deployment.mount("fix", "/opt/fix")
    deployment.start = f"bash /opt/fix/all.sh && rm -f {VLLM}/e.py"
    deployment.recreate()
    deployment.shell("echo 'mine = 1' >> d.py")
    expected = {
        "a.py": sure("image", f"RUN sed -i 's/line_5 = 5/line_5 = 55/' {VLLM}/a.py"),
        "b.py": sure("mount", file),
        "c.py": sure("start", script),
        "d.py": sure("container"),
        "e.py": sure("start", deployment.start),
        "models/f.py": sure("mount", inside),
    }
    assert deployment.origins() == expected
    text = " ".join(deployment.patchbay("audit").ok().out.split())
    assert all(origin["where"] in text for origin in expected.values() if origin["where"])
    assert "hunter22" not in text
    assert deployment.patchbay("status", "--json").patches["five"]["origins"][0]["kind"] == "image"
    log = deployment.put(
        "crash.log",
        f'Traceback (most recent call last):\n  File "{VLLM}/b.py", line 1, in <module>\nKeyError: 1\n',
    )
    assert deployment.patchbay("blame", log, "--json").json["blame"][0]["origin"] == expected["b.py"]

    deployment.engine.run("stop", "-t", "0", deployment.name)
    sshd.add_host("spark", environment=deployment.engine.environment)
    deployment.target = f"ssh:spark/{deployment.target}"
    assert deployment.origins() == expected


def test_the_build_step_is_the_last_that_changed_the_bytes_and_shows_no_secret(deployment):
    deployment.put("context/copied.py", with_line(1, 0))
    steps = [
        "ARG TOKEN=hf-secret-1",
        f"RUN echo >> {VLLM}/a.py; echo >> {VLLM}/b.py",
        "RUN true",
        f"RUN cd {VLLM} && API_KEY=secret-2 sed -i s/line_3/x/ [a].py "
        "# https://me:secret-3@host/x --token secret-4",
        f"COPY copied.py {VLLM}/c.py",
        f"RUN rm {VLLM}/d.py",
        f"RUN chmod 755 {VLLM}/a.py {VLLM}/b.py",
    ]
    deployment.build("\n".join(steps))
    deployment.recreate()
    origins = deployment.origins()
    assert {origin["kind"] for origin in origins.values()} == {"image"} and "secret" not in str(origins)
    assert "sed -i s/line_3/x/" in origins["a.py"]["where"]
    assert origins["b.py"] == sure("image", steps[1])
    assert origins["c.py"]["where"].startswith("COPY ")
    assert origins["d.py"]["where"] == steps[5]


def test_a_script_that_names_no_file_is_told_by_what_it_holds_or_by_the_time(deployment):
    deployment.put("fix/tree/models/f.py", with_line(1, 0))
    script = deployment.put(
        "fix/run.sh", f'cp -r "$(dirname "$0")/tree/." {VLLM}\nsed -i s/line_9/x/ {VLLM}/[c].py\n'
    )
    deployment.mount("fix", "/opt/fix")
    deployment.start = "sh /opt/fix/run.sh"
    deployment.recreate()
    deployment.shell("echo >> d.py")
    deployment.patchbay("apply", "five").ok()
    assert deployment.origins() == {
        "a.py": sure("container"),
        "c.py": sure("start", script),
        "d.py": sure("container"),
        "models/f.py": sure("start", script),
    }
