from pathlib import Path

import pytest

from patchbay._ops.user_folders import config_dir
from tests.support.cluster import Cluster, changing_line
from tests.support.command import run_patchbay


def sets():
    return run_patchbay("targets", "--json").json["sets"]


def test_a_set_stands_for_its_targets_in_a_write(tmp_path, catalog, monkeypatch):
    cluster = Cluster(tmp_path, catalog, monkeypatch)
    catalog.diff("fix", changing_line(5))
    run_patchbay("targets", "pair", "ssh:a", "ssh:c").ok()
    run_patchbay("--env=venv", f"--patches={catalog.root}", "--on=@pair", "--on=ssh:a", "apply", "fix").ok()
    assert ["1000" in node.read("vllm/a.py") for node in cluster.nodes.values()] == [True, False, True]


def test_sets_are_saved_extended_listed_and_removed():
    run_patchbay("targets", "pair", "--on", "docker:a", "--on", "ssh:b/docker:a").ok()
    run_patchbay("targets", "@all", "@pair", "local", "docker:a").ok()
    assert sets() == {"all": ["docker:a", "ssh:b/docker:a", "local"], "pair": ["docker:a", "ssh:b/docker:a"]}
    run_patchbay("targets", "pair", "--remove").ok()
    assert list(sets()) == ["all"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["../x", "ssh:a"],
        ["ssh:a", "ssh:b"],
        ["pair", "spark2"],
        ["pair", "@absent"],
        ["--remove"],
        ["x", "--remove"],
    ],
)
def test_a_slip_is_wrong_usage_and_leaves_the_sets_alone(arguments):
    run_patchbay("targets", "pair", "ssh:a").ok()
    assert (run_patchbay("targets", *arguments).status, sets()) == (2, {"pair": ["ssh:a"]})


@pytest.mark.parametrize("text", [None, "", "# nothing\n", "@pair\n", "\0"])
def test_a_set_that_cannot_be_used_never_means_this_machine(venv, catalog, patchbay, text):
    catalog.diff("fix", changing_line(5))
    if text is not None:
        Path(config_dir(), "targets").mkdir(parents=True)
        Path(config_dir(), "targets/pair").write_text(text)
    before, ran = venv.contents(), patchbay("--on", "@pair", "apply", "fix")
    assert (ran.status, "patchbay targets pair" in ran.err, venv.contents()) == (2, True, before)


def test_transcript(transcript, snapshot):
    transcript("targets")
    transcript("targets", "pair", "ssh:a", "ssh:b")
    transcript("targets", "pair", "ssh:a")
    transcript("targets", "other")
    Path(config_dir(), "targets/empty").touch()
    transcript("targets")
    transcript("targets", "pair", "--remove")
    assert transcript.text.replace(config_dir(), "CONFIG") == snapshot
