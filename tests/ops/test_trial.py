import pytest

from patchbay._catalog.catalog import load
from patchbay._ops.environments import Environment
from patchbay._ops.status import read
from patchbay._ops.trial import Build, minimal_needs, try_apply
from patchbay._transports.link import LocalLink
from tests.support.venvs import numbered, unified

A, B = "vllm/a.py", "vllm/b.py"
SHIPPED = numbered(30)
LOWER = SHIPPED.replace("line_7 = 7", "lower = 7")
UPPER = LOWER.replace("lower = 7", "upper = 7")


@pytest.fixture
def environment(venv, catalog):
    venv.ship({A: SHIPPED, B: SHIPPED})
    catalog.diff("lower", unified(A, SHIPPED, LOWER))
    catalog.diff("upper", unified(A, LOWER, UPPER))
    catalog.diff("rival", unified(A, SHIPPED, SHIPPED.replace("line_7 = 7", "rival = 7")))
    catalog.diff("drifted", unified(B, UPPER, LOWER))
    needing = 'title = "T"\nneeds = ["drifted"]\n[[edit]]\nkind = "diff"\nfrom = "d.patch"\n'
    catalog.folder("needing", needing, {"d.patch": unified(A, SHIPPED, SHIPPED + "more = 1\n")})
    return Environment(LocalLink(), venv.install)


@pytest.fixture
def patches(environment, catalog):
    known = load([str(catalog.root)]).patches
    return lambda *ids: [known[patch_id] for patch_id in ids]


def test_a_trial_gives_the_bytes_that_apply_writes_and_writes_nothing(environment, patches, patchbay, venv):
    untouched = venv.contents(store=True)
    trial = try_apply(Build(environment), patches("upper", "lower"))
    assert trial.fits and venv.contents(store=True) == untouched
    patchbay("apply", "upper", "lower").ok()
    assert trial.files == {A: UPPER.encode()} and venv.read(A) == UPPER


def test_a_refused_patch_takes_those_that_need_it_along_and_no_others(environment, patches):
    trial = try_apply(Build(environment), patches("drifted", "needing", "lower"))
    assert "drifted" in {problem.patch for problem in trial.problems}
    assert (trial.applied, trial.files) == (("lower",), {A: LOWER.encode()})


def test_a_need_that_is_not_given_is_a_problem(environment, patches):
    assert [problem.patch for problem in try_apply(Build(environment), patches("needing")).problems] == [
        "needing"
    ]


def test_applied_patches_are_not_in_the_way(environment, patches, patchbay, catalog):
    patchbay("apply", "lower").ok()
    survey = read(environment, load([str(catalog.root)])).survey
    assert not try_apply(Build(environment), patches("rival")).fits
    assert try_apply(Build(environment, survey), patches("rival")).fits


def test_a_partial_build_is_judged_only_by_the_files_that_were_kept(environment, patches):
    kept = Build(environment).partial("0.1.0", {A: SHIPPED.encode()})
    trial = try_apply(kept, patches("drifted", "needing"))
    assert trial.fits and trial.files == {A: SHIPPED.encode() + b"more = 1\n"}


@pytest.mark.parametrize(
    ("works", "needed"),
    [
        (lambda some: True, ""),
        (lambda some: {"a", "c"} <= set(some), "ac"),
        (lambda some: "a" in some or "c" in some, "a"),
        (lambda some: "c" not in some or "a" in some, ""),
    ],
)
def test_minimal_needs(works, needed):
    assert minimal_needs(["a", "b", "c"], works) == list(needed)
