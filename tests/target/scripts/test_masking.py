import os
import re
import subprocess
import sys
import time

import pytest

from patchbay._target.scripts.masking import Mask, masked_stderr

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


@pytest.mark.parametrize("size", [1, 2, 5, 100])
def test_a_stream_is_masked_wherever_it_is_split(capfdbinary, size):
    text = b"hun a hunter2-hunter2, hunter"
    with open(os.devnull, "wb") as copy, masked_stderr(Mask({"V": "hunter2"}), copy) as descriptor:
        for start in range(0, len(text), size):
            os.write(descriptor, text[start : start + size])
            time.sleep(0.005)
    assert re.fullmatch(rb"hun a (h|hu|hun)?\${V}-(h|hu|hun)?\${V}, hunter", capfdbinary.readouterr().err)
