import threading

import pytest

from patchbay._writer.together import run_together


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
