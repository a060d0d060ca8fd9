"""A container that is down, beside one that runs; and an audit with origins, beside one without."""

import sys

import pytest

from tests.support.containers import ENGINES, SITE
from tests.support.deployments import Deployment

from .timing import PATCHBAY, Row, commands, medians

_WRITE_A_MODEL = "with open('/opt/model', 'wb') as f:\n for _ in range(2048): f.write(b'm' * 2**20)"


def stopped(release, scratch, options):
    for name, kind in ENGINES.items():
        with pytest.MonkeyPatch.context() as patch, kind() as engine:
            engine.use(patch)
            image = engine.image(release)
            up, down = engine.start(image), engine.start(image)
            engine.run("exec", down, "python", "-c", _WRITE_A_MODEL)
            engine.run("kill", down)
            ours, theirs = (commands([PATCHBAY, "status", f"--on={name}:{box}"]) for box in (down, up))
            work = f"`status` on a stopped {name} container, 2 GB in its layer"
            yield Row(work, "on a running one", *medians(ours, theirs, 7), 4)


_AUDIT = "import sys, patchbay, patchbay._ops.audit as audit; {}sys.exit(patchbay.main())"


def origins(release, scratch, options):
    files = sorted((release.site / "vllm/model_executor/models").glob("*.py"))[:32]
    baked, (mounted, started, typed) = files[:29], files[29:]

    def inside(file):
        return f"{SITE}/{file.relative_to(release.site)}"

    for name, kind in ENGINES.items():
        with pytest.MonkeyPatch.context() as patch, kind() as engine:
            engine.use(patch)
            box = Deployment(engine, engine.image(release), scratch, name)
            box.build("\n".join(f"RUN echo >> {inside(file)}" for file in baked))
            overlay = box.put("overlay.py", mounted.read_text() + "\n")
            start = ("sh", "-c", f"echo >> {inside(started)} && sleep 9999")
            flags = (
                "--detach",
                "--network=none",
                f"--name={name}",
                f"--volume={overlay}:{inside(mounted)}:ro",
            )
            engine.run("run", *flags, box.image, *start)
            box.shell(f"echo >> {inside(typed)}")
            ours, theirs = (
                commands([sys.executable, "-c", _AUDIT.format(code), "audit", f"--on={box.target}"])
                for code in ("", "audit.origins_of = lambda *_: {}; ")
            )
            yield Row(
                f"`audit` of a {name} container, 30 layers", "with no origins", *medians(ours, theirs, 5), 2
            )
