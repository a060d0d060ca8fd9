"""Seeded stacks on files with repeated blocks: exact with the journal, and never wrong without it."""

import random
import zipfile
from collections import Counter

import pytest

from patchbay._planning.change.plan import RefusedError
from patchbay._planning.own_changes import Origin, owners_of
from tests.support.memory_install import MemoryInstall, diff_patch
from tests.support.releases import release_wheel
from tests.support.stack_model import HAND, PATH, Scenario, repeated_blocks


class Run:
    def __init__(self, seed, sources):
        self.rng = random.Random(seed)
        self.model = model = Scenario(self.rng, self.rng.choice(sources))
        patches = [
            diff_patch(name, model.diff(name), [patch.over] if patch.declared else [])
            for name, patch in model.patches.items()
        ]
        self.install = MemoryInstall({PATH: model.text([]).encode()}, patches)
        self.on = set()
        self.has_journal = True
        self.counts = Counter()

    def play(self):
        names = list(self.model.patches)
        self.toggle(self.rng.sample(names, self.rng.randint(1, len(names))))
        self.toggle(self.rng.sample(names, 1))
        if self.rng.random() < 0.3:
            self.on.add(HAND)
            self.install.files[PATH] = self.model.text(self.on).encode()
        self.toggle(self.rng.sample(names, 1))
        self.install.forget()
        self.has_journal = False
        self.toggle(self.rng.sample(names, 1))
        self.toggle(self.rng.sample(names, 1))

    def toggle(self, names):
        """Applies those that are off, or else reverts them, with whatever must go along."""
        patches, survey = self.model.patches, self.checked_survey()
        if going_on := [name for name in names if name not in self.on]:
            lower = [patches[name].over for name in going_on if patches[name].over]
            intent, wanted = {"on": (*lower, *going_on)}, self.on | {*lower, *going_on}
        else:
            off = [*names, *(name for name in patches if patches[name].over in names)]
            intent, wanted = {"off": tuple(off)}, self.on - set(off)
        is_plain = HAND not in self.on and all(patch.context for patch in patches.values())
        kind = "with the journal" if self.has_journal else "plain" if is_plain else "hand-edited or -U0"
        try:
            self.install.write(survey, **intent)
            self.on = wanted
        except RefusedError:
            if self.has_journal:
                raise
            self.counts[f"{kind}, refused"] += 1
        self.counts[kind] += 1
        assert self.install.files[PATH].decode() == self.model.text(self.on), intent

    def checked_survey(self):
        survey = self.install.survey()
        for name, patch in self.model.patches.items():
            state = survey.status(name).state.value
            has_no_base = patch.over and not patch.declared and patch.over not in self.on
            right = "patched" if name in self.on else "drifted" if has_no_base else "pristine"
            assert state == right or (state == "drifted" and not self.has_journal), (name, state, self.on)
        lines = self.install.files[PATH].decode().splitlines()
        for line, owner in zip(lines, owners_of(survey, PATH).lines, strict=True):
            if self.has_journal and line.startswith("by hand"):
                assert owner.origin is Origin.UNEXPLAINED or survey.stacks.at(PATH).original is None
            elif self.has_journal and line.startswith(("padding ", "rewritten by", "copy by")):
                assert owner.patch == line.split()[-1]
        return survey


def play_all(seeds, sources):
    counts = Counter()
    for seed in seeds:
        run = Run(seed, sources)
        try:
            run.play()
        except (AssertionError, RefusedError) as error:
            raise AssertionError(f"seed {seed}, journal {run.has_journal}: {error}") from error
        counts += run.counts
    # Refusing everything would never be wrong either.
    assert counts["plain, refused"] < counts["plain"] / 5
    return counts


def real_sources():
    with zipfile.ZipFile(release_wheel("0.35.0")) as wheel:
        names = sorted(name for name in wheel.namelist() if name.endswith(".py") and "/models/" in name)
        files = [wheel.read(name).decode().splitlines(keepends=True) for name in names]
    return [lines for lines in files if 150 < len(lines) < 700 and repeated_blocks(lines, 7)]


def test_made_up_file():
    body = "    a = 1\n    b = 2\n\n    c = 3\n    d = 4\n    e = 5\n    return a\n\n\n"
    text = "".join(f"def f{n}():\n{body}" + "".join(f"x{n}_{k} = {k}\n" for k in range(20)) for n in range(4))
    play_all(range(120), [text.splitlines(keepends=True)])


@pytest.mark.real
@pytest.mark.parametrize(
    "seed",
    [1160, 1757, 1780, 1901],
    ids=["hidden context", "hunks that could swap", "bare deletion", "far twin"],
)
def test_a_hard_stack(seed):
    Run(seed, real_sources()).play()


@pytest.mark.real
@pytest.mark.parametrize("first_seed", range(0, 2000, 500))
def test_two_thousand_stacks_on_real_files(first_seed):
    sources = real_sources()
    assert len(sources) > 20
    print(len(sources), "files;", dict(play_all(range(first_seed, first_seed + 500), sources)))
