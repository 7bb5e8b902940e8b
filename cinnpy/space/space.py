"""Search spaces: sampling, mutation and crossover as operations on whole populations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from cinnpy.errors import InputError
from cinnpy.space.candidates import Candidates
from cinnpy.space.family import Family, listed_family
from cinnpy.space.template import Template

Seed = int | np.random.Generator | None
IDLE_DRAWS = 3  # Draws in a row with nothing new, after which a family counts as used up.
SMALLEST_DRAW, LARGEST_DRAW = 256, 200_000
DIGGING = 16  # While nothing at all has been found, each draw is this many times the last.


class EmptySpaceError(InputError):
    """No candidate is valid."""


class Space(Protocol):
    """All that a strategy needs of what it searches. Each method gives only valid candidates."""

    def sample(self, count: int, seed: Seed = None) -> Candidates:
        """Random ones."""

    def mutate(self, parents: Candidates, seed: Seed = None) -> Candidates:
        """Up to one near each parent."""

    def crossover(self, parents: Candidates, seed: Seed = None) -> Candidates:
        """Up to one mixture of each parent with another."""


class SearchSpace:
    """The candidates of some families. `rejected` counts why others were turned away."""

    def __init__(self, families: Sequence[Family]) -> None:
        self.families = {family.template.key: family for family in families}
        self.rejected = Counter[str]()

    @property
    def sketches(self) -> list[Template]:
        """Those that it draws its samples from."""
        return [family.template for family in self.families.values()]

    def sample(self, count: int, seed: Seed = None) -> Candidates:
        """Valid candidates in random order. They repeat only if the space has too few."""
        if count < 0:
            raise InputError(f"cannot sample {count} candidates")
        rng, found = np.random.default_rng(seed), Candidates.of([])
        idle = dict.fromkeys(self.families.values(), 0)
        yields = dict.fromkeys(idle, 0.5)
        while len(found) < count and (live := [f for f in idle if idle[f] < IDLE_DRAWS]):
            share = -(-(count - len(found)) // len(live))
            for family in live:
                size = int(1.1 * share / yields[family]) + SMALLEST_DRAW
                size = min(size if found else size * DIGGING ** idle[family], LARGEST_DRAW)
                fresh = family.sample(size, rng, self.rejected).without(found.keys)
                yields[family] = max(len(fresh) / size, 0.05)
                idle[family] = 0 if fresh else idle[family] + 1
                found = Candidates.concat([found, fresh[:share]])
        if count and not found:
            reasons = ", ".join(f"{why} ({times})" for why, times in self.rejected.most_common())
            raise EmptySpaceError(f"no valid candidate was found: {reasons}")
        return found[np.resize(rng.permutation(len(found)), count)]

    def mutate(self, parents: Candidates, seed: Seed = None) -> Candidates:
        """Each parent with one of its choices moved; only the valid children."""
        rng = np.random.default_rng(seed)
        return Candidates.concat(
            self.valid(family, family.mutate(values, rng))
            for family, values in self._by_family(parents)
        )

    def crossover(self, parents: Candidates, seed: Seed = None) -> Candidates:
        """Each parent with about half of its choices from another of its sketch."""
        rng = np.random.default_rng(seed)
        return Candidates.concat(
            self.valid(family, family.crossover(values, rng))
            for family, values in self._by_family(parents)
        )

    def valid(self, family: Family, values: np.ndarray) -> Candidates:
        """Those of these rows of a family's knobs that are in the space."""
        return Candidates.from_matrix(family.template, values[family.allows(values, self.rejected)])

    def family_of(self, template: Template) -> Family | None:
        """A sketch's choices; None if it is not of this space."""
        return self.families.get(template.key)

    def _by_family(self, candidates: Candidates) -> list[tuple[Family, np.ndarray]]:
        """Records of sketches that these rules no longer make have no children."""
        groups = Candidates.of(candidates).groups()
        return [(family, values) for t, _, values in groups if (family := self.family_of(t))]

    def __repr__(self) -> str:
        names = {f"{template.name} on {template.device}" for template in self.sketches}
        return f"<search space of {len(self.families)} sketches: {', '.join(sorted(names))}>"


def listed_space(candidates: Candidates) -> SearchSpace:
    """The space of exactly these candidates."""
    return SearchSpace([listed_family(t, rows) for t, _, rows in candidates.distinct().groups()])
