"""`matrix` as a command. Its rules are tested in tests/ops/test_matrix.py."""

import os
from pathlib import Path

import pytest

from patchbay._cli.commands import upgrade as command
from patchbay._ops import matrix
from patchbay._ops.user_folders import cache_dir
from tests.support.cluster import Cluster, changing_line
from tests.support.command import run_patchbay
from tests.support.index import wheel_bytes
from tests.support.releases import release_wheel
from tests.support.small_releases import NEW, OLD, SHIPPED
from tests.support.small_releases import index as index
from tests.support.venvs import unified


def states(ran):
    return {
        column["release"]: {patch["id"]: patch["state"] for patch in column["patches"]}
        for column in ran.json["environments"]
    }


def test_each_release_has_its_own_state_with_no_vllm_installed_and_no_download(catalog, index):
    cache = Path(cache_dir())
    before = sorted(cache.rglob("*"))
    ran = run_patchbay("matrix", "five", "--patches", catalog.root, "--json", "--release", *SHIPPED).ok()
    expected = ["inapplicable", "pristine", "drifted", "upstream"]
    assert states(ran) == {version: {"five": state} for version, state in zip(SHIPPED, expected, strict=True)}
    assert [request.path for request in index.seen] == ["/simple/vllm/"]  # for yanks and a base
    assert sorted(cache.rglob("*")) == before


@pytest.mark.parametrize(
    ("mark", "said"), [('data-yanked="bad build"', ' ("bad build").'), ("data-yanked", ".")]
)
def test_every_command_warns_of_a_release_yanked_after_it_was_cached(patchbay, index, tmp_path, mark, said):
    for version, attributes in (("2.0", mark), ("4.0", "")):
        index.offer(f"vllm-{version}-py3-none-any.whl", wheel_bytes(version, SHIPPED[version]), attributes)
    asked = ("matrix", "five", "--release", "2.0", "4.0")
    for ran in (
        patchbay(*asked),
        patchbay("port", "five", "--release", "v2.0"),
        patchbay("export", "five", "--release", "2.0", "4.0", "--format=mod", "--output", tmp_path / "mod"),
        run_patchbay("--demo", "2.0"),
    ):
        out = ran.ok().out + ran.err
        assert f"vLLM 2.0 is yanked on your package index{said}" in out and out.count("is yanked") == 1
    assert [column["yanked"] for column in patchbay(*asked, "--json").json["environments"]] == [True, False]


@pytest.mark.parametrize("place", ["index", "index without checksums", "folder"])
def test_a_wheel_that_is_replaced_under_its_name_is_read_again(patchbay, index, tmp_path, monkeypatch, place):
    name, folder = "vllm-9.0-py3-none-any.whl", tmp_path / "wheels"
    folder.mkdir()
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    for files, state in (
        ({"vllm/a.py": OLD}, "pristine"),
        ({"vllm/a.py": NEW}, "upstream"),
        ({}, "inapplicable"),
    ):
        index.withdraw_all()
        if place == "index":
            index.offer(name, wheel_bytes("9.0", files))
        elif place == "index without checksums":
            index.serve(
                "/simple/vllm/", f'<a href="/{name}">{name}</a>', headers={"Content-Type": "text/html"}
            )
            index.serve(f"/{name}", wheel_bytes("9.0", files), headers={"Last-Modified": state})
        else:
            (folder / name).write_bytes(wheel_bytes("9.0", files))
        assert states(patchbay("matrix", "five", "--release", "9.0", "--json")) == {"9.0": {"five": state}}


@pytest.mark.parametrize("ranges", [False, True])
def test_one_that_is_not_replaced_stays_cached_without_a_checksum(patchbay, index, ranges):
    name = "vllm-9.0-py3-none-any.whl"
    index.serve("/simple/vllm/", f'<a href="/{name}">{name}</a>', headers={"Content-Type": "text/html"})
    (index.serve_in_ranges if ranges else index.serve)(f"/{name}", wheel_bytes("9.0", {"vllm/a.py": OLD}))
    patchbay("matrix", "five", "--release", "9.0").ok()
    assert all(request.headers.get("range") for request in index.seen if name in request.path) == ranges
    index.seen.clear()
    patchbay("matrix", "five", "--release", "9.0").ok()
    assert [request.headers.get("range") for request in index.seen if name in request.path] == ["bytes=0-0"]


def test_so_is_one_that_a_whole_file_was_cut_from(patchbay, catalog, index, tmp_path):
    index.publish("2.0", {"vllm/a.py": NEW})
    (tmp_path / "a.py").write_text(NEW.replace("line_30 = 30", "line_30 = 0"))
    patchbay("add", tmp_path / "a.py", "--id", "mine", "--at", "vllm/a.py", "--from", "2.0").ok()
    diffs = "".join(path.read_text() for path in (catalog.root / "mine").rglob("*.patch"))
    assert "+line_30 = 0" in diffs and "five" not in diffs


def test_an_index_that_fails_leaves_the_cache_as_it_is_and_is_named(patchbay, index, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    index.publish("9.0+fork", {"vllm/a.py": OLD})
    (tmp_path / "vllm-9.0-py3-none-any.whl").write_bytes(wheel_bytes("9.0", {"vllm/a.py": NEW}))
    assert "may be out of date" not in patchbay("matrix", "five", "--release", "9.0").ok().out
    index.serve("/simple/vllm/", "", status=401)
    out = patchbay("matrix", "five", "--release", "9.0").ok().out
    assert "pristine" in out and "may be out of date" in out and "401" in out


def test_a_cached_release_that_the_index_has_dropped_is_said_to_be_so(patchbay, index):
    index.publish("9.0", {"vllm/a.py": OLD})
    assert "no longer" not in patchbay("matrix", "five", "--release", "9.0").ok().out
    index.withdraw_all()
    index.publish("9.1", {"vllm/a.py": NEW})
    out = patchbay("matrix", "five", "--release", "9.0").ok().out
    assert "pristine" in out and "no longer offers it" in " ".join(out.split())
    (column,) = patchbay("matrix", "five", "--release", "9.0", "--json").json["environments"]
    assert "no longer offers it" in column["warnings"][0]


def test_a_doubted_form_is_named_where_it_fits(patchbay, catalog, index):
    manifest = '[[edit]]\nkind = "diff"\nfrom = "{}"\n'
    other = OLD.replace("line_5 = 5", "line_5 = 'other'")
    files = {"old": unified("vllm/a.py", other, NEW + "more = 1\n"), "new": unified("vllm/a.py", OLD, NEW)}
    catalog.folder("fix", manifest.format("old"), {"forms/2.0/form.toml": manifest.format("new"), **files})
    for path in (catalog.root / "fix").rglob("*"):
        os.utime(path, (1e9, 1e9))
    assert "may be older" in patchbay("matrix", "fix", "--release", "2.0").ok().out


def test_transcript(transcript, catalog, snapshot):
    older = OLD.replace("line_2 = 2", "line_2 = 'older'")
    catalog.diff("near", unified("vllm/a.py", older, older.replace("line_5 = 5", "line_5 = 0")))
    keys = 'mod = "/mods/other"\npartly = "a download failed"\n[[edit]]\nkind = "diff"\nfrom = "d"\n'
    catalog.folder("mod", keys, {"d": unified("vllm/a.py", OLD, NEW)})
    catalog.diff("kernel", unified("flashinfer/a.py", OLD, NEW))
    transcript("matrix", "five", "--release", "2.0", "v2.0", "--release", "3.0")
    transcript("matrix", "near", "--release", "2.0")
    transcript("matrix", "mod", "--release", "2.0", "3.0", "--check")
    transcript("matrix", "kernel", "--release", "2.0", "--check")
    transcript("matrix", "--applied", "--release", "4.0")
    assert transcript.text == snapshot


def test_with_no_id_it_has_the_built_in_patches_too_and_gives_a_shared_reason_once(patchbay):
    said = patchbay("matrix", "--release", "2.0", "3.0").ok().out
    assert ["five", "pristine", "drifted"] in [line.split()[::2] for line in said.splitlines()]
    assert "hybrid-loader on every release:" in said and "patchbay diff" not in said


def test_the_json_says_what_ports_by_itself_and_what_is_unknown(patchbay, catalog):
    older = OLD.replace("line_2 = 2", "line_2 = 'older'")
    catalog.diff("near", unified("vllm/a.py", older, older.replace("line_5 = 5", "line_5 = 0")))
    ran = patchbay("matrix", "near", "--release", "2.0", "3.0", "--json").ok()
    assert [column["patches"][0]["ports_by_itself"] for column in ran.json["environments"]] == [True, False]
    catalog.diff("kernel", unified("flashinfer/a.py", OLD, NEW))
    assert states(patchbay("matrix", "kernel", "--release", "2.0", "--json")) == {
        "2.0": {"kernel": "unknown"}
    }


def test_a_wide_table_is_cut_into_blocks_that_fit(patchbay, monkeypatch):
    monkeypatch.setattr(command, "width_of", lambda stream: 40)
    said = patchbay("matrix", "five", "--release", *SHIPPED).ok().out
    assert [line.split() for line in said.splitlines() if line.strip()[:1].isdigit()] == [
        ["1.0", "2.0"],
        ["3.0", "4.0"],
    ]


@pytest.mark.parametrize(("version", "status"), [("1.0", 1), ("2.0", 0), ("3.0", 1), ("4.0", 0)])
def test_check_passes_only_where_the_change_can_be_had(patchbay, version, status):
    assert patchbay("matrix", "five", "--check", "--release", version).status == status


def test_applied_judges_what_is_on_even_if_it_left_the_catalog(patchbay, catalog):
    patchbay("apply", "five").ok()
    (catalog.root / "five.patch").unlink()
    ran = patchbay("matrix", "--applied", "--release", "4.0", "--json").ok()
    assert states(ran) == {"4.0": {"five": "upstream"}}


def test_a_release_that_cannot_be_fetched_fails_without_hiding_the_others(patchbay):
    ran = patchbay("matrix", "five", "--release", "9.9", "2.0", "--json")
    assert (ran.status, states(ran)) == (1, {"2.0": {"five": "pristine"}})
    assert [failure["target"] for failure in ran.json["failures"]] == ["9.9"]


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["fiev", "--release", "9.9"],
        ["--release", "9.9", "latest"],
        ["five", "--applied", "--release", "9.9"],
        ["--release", *map(str, range(matrix.MAX_RELEASES + 1))],
    ],
)
def test_wrong_usage_is_refused_before_anything_is_fetched(patchbay, index, args):
    assert patchbay("matrix", *args).status == 2
    assert index.seen == []


@pytest.mark.real
def test_the_built_in_patches_on_real_releases(monkeypatch, tmp_path):
    wheels = [release_wheel(version) for version in ("0.15.0", "0.35.0")]
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheels[0].parent))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    ran = run_patchbay("matrix", "hybrid-loader", "sarvam-models", "--json", "--release", "0.15.0", "0.35.0")
    assert states(ran.ok()) == {
        "0.15.0": {"hybrid-loader": "inapplicable", "sarvam-models": "pristine"},
        "0.35.0": {"hybrid-loader": "pristine", "sarvam-models": "upstream"},
    }


def test_applied_covers_what_is_on_any_node(tmp_path, catalog, monkeypatch):
    catalog.diff("other", changing_line(30))
    cluster = Cluster(tmp_path, catalog, monkeypatch, "ab")
    cluster.patchbay("apply", "five", on="a").ok()
    cluster.patchbay("apply", "other", on="b").ok()
    ran = cluster.patchbay("matrix", "--applied", "--release", "4.0", "--json").ok()
    assert states(ran) == {"4.0": {"five": "upstream", "other": "pristine"}}


def test_applied_leaves_out_a_twin_that_only_reads_as_on(patchbay, catalog):
    catalog.diff("twin", unified("vllm/a.py", OLD, NEW))
    patchbay("apply", "five").ok()
    ran = patchbay("matrix", "--applied", "--release", "2.0", "--json").ok()
    assert states(ran) == {"2.0": {"five": "pristine"}}
