"""A family: one template, the values that its knobs may take, and what they must satisfy.

A program with several kernels has a *part* for each. If one row in five is valid for one kernel,
then one in ten million is for ten kernels at once. So each part is tested alone, and the rows that
pass are put side by side:

    drawn     kernel 1   kernel 2          sampled   kernel 1   kernel 2
    row 0     a (valid)  p                 row 0     a          q
    row 1     b          q (valid)   ->    row 1     c          r
    row 2     c (valid)  r (valid)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from cinnpy.ir import nodes as ir
from cinnpy.ir.visitor import find
from cinnpy.space.candidates import Candidates
from cinnpy.space.choices import Choice, any_of
from cinnpy.space.sketch import Sketch
from cinnpy.space.template import Template

# Takes rows of all the knobs. For each reason to turn one away, it gives the rows that pass.
Test = Callable[[np.ndarray], Iterable[tuple[str, np.ndarray]]]


@dataclass(frozen=True, eq=False)
class Part:
    """Knobs that are valid or not whatever the others are."""

    columns: Sequence[int]
    tests: Sequence[Test]  # The cheapest first, since each sees only the rows that are left.

    def passing(self, values: np.ndarray, rejected: Counter[str]) -> np.ndarray:
        """The positions of the valid rows. Each other row is counted under its first fault."""
        rows = np.arange(len(values))
        for test in self.tests:
            alive = np.ones(len(rows), bool)
            for reason, passes in test(values[rows]):
                if faults := int(np.count_nonzero(alive & np.logical_not(passes))):
                    rejected[reason] += faults
                    alive &= passes
            rows = rows[alive]
        return rows


@dataclass(frozen=True, eq=False)
class Family:
    """The candidates of one template."""

    template: Template
    choices: tuple[Choice, ...]
    parts: tuple[Part, ...]
    listed: np.ndarray | None = None  # All the valid rows, if they are known.
    rules: frozenset[str] = frozenset()  # The names of the sketch rules that made it.

    def columns(self, choice: Choice) -> np.ndarray:
        """Where a choice's knobs stand among the template's."""
        return self._columns[choice]

    @cached_property
    def _columns(self) -> dict[Choice, np.ndarray]:
        knobs = self.template.knobs
        return {c: np.array([knobs.index(knob) for knob in c.knobs], int) for c in self.choices}

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Random rows, valid or not."""
        if self.listed is not None:
            return self.listed[rng.permutation(len(self.listed))[:count]]
        values = np.zeros((count, len(self.template.knobs)), int, order="F")
        for choice in self.choices:
            values[:, self.columns(choice)] = choice.sample(count, rng)
        return values

    def sample(self, draws: int, rng: np.random.Generator, rejected: Counter[str]) -> Candidates:
        """The valid candidates that this many random rows make."""
        drawn = self.draw(draws, rng)
        passing = [part.passing(drawn, rejected) for part in self.parts]
        values = np.zeros((min(map(len, passing)), drawn.shape[1]), int)
        for part, rows in zip(self.parts, passing, strict=True):
            values[:, part.columns] = drawn[rows[: len(values)]][:, part.columns]
        return Candidates.from_matrix(self.template, values)

    def allows(self, values: np.ndarray, rejected: Counter[str]) -> np.ndarray:
        """Whether each row is valid."""
        passing = np.concatenate([part.passing(values, rejected) for part in self.parts])
        return np.bincount(passing, minlength=len(values)) == len(self.parts)

    def mutate(self, parents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each row with one choice moved; none if there is nothing to choose."""
        # A large tiling has more neighbours worth trying than a flag has.
        odds = np.log([len(choice.rows) for choice in self.choices])
        if odds.sum() == 0:
            return parents[:0]
        children, picks = parents.copy(), rng.choice(len(odds), len(parents), p=odds / odds.sum())
        for number in np.unique(picks):
            choice = self.choices[number]
            cells = np.ix_(picks == number, self.columns(choice))
            children[cells] = choice.neighbours(parents[cells], rng)
        return children

    def crossover(self, parents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each row with about half of its choices from another."""
        children, mates = parents.copy(), parents[rng.permutation(len(parents))]
        for choice in self.choices:
            cells = np.ix_(rng.random(len(parents)) < 0.5, self.columns(choice))
            children[cells] = mates[cells]
        if len(self.parts) == 1:
            return children
        repaired = parents.copy()  # A part that comes out invalid stays the parent's.
        for part in self.parts:
            cells = np.ix_(part.passing(children, Counter()), np.array(part.columns, int))
            repaired[cells] = children[cells]
        return repaired


def sketch_family(
    sketch: Sketch, choices: tuple[Choice, ...], preferences: Sequence[ir.Requirement]
) -> Family:
    """`preferences` go beyond what is legal: they say what is worth trying."""
    needs = [*preferences, *sketch.requirements]
    knobs_of = {need: {knob.name for knob in find(need.holds, ir.Knob)} for need in needs}
    groups = [set(sketch.knobs)]
    if len(sketch.program.kernels) > 1 and choices:
        groups = _joined([*(set(choice.knobs) for choice in choices), *knobs_of.values()])

    def part(knobs: set[str]) -> Part:
        kinds = [
            [need for need in kind if knobs_of[need] <= knobs]
            for kind in (preferences, sketch.requirements)
        ]
        columns = [number for number, knob in enumerate(sketch.knobs) if knob in knobs]
        return Part(columns, [partial(_test_needs, sketch, kind) for kind in kinds])

    return Family(sketch, choices, tuple(map(part, groups)))


def _test_needs(
    sketch: Sketch, needs: Sequence[ir.Requirement], values: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    evaluate = sketch.evaluator(values)
    return [(need.reason, evaluate(need.holds)) for need in needs]


def _joined(sets: Sequence[set[str]]) -> list[set[str]]:
    """Those that overlap are merged: {a, b}, {c} and {b, d} give {c} and {a, b, d}."""
    groups: list[set[str]] = []
    for each in filter(None, sets):
        touched = [group for group in groups if group & each]
        groups = [*(group for group in groups if not group & each), each.union(*touched)]
    return groups


def listed_family(template: Template, rows: np.ndarray) -> Family:
    """The family of exactly these rows."""
    choices = tuple(map(any_of, template.knobs, rows.T))
    everything = Choice(template.knobs, rows, np.ones(len(rows)))
    part = Part(range(rows.shape[1]), [partial(_test_listed, everything)])
    return Family(template, choices, (part,), rows)


def _test_listed(everything: Choice, values: np.ndarray) -> list[tuple[str, np.ndarray]]:
    return [("not listed", everything.allows(values))]
