"""Each start is also run by bash, with a `vllm` that prints what it was given."""

import json
import os
import subprocess
import sys

import pytest

from patchbay._target.audit.traces import StartCommand
from patchbay._target.servers import settings

VLLM = f"""#!{sys.executable}
import json, os, sys
config = open(sys.argv[sys.argv.index("--config") + 1]).read() if "--config" in sys.argv else ""
print(json.dumps([sys.argv, dict(os.environ), config]))
"""


@pytest.fixture
def start(tmp_path):
    def write(script, files, **variables):
        for name, text in {"start.sh": script, "bin/vllm": VLLM, **files}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text.replace("HERE", str(tmp_path)))
        (tmp_path / "bin/vllm").chmod(0o755)
        variables["PATH"] = f"{tmp_path}/bin:{os.defpath}"
        command = StartCommand(["bash", f"{tmp_path}/start.sh"], str(tmp_path), variables)
        ran = subprocess.run(command.words, cwd=tmp_path, env=variables, capture_output=True, check=True)
        return command, json.loads(ran.stdout)

    return write


@pytest.mark.parametrize(
    ("script", "files"),
    [
        ("export VLLM_API_KEY=open-sesame\nexec vllm serve small", {}),
        ("VLLM_API_KEY='open-sesame' vllm serve small", {}),
        ("vllm serve small \\\n  --api-key \\\n  open-sesame \\\n  --port 8000", {}),
        ('KEY=open\nvllm serve small --api-key "$KEY-${GIVEN}" # small', {}),
        ('vllm serve small --api-key="${UNSET:-open-sesame}"', {}),
        ('vllm serve small --api-key "$(cat "HERE/key")"', {"key": "open-sesame\n"}),
        ("export VLLM_API_KEY=$(<key); vllm serve small", {"key": "open-sesame\n"}),
        ("set -a; . ./prod.env; vllm serve small", {"prod.env": 'VLLM_API_KEY="open-sesame"\n'}),
        ("bash inner.sh", {"inner.sh": "ARGS=(--api-key open-sesame)\nvllm serve small ${ARGS[@]}"}),
        ("ARGS='--api-key open-sesame'; vllm serve small $ARGS", {}),
        ("vllm serve --config a.yaml", {"a.yaml": "api-key: open-sesame\nmodel: small\n"}),
        ("vllm serve --config a.yaml", {"a.yaml": "api_key:\r\n  - 'open-sesame'\r\nmodel: small\r\n"}),
        (
            f"{sys.executable} go.py",
            {"go.py": 'import os\nos.execvp("vllm", ["vllm", "serve", "--api-key", "open-sesame", "-q"])'},
        ),
    ],
)
def test_a_key_is_found_however_the_start_gives_it(venv, start, script, files):
    command, given = start(script, files, GIVEN="sesame")
    assert "open-sesame" in str(given)
    assert settings.api_keys(venv.install, command) == ["open-sesame"]


@pytest.mark.parametrize(
    ("script", "files"),
    [
        ("""vllm serve small --compilation-config '{"cache_dir": "HERE/data/graphs", "mode": 3}'""", {}),
        ('D=HERE/data; vllm serve small -cc "{\\"cache_dir\\":\\"$D/graphs\\"}"', {}),
        ("""D=HERE/data; vllm serve small -cc '{"cache_dir":"'"$D"'/graphs"}'""", {}),
        ("vllm serve small --compilation-config.cache_dir HERE/data/$(echo graphs)", {}),
        ("vllm serve small -cc.cache_dir=$(realpath data)/graphs", {}),
        ("export VLLM_CACHE_ROOT=HERE/data/graphs; vllm serve small", {}),
        ("vllm serve --config a.yaml", {"a.yaml": "compilation-config:\n  cache_dir: HERE/data/graphs\n"}),
    ],
)
def test_so_is_a_cache_folder(venv, start, tmp_path, script, files):
    (tmp_path / "data/graphs").mkdir(parents=True)
    command, given = start(script, files)
    assert f"{tmp_path}/data/graphs" in str(given)
    found = settings.cache_folders(venv.install, command, [f"{tmp_path}/data"])
    assert set(found) == {f"{tmp_path}/data/graphs"}
