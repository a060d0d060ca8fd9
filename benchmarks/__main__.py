"""Measures Patchbay beside each baseline, on the whole vLLM 0.35.0 wheel and two cores."""

import argparse
import compileall
import os
import tempfile
from pathlib import Path

import patchbay
from tests.support.programs import require
from tests.support.releases import install_release

from . import app, command_line, containers, exports, network, serving, stacks, type_check

GROUPS = {
    "status": command_line.status,
    "frame": app.first_frame,
    "audit": command_line.audit,
    "diffs": command_line.diffs,
    "nodes": command_line.nodes,
    "keys": app.key_press,
    "growth": command_line.growth,
    "stacks": stacks.deep_stack,
    "exports": exports.exports,
    "node": network.one_node,
    "stopped": containers.stopped,
    "origins": containers.origins,
    "restart": serving.undo_and_restart,
    "file": network.one_file,
    "types": type_check.cached_matrix,
    "matrix": network.cold_matrix,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"some of: {', '.join(GROUPS)}")
    parser.add_argument(
        "--hybrid-script",
        type=os.path.abspath,
        metavar="FILE",
        help="patch_model_loader.py from spark-vllm-docker's instanttensor-hybrid-draft-loader mod",
    )
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    require("quilt", "patch", "sha256sum")
    compileall.compile_dir(patchbay.__path__[0], quiet=1)  # as pip does when it installs
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    print(
        "| Work | Patchbay | Baseline | Baseline's figure | Ratio | Goal | |\n|---|--:|---|--:|--:|--:|---|"
    )
    missed = False
    for name in options.groups or GROUPS:
        with tempfile.TemporaryDirectory() as folder:
            release = install_release("0.35.0", Path(folder, "venv"), whole=True)
            os.environ.update(PATCHBAY_CONTAINERS="off", VLLM_CACHE_ROOT=f"{folder}/vllm-cache")
            os.environ.update(XDG_CONFIG_HOME=f"{folder}/config", XDG_STATE_HOME=f"{folder}/state")
            os.sync()  # or the first fsync would pay for the unpacking
            for row in GROUPS[name](release, Path(folder), options):
                print(row, flush=True)
                missed = missed or not row.holds
    return missed


raise SystemExit(main())
