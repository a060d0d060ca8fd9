"""A folder with a `series` file, as quilt reads it."""

import pytest

from tests.support.adding import A, changed, diff
from tests.support.command import run_patchbay
from tests.support.venvs import unified


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_series_decides_which_diffs_their_order_and_their_options(adding, venv, repository, newline):
    first = changed(A, 5, 500)
    second = first.replace("500", "501")
    series = "# a comment\nz/first -p1\n\n#retired.patch\nsecond.patch # why\nback.patch -R\n"
    root = repository(
        {
            "patches/series": series.replace("\n", newline),
            "patches/z/first": diff(A, first),
            "patches/second.patch": diff(first, second),
            "patches/retired.patch": diff(A, changed(A, 20)),
            "patches/back.patch": diff(changed(A, 30), A),
        }
    )
    added = adding(root).ok()
    assert added.by_file["patches/retired.patch"] is None
    added.run_next_step()
    assert venv.read("vllm/a.py") == changed(second, 30)


@pytest.mark.parametrize("line", ["gone.patch", "one.patch --fuzz=3"])
def test_a_series_stops_at_a_line_that_cannot_be_used(adding, repository, line):
    files = {"one.patch": diff(A, changed(A, 5)), "two.patch": diff(A, changed(A, 30))}
    added = adding(repository({"series": f"{line}\ntwo.patch\n", **files}))
    assert [outcome for _, outcome in added.outcomes] == ["refused"] * 2


def test_a_series_may_lie_beside_the_folder_of_diffs(adding, venv, repository):
    root = repository({"series": "back.patch -Rp1\n", "patches/back.patch": diff(changed(A, 30), A)})
    adding(root).ok().run_next_step()
    assert venv.read("vllm/a.py") == changed(A, 30)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_catalog_and_add_read_a_series_alike(adding, patchbay, venv, repository, encoding):
    root = repository({"back.patch": diff(changed(A, 5), A)})
    (root / "series").write_text("back.patch -R  # from Andr\xe9\n", encoding)
    adding(root).ok().run_next_step()
    assert venv.read("vllm/a.py") == changed(A, 5)
    patchbay("revert", "back").ok()
    run_patchbay("--env", venv.root, "--patches", root, "apply", "back").ok()
    assert venv.read("vllm/a.py") == changed(A, 5)


def test_a_folder_that_is_used_as_a_catalog_obeys_its_series(venv, repository):
    (venv.site / "vllm/core").mkdir()
    (venv.site / "vllm/core/a.py").write_text(A)
    back = unified("vllm/core/a.py", changed(A, 5), A)
    root = repository({"series": "back.patch -R -p3\nodd.patch -F3\n", "back.patch": back, "odd.patch": back})
    where = ("--env", venv.root, "--patches", root)
    assert run_patchbay(*where, "apply", "odd").status != 0
    run_patchbay(*where, "apply", "back").ok()
    assert (venv.read("vllm/a.py"), venv.read("vllm/core/a.py")) == (changed(A, 5), A)


@pytest.mark.parametrize(
    ("path", "options", "patched"),
    [
        ("core/a.py", "-p2", "vllm/a.py"),
        ("core/a.py", "-R -p 2", "vllm/a.py"),
        ("core/a.py", "", "vllm/core/a.py"),
        ("core/a.py", "--strip=2", "vllm/core/a.py"),  # quilt adds its own -p1
        ("a.py", "-p1 # not -p0", "vllm/a.py"),
        ("vllm/core/a.py", "-p3", "vllm/a.py"),
        ("x/y/core/a.py", "-p3", "vllm/core/a.py"),
    ],
)
def test_a_series_strips_paths_as_quilt_does(adding, venv, repository, path, options, patched):
    (venv.site / "vllm/core").mkdir()
    (venv.site / "vllm/core/a.py").write_text(A)
    sides = (changed(A, 5), A) if "-R" in options else (A, changed(A, 5))
    series = f"empty.patch\none.patch {options}\n"
    root = repository({"series": series, "empty.patch": "", "one.patch": unified(path, *sides)})
    adding(root).ok().run_next_step()
    assert [name for name in ("vllm/a.py", "vllm/core/a.py") if venv.read(name) != A] == [patched]


@pytest.mark.parametrize(("path", "level"), [("vllm/new.py", 2), ("x/new.py", 2), ("vllm/new.py", 1)])
def test_a_stripped_new_file_goes_into_vllm(adding, venv, repository, path, level):
    root = repository({"series": f"one.patch -p{level}", "one.patch": unified(path, None, "N = 1\n")})
    adding(root).ok().run_next_step()
    assert venv.read("vllm/new.py") == "N = 1\n"
