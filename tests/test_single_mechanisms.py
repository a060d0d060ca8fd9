"""A second runner or walker would lack what the first has: dying with Patchbay, and following no link."""

import ast
import re
from pathlib import Path

import pytest

import patchbay

SOURCE = Path(patchbay.__path__[0])
STARTS_A_PROCESS = (
    r"(subprocess|multiprocessing|pty)\b.*|os\.(fork|exec[lv]|spawn|posix_spawn|system|popen).*"
)
WALKS_A_TREE = r"os\.(scandir|f?walk)|shutil\.copytree|.*\.rglob"
RESERVED = re.compile(rf"{STARTS_A_PROCESS}|asyncio\.create_subprocess.*|{WALKS_A_TREE}")
OUTLIVES_PATCHBAY = "_target/servers/relaunch.py"  # A restarted server must.
ALLOWED = {
    ("_target/scripts/sed_watch.py", "subprocess"),  # It runs inside a script, without the rest of Patchbay.
    ("_target/scripts/sed_watch.py", "subprocess.run"),
    ("_target/scripts/python_watch.py", "os.fork"),  # So does this.
    ("_target/scripts/sandbox.py", "os.execvpe"),  # Everything in its namespace ends with its first process.
    ("_target/verify/child_script.py", "os.fork"),  # It is itself a child, and its copies end with it.
    ("_mod/main.py", "os.execv"),  # It replaces the mod's own process, and starts no child.
    ("_target/caches/hook_runtime.py", "os.walk"),  # It runs inside vLLM, without the rest of Patchbay.
    ("_ops/catalog/writer.py", "shutil.copytree"),  # It copies links as links.
}


def reserved_names(source):
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names.update(each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.update(f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Attribute):
            names.add(f"{getattr(node.value, 'id', '')}.{node.attr}")
    return set(filter(RESERVED.fullmatch, names))


def test_no_other_module_starts_a_process_or_walks_a_tree():
    paths = [path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("*.py")]
    found = {
        (path, name)
        for path in paths
        if not path.startswith(("_target/system/", OUTLIVES_PATCHBAY))
        for name in reserved_names((SOURCE / path).read_text())
    }
    assert found == ALLOWED


@pytest.mark.parametrize(
    "source", ["import subprocess", "from os import walk", "os.fork()", "Path(x).rglob('*')", "os.scandir(x)"]
)
def test_each_way_around_them_would_be_seen(source):
    assert reserved_names(source)
