"""Search spaces: sampling, mutation and crossover as operations on whole populations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cinnpy.errors import InputError
from cinnpy.ir.nodes import Requirement
from cinnpy.space.candidates import Candidates, Template
from cinnpy.space.choices import Choice
from cinnpy.space.sketch import Sketch

Seed = int | np.random.Generator | None
BARREN_DRAWS = 3  # Draws in a row with nothing new, after which a sketch counts as used up.
LARGEST_DRAW = 200_000


class EmptySpaceError(InputError):
    """No candidate is valid."""


class Space(Protocol):
    """All that a search needs. A population gives its own keys, and features come from it."""

    def sample(self, count: int, seed: Seed = None) -> Candidates: ...
    def mutate(self, parents: Candidates, seed: Seed = None) -> Candidates: ...
    def crossover(self, parents: Candidates, seed: Seed = None) -> Candidates: ...


@dataclass(frozen=True, eq=False)
class Family:
    """A template and the values that its knobs may take."""

    template: Template
    choices: tuple[Choice, ...]
    preferences: tuple[Requirement, ...] = ()  # Beyond what is legal: what is worth trying.
    listed: bool = False  # Its one choice lists the candidates themselves, so all are valid.

    def columns(self, choice: Choice) -> np.ndarray:
        return np.array([self.template.knobs.index(knob) for knob in choice.knobs], int)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        values = np.zeros((count, len(self.template.knobs)), int, order="F")
        for choice in self.choices:
            values[:, self.columns(choice)] = choice.sample(count, rng)
        return values


class SearchSpace:
    """The candidates of some families. `rejected` counts why others were turned away."""

    def __init__(self, families: Sequence[Family]) -> None:
        self.families = {family.template.key: family for family in families}
        self.rejected = Counter[str]()

    @property
    def sketches(self) -> list[Template]:
        return [family.template for family in self.families.values()]

    def sample(self, count: int, seed: Seed = None) -> Candidates:
        """Valid candidates in random order. They repeat only if the space has too few."""
        if count < 0:
            raise InputError(f"cannot sample {count} candidates")
        rng, found = np.random.default_rng(seed), Candidates.of([])
        barren = dict.fromkeys(self.families.values(), 0)
        yields = dict.fromkeys(barren, 0.5)
        while len(found) < count and (live := [f for f in barren if barren[f] < BARREN_DRAWS]):
            share = -(-(count - len(found)) // len(live))
            for family in live:
                size = min(int(1.1 * share / yields[family]) + 256, LARGEST_DRAW)
                fresh = self.valid(family, family.draw(size, rng)).distinct()
                fresh = fresh[~np.isin(fresh.keys, found.keys)]
                yields[family] = max(len(fresh) / size, 0.05)
                barren[family] = 0 if len(fresh) else barren[family] + 1
                found = Candidates.concat([found, fresh[:share]])
        if count and not found:
            reasons = ", ".join(f"{why} ({times})" for why, times in self.rejected.most_common())
            raise EmptySpaceError(f"no valid candidate was found: {reasons}")
        return found[np.resize(rng.permutation(len(found)), count)]

    def mutate(self, parents: Candidates, seed: Seed = None) -> Candidates:
        """Each parent with one of its choices moved; only the valid children."""
        rng, children = np.random.default_rng(seed), []
        for family, values in self._by_family(parents):
            # A large tiling has more neighbours worth trying than a flag has.
            odds = np.log([len(choice.rows) for choice in family.choices])
            if odds.sum() > 0:
                picks = rng.choice(len(odds), len(values), p=odds / odds.sum())
                for number, choice in enumerate(family.choices):
                    cells = np.ix_(np.flatnonzero(picks == number), family.columns(choice))
                    values[cells] = choice.neighbours(values[cells], rng)
                children.append(self.valid(family, values))
        return Candidates.concat(children)

    def crossover(self, parents: Candidates, seed: Seed = None) -> Candidates:
        """Each parent with about half of its choices from another of its sketch."""
        rng, children = np.random.default_rng(seed), []
        for family, values in self._by_family(parents):
            mates = values[rng.permutation(len(values))]
            if family.listed:
                mixed = np.where(rng.random(values.shape) < 0.5, values, mates)
                children.append(self.valid(family, mixed[family.choices[0].allows(mixed)]))
                continue
            for choice in family.choices:
                cells = np.ix_(
                    np.flatnonzero(rng.random(len(values)) < 0.5), family.columns(choice)
                )
                values[cells] = mates[cells]
            children.append(self.valid(family, values))
        return Candidates.concat(children)

    def _by_family(self, candidates: Candidates) -> list[tuple[Family, np.ndarray]]:
        """Records of sketches that these rules no longer make have no children."""
        groups = candidates.groups()
        return [(self.families[t.key], values) for t, _, values in groups if t.key in self.families]

    def valid(self, family: Family, values: np.ndarray) -> Candidates:
        if isinstance(sketch := family.template, Sketch) and not family.listed:
            # Preferences are the cheaper to test, and leave fewer rows for the rest.
            for needs in (family.preferences, sketch.requirements):
                evaluate, alive = sketch.evaluator(values), np.ones(len(values), bool)
                for need in needs:
                    fails = alive & np.logical_not(evaluate(need.holds))
                    self.rejected += Counter({need.reason: int(fails.sum())})
                    alive &= ~fails
                values = values[alive]
        return Candidates.from_matrix(family.template, values)

    def __repr__(self) -> str:
        names = {f"{template.name} on {template.device}" for template in self.sketches}
        return f"<search space of {len(self.families)} sketches: {', '.join(sorted(names))}>"


def listed_space(candidates: Candidates) -> SearchSpace:
    """The space of exactly these candidates."""
    groups = candidates.distinct().groups()
    return SearchSpace(
        [
            Family(t, (Choice(t.knobs, rows, np.ones(len(rows))),), listed=True)
            for t, _, rows in groups
        ]
    )
