import threading

import pytest

from patchbay._target.audit.file_hashes import hash_files
from patchbay._target.core.digests import digest
from patchbay._target.system.tasks import Task
from patchbay._target.system.threads import run_together


@pytest.mark.parametrize("threads", [0, 1, 8])
def test_every_job_runs_once(threads):
    assert sorted(run_together([lambda n=n: n for n in range(500)], threads)) == list(range(500))


def test_a_failure_on_another_thread_is_raised():
    both_began = threading.Barrier(2)

    def job():
        both_began.wait(60)
        if threading.current_thread() is not threading.main_thread():
            raise OSError("fsync failed")

    with pytest.raises(OSError, match="fsync failed"):
        run_together([job, job], 2)


def test_files_are_hashed_where_no_further_thread_can_start(tmp_path, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    (tmp_path / "a").write_bytes(b"a")
    monkeypatch.setattr(threading.Thread, "start", refuse)
    (hashed,) = hash_files({str(tmp_path / "a"): ""}, Task()).values()
    assert hashed.digest == digest(b"a")
