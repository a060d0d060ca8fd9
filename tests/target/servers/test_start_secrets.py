"""Each start is also run by bash, with a `vllm` that prints what it was given."""

import json
import os
import subprocess
import sys

import pytest

from patchbay._target.audit.traces import StartCommand
from patchbay._target.servers import start_secrets

VLLM = f"""#!{sys.executable}
import json, os, sys
config = open(sys.argv[sys.argv.index("--config") + 1]).read() if "--config" in sys.argv else ""
print(json.dumps([sys.argv, dict(os.environ), config]))
"""


@pytest.fixture
def start(tmp_path):
    def write(script, files, **variables):
        for name, text in {"start.sh": script, "bin/vllm": VLLM, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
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
        ("vllm serve small $EXTRA", {}),
        ("read -r VLLM_API_KEY < k; export VLLM_API_KEY; vllm serve small", {"k": "open-sesame\n"}),
        ("cd app; T=$(cat ./k); cd ..; cd HERE/app; vllm serve --api-key $T", {"app/k": "open-sesame"}),
        (
            "bash app/bin/go.sh",
            {
                "app/bin/go.sh": 'R=$(dirname "$0")/..; vllm serve --api-key "$(cat "$R/k")"',
                "app/k": "open-sesame",
            },
        ),
        ('. HERE/etc/env; vllm serve --api-key "$T"', {"etc/env": "T=open-sesame\n"}),
        ('. ./env; vllm serve --api-key "$(cat $F)"', {"env": "F=HERE/run/k\n", "run/k": "open-sesame"}),
        ("""vllm serve --api-key $(cut -d '"' -f 4 c.json)""", {"c.json": '{"api_key": "open-sesame"}'}),
        ('vllm serve --api-key "$(cat "${FILE:-HERE/run/k}")"', {"run/k": "open-sesame"}),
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
    extra = "-q --api-key open-sesame" if "EXTRA" in script else ""
    command, given = start(script, files, GIVEN="sesame", EXTRA=extra)
    assert "open-sesame" in str(given)
    assert "open-sesame" in start_secrets.at_start(venv.install, command)


def test_the_other_words_of_a_start_are_no_secrets(venv, start):
    script = """
        . ./settings
        [ -n "$KEY" ] || echo "error: --api-key is required for the model server"
        vllm serve "$(cat model)" --max-num-batched-tokens $MAX_TOKENS --api-key "$KEY" $EXTRA
    """
    files = {"model": "Qwen/Qwen3-8B\n", "settings": "MAX_TOKENS=8192\n"}
    command, _ = start(script, files, KEY="open-sesame", EXTRA="--tokenizer Qwen/Qwen3-8B")
    assert start_secrets.at_start(venv.install, command) == ["open-sesame"]
