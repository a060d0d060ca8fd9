"""What one runtime hook adds to each start of its Python: python benchmarks/hook_startup.py"""

import contextlib
import io
import os
import statistics
import subprocess
import tempfile

import patchbay
from patchbay._ops.demo.sample import build_sample

RUNS = 300


def cpu_milliseconds(python):
    """CPU time, which other work on the machine disturbs less than it does the clock."""
    usage = os.wait4(os.posix_spawn(python, [python, "-B", "-c", "pass"], os.environ), 0)[2]
    return 1000 * (usage.ru_utime + usage.ru_stime)


def main():
    with tempfile.TemporaryDirectory() as folder:
        pythons = {}
        for name in ("no hook", "hook", "hook, no .pyc"):
            env = build_sample(os.path.join(folder, str(len(pythons)))).env
            pythons[name] = os.path.join(env, "bin", "python")
            if name != "no hook":
                with contextlib.redirect_stdout(io.StringIO()):
                    assert patchbay.main(["apply", "kv-scale-remap", "--env", env]) == 0
        subprocess.run([pythons["hook"], "-E", "-c", "pass"], check=True)  # writes the .pyc
        rounds = [{name: cpu_milliseconds(python) for name, python in pythons.items()} for _ in range(RUNS)]
    for name in pythons:
        total = statistics.median(timings[name] for timings in rounds)
        added = statistics.median(timings[name] - timings["no hook"] for timings in rounds)
        print(f"{name:<14} {total:6.1f} ms  {added:+.1f} ms")


if __name__ == "__main__":
    main()
