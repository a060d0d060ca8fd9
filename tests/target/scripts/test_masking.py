import os
import re
import subprocess
import sys
import time

import pytest

from patchbay._target.core.requests import Change
from patchbay._target.scripts.masking import Mask, files_holding, masked_stderr

PRINTS_IT = f"""
set -x
: "$V" $V
printf '%q\\n' "$V"
export -p | grep ' V='
{sys.executable} -S -c 'import json, os; v = os.environ["V"]; print([v], json.dumps(v))'
"""


@pytest.mark.parametrize(
    "value",
    [
        "zq7x",
        "zq7x-horse",
        "it's-zq7x",
        'zq7x"$\\z',
        "zq7xäß",
        "-----\nzq7x line\n-----",
        "host=db password=zq7x",
    ],
)
@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_a_value_is_hidden_however_a_real_shell_quotes_it(value, locale):
    environment = {"V": value, "LC_ALL": locale, "PATH": os.defpath}
    ran = subprocess.run(["bash", "-c", PRINTS_IT], env=environment, capture_output=True, check=True)
    printed = ran.stdout + ran.stderr
    masked = Mask({"V": value}).data(printed)
    assert b"zq7x" in printed and b"zq7x" not in masked
    assert masked.count(b"\n") == printed.count(b"\n")


def test_short_values_options_and_files_leave_the_output_readable(tmp_path):
    mask = Mask({"A": "1", "B": "yes", "C": "", "D": "true", "E": "fast"}, ["--verbose", str(tmp_path)])
    text = f"Hunk #1 at 110: yes, true, breakfast --verbose {tmp_path}"
    assert mask.text(f"{text} fast") == text + " ${E}"


def test_the_parts_of_a_url_and_of_an_inline_script_are_hidden():
    mask = Mask(
        {"URL": "https://ada:p%40ssw@host/x?sig=abcd"}, ["fix --token 'hunter2'"], {"KEY": "inherited"}
    )
    assert mask.text("ada p@ssw abcd hunter2 inherited") == "ada ${URL} ${URL} *** ${KEY}"


def is_held(value, piece):
    return bool(files_holding(value, [Change("a.py", b"", f"x = '{piece}'".encode())], []))


@pytest.mark.parametrize(
    ("value", "piece"),
    [
        *((f"bob{mark}Zq9madeup7x{mark}0", "Zq9madeup7x") for mark in ":/@.-_+!#?*^~[\\"),
        ("https://hooks.example/T0/ab-Zq9madeup7x-cd", "ab-Zq9madeup7x-cd"),
        ("a%2FZq9madeup7x", "Zq9madeup7x"),
        ("redis://:swordfish@host:6379/0", "swordfish"),
        ("bob:hunter2", "hunter2"),
        ("bob:p@ss!w0rd", "p@ss!w0rd"),
        ("bob:123456@tcp(db)/x", "123456"),
    ],
)
def test_a_piece_of_a_value_is_hidden_and_found(value, piece):
    assert Mask({"V": value}).text(f"<{piece}>") == "<${V}>" and is_held(value, piece)


@pytest.mark.parametrize(
    ("value", "piece"),
    [
        ("Qwen/Qwen3-Coder-30B-A3B-Instruct-FP8", "Qwen3-Coder-30B-A3B-Instruct-FP8"),
        ("deepseek-ai/DeepSeek-V3.2", "DeepSeek"),
        ("unsloth/Mixtral-8x22B-GGUF:Q4_K_M", "Q4_K_M"),
        ("vllm/vllm-openai:nightly", "nightly"),
        ("vllm:v0.11.0", "v0.11.0"),
        ("0.11.1rc2.dev45+cu130", "0.11.1rc2.dev45"),
        ("/tmp/tmpk3j2h1x/lib:/opt/cuda13x0", "tmpk3j2h1x"),
        ("http://localhost:8000/v1", "localhost:8000"),
        ("expandable_segments:True", "expandable_segments"),
    ],
)
def test_a_piece_of_a_name_a_path_or_a_version_is_no_secret(value, piece):
    assert Mask({"V": value}).text(piece) == piece and not is_held(value, piece)


@pytest.mark.parametrize("size", [1, 2, 5, 100])
def test_a_stream_is_masked_wherever_it_is_split(capfdbinary, size):
    text = b"hun a hunter2-hunter2, hunter"
    with open(os.devnull, "wb") as copy, masked_stderr(Mask({"V": "hunter2"}), copy) as descriptor:
        for start in range(0, len(text), size):
            os.write(descriptor, text[start : start + size])
            time.sleep(0.005)
    assert re.fullmatch(rb"hun a (h|hu|hun)?\${V}-(h|hu|hun)?\${V}, hunter", capfdbinary.readouterr().err)


def test_a_login_or_query_in_a_scripts_own_text_is_not_reported():
    assert Mask({}).text("+ curl https://ada:open5esame@host/x?t=1 -o x") == "+ curl https://host/x -o x"
