import warnings

import pytest

from patchbay._target.core.errors import PatchbayError
from patchbay._target.transaction.compile_check import compile_problems
from tests.support.interpreters import real_python
from tests.support.venvs import numbered


def wrapper(tmp_path, body):
    path = tmp_path / "python"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture(params=["this process", "a child"])
def install(request, venv, tmp_path):
    if request.param == "this process":
        return venv.install
    return venv.install._replace(python=wrapper(tmp_path, f'echo banner; exec "{venv.python}" "$@"'))


@pytest.mark.parametrize(
    "source",
    [b"return\n", b"x = 1\0\n", b"x = '\xff'\n", b"# coding: nonsense\n", b"(" * 5000, b"-" * 200_000 + b"1"],
    ids=["stray return", "null", "not UTF-8", "unknown coding", "nested", "deep"],
)
def test_what_does_not_compile_is_one_problem_naming_its_file(install, source):
    (problem,) = compile_problems(install, {"vllm/it's.py": source, "vllm/data.json": b"{"})
    assert problem.startswith("vllm/it's.py:")


def test_encodings_are_honoured_and_no_warning_leaks(install, capfd):
    files = {"vllm/a.py": b"# coding: latin-1\nx = '\xe9\\d' is 1\r\n", "vllm/b.py": b"\xef\xbb\xbfx = 1"}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert compile_problems(install, files) == []
    assert capfd.readouterr() == ("", "")


def test_work_shared_among_processes_loses_no_problem(install):
    files = {f"vllm/m{number}.py": (numbered(6000) + "return\n").encode() for number in range(6)}
    assert compile_problems(install, files) == [f"{path}:6001: 'return' outside function" for path in files]


def test_nothing_in_the_environment_runs(install, venv, tmp_path):
    trap = f"import os; os.mkdir({str(tmp_path / 'ran')!r})\n"
    for name in ("trap.pth", "sitecustomize.py"):
        venv.write(name, trap)
    assert compile_problems(install, {"vllm/a.py": trap.encode()}) == []
    assert not (tmp_path / "ran").exists()


def test_an_interpreter_that_fails_is_no_pass(venv, tmp_path):
    for body in ("echo libpython is missing >&2; exit 127", "exit 0"):
        with pytest.raises(PatchbayError, match="could not check"):
            compile_problems(venv.install._replace(python=wrapper(tmp_path, body)), {"vllm/a.py": b""})


@pytest.mark.real
def test_the_target_s_python_decides_and_not_ours(venv):
    files = {"vllm/match.py": b"match 1:\n    case 1: pass\n", "vllm/alias.py": b"type X = int\n"}
    assert len(compile_problems(venv.install._replace(python=real_python("3.9")), files)) == 2
    assert compile_problems(venv.install._replace(python=real_python("3.13")), files) == []
