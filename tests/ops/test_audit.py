import os
import threading

import pytest

from patchbay._ops.audit import audit
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Scope
from patchbay._ops.node_differences import differences_between
from tests.support.programs import wait_until
from tests.support.venvs import Venv
from tests.support.watching import Watcher


def audit_of(venv, dialogue):
    scope = Scope(os.fspath(venv.root))
    return audit(scope.for_reading().environments[0], scope.catalog(), dialogue)


def test_cancelling_stops_the_hashing_in_the_middle_of_a_file(venv):
    with open(venv.site / "vllm/endless.so", "wb") as file:
        file.truncate(1 << 40)
    threads = set(threading.enumerate())
    watcher = Watcher(cancel_when=lambda label, done: done > 0)
    with pytest.raises(CancelledError):
        audit_of(venv, watcher)
    label, done, total = watcher.steps[-1]
    assert (label, done < 1 << 40 < total) == ("Hashing files", True)
    wait_until(lambda: set(threading.enumerate()) <= threads)


def test_nodes_are_compared_even_without_evidence(tmp_path):
    nodes = [Venv(tmp_path / name) for name in ("one", "two", "three")]
    for node in nodes:
        (node.site / "vllm-0.35.0.dist-info/RECORD").unlink()
    nodes[1].write("vllm/a.py", "")
    [(path, (one, two, three))] = differences_between([audit_of(node, Dialogue()) for node in nodes]).items()
    assert (path, one == three, one == two) == ("vllm/a.py", True, False)
