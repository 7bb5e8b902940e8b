"""The space of a program with so many kernels that its sketches cannot all be made.

Each kernel has a few alternative sketches, and the program's is one pick for each: ten matmuls with
four tilings give a million. Samples come from a few of those, in which every kernel has each of its
alternatives. The others are made one at a time, as mutation reaches them.
"""

from collections import Counter
from typing import Protocol

import numpy as np

from cinnpy.space.candidates import Candidate, Candidates
from cinnpy.space.family import Family
from cinnpy.space.space import SearchSpace, Seed
from cinnpy.space.template import Template

Picks = tuple[int, ...]  # For each kernel, the number of its alternative.
MIXTURES = 4  # Sketches with random picks, beside those in which all kernels pick alike.
SWITCHED_CHILDREN = 64


class Alternatives(Protocol):
    """The sketches of one program, by their picks."""

    def family(self, wanted: Picks) -> Family: ...

    def picks_of(self, template: Template) -> Picks | None:
        """None for a sketch that is not one of them."""


class ProductSpace(SearchSpace):
    """`widths` counts each kernel's alternatives."""

    def __init__(self, alternatives: Alternatives, widths: list[int]) -> None:
        self._alternatives = alternatives
        self._widths = np.array(widths)
        self._by_picks: dict[Picks, Family] = {}
        alike = [[pick % width for width in widths] for pick in range(max(widths))]
        mixed = np.random.default_rng(0).integers(widths, size=(MIXTURES, len(widths))).tolist()
        super().__init__([self._family(tuple(picks)) for picks in (*alike, *mixed)])

    def mutate(self, parents: Candidates, seed: Seed = None) -> Candidates:
        """Each parent with one choice moved. One also has children with a kernel sketched anew."""
        rng, parents = np.random.default_rng(seed), Candidates.of(parents)
        children = super().mutate(parents, rng)
        if not parents:
            return children
        return Candidates.concat(
            [children, self._switched(parents[int(rng.integers(len(parents)))], rng)]
        )

    def _switched(self, parent: Candidate, rng: np.random.Generator) -> Candidates:
        if (old_picks := self._alternatives.picks_of(parent.template)) is None:
            return Candidates.of([])
        picks = list(old_picks)
        kernel = rng.choice(np.flatnonzero(self._widths[: len(picks)] > 1))
        width = self._widths[kernel]
        picks[kernel] = (picks[kernel] + rng.integers(1, width)) % width
        family, inherited = self._family(tuple(picks)), parent.knobs
        values = family.draw(SWITCHED_CHILDREN, rng)
        for choice in family.choices:
            row = np.array([[inherited.get(knob, -1) for knob in choice.knobs]])
            if choice.allows(row)[0]:
                values[:, family.columns(choice)] = row
        valid = values[family.allows(values, Counter())]
        return Candidates.from_matrix(family.template, valid).distinct()

    def _family(self, picks: Picks) -> Family:
        if picks not in self._by_picks:
            self._by_picks[picks] = self._alternatives.family(picks)
        return self._by_picks[picks]

    def family_of(self, template: Template) -> Family | None:
        picks = self._alternatives.picks_of(template)
        return None if picks is None else self._family(picks)
