"""What to try next: the protocol, and the strategies that need no model.

All that they know is in the history, so a rerun goes on alike.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from cinnpy.data import Record
from cinnpy.search.history import History, Proposal
from cinnpy.space import Candidate, Candidates, Space

EMPTY_ROUNDS = 4  # Samples with nothing new, after which the space counts as used up.
SPARE_SAMPLES = 128  # So many are enough to find new ones, until a space is nearly used up.
RANDOM_STARTS = 10  # A local search begins at the best of this many random trials.
MUTANTS, FARTHEST = 256, 4  # A neighbourhood is this many mutants, of up to this many mutations.
FIRST_TEMPERATURE, COOLING = 0.2, 0.97


@runtime_checkable
class Strategy(Protocol):
    """A strategy decides the next trials. Any class with this method is one.

    >>> class Mutating:
    ...     def propose(self, space, history, count, rng):
    ...         mutants = space.mutate([history.best] * 50, rng) if history.best else []
    ...         return history.unseen([*mutants, *space.sample(50, rng)])[:count]
    >>> isinstance(Mutating(), Strategy)
    True
    """

    def propose(
        self, space: Any, history: History, count: int, rng: np.random.Generator
    ) -> Iterable[Candidate | Proposal | Mapping[str, Any]]:
        """Return up to `count` candidates that are not in the history. None ends the search.

        In a space of knobs, a config may stand for its candidate. `history.model` is the cost
        model, which has heard of every trial.
        """


class RandomSearch:
    """Tries random samples of the space. It is the baseline of every other strategy."""

    def propose(
        self, space: Space, history: History, count: int, rng: np.random.Generator
    ) -> Candidates:
        chosen = Candidates.of([])
        known = len(history) + len(history.reserved)
        sizes = [(2 * count + known) << attempt for attempt in range(EMPTY_ROUNDS)]
        if known > SPARE_SAMPLES:
            sizes.insert(0, 2 * count + SPARE_SAMPLES)
        for size in sizes:
            if len(chosen) < count:
                chosen = history.unseen(Candidates.concat([chosen, space.sample(size, rng)]))
        return chosen[:count]


class HillClimbing:
    """Tries the candidates that differ from the best so far in the fewest knobs."""

    def propose(
        self, space: Space, history: History, count: int, rng: np.random.Generator
    ) -> Candidates:
        chosen = Candidates.of([])
        if len(history) >= RANDOM_STARTS and history.best:
            chosen = _neighbours(self.centre(history), space, history, count, rng)
        others = RandomSearch().propose(space, history.reserving(chosen), count - len(chosen), rng)
        return Candidates.concat([chosen, others])

    def centre(self, history: History) -> Candidate:
        """Return the candidate to look around."""
        return history.ranking[0].candidate


class Annealing(HillClimbing):
    """A climb that may also step down, and does so less often as it goes on.

    A trial that is slower by the factor f is accepted with the chance f ** (-1 / temperature).
    """

    def __init__(self) -> None:
        self._walked = 0  # The trials that the walk has passed, and the last of them.
        self._last: Record | None = None
        self._current: Record | None = None

    def centre(self, history: History) -> Candidate:
        if (
            not 0 < self._walked <= len(history)
            or history.trials[self._walked - 1] is not self._last
        ):
            self._walked, self._current = 0, None  # It is another search's history.
        for record in history.trials[self._walked :]:
            steps = self._walked - RANDOM_STARTS
            temperature = FIRST_TEMPERATURE * COOLING**steps if steps >= 0 else 0
            # Drawn from the candidate's key, so that a rerun retraces the same walk.
            luck = np.random.default_rng(record.candidate.key).exponential()
            seconds = self._current.measurement.seconds if self._current else math.inf
            if record.measurement.seconds < seconds * math.exp(temperature * luck):
                self._current = record
            self._walked, self._last = self._walked + 1, record
        return (self._current or history.ranking[0]).candidate


def _neighbours(
    centre: Candidate, space: Space, history: History, count: int, rng: np.random.Generator
) -> Candidates:
    """Return up to `count` untried mutants, the nearest first."""
    found, frontier = Candidates.of([]), Candidates.of(centre)
    for _ in range(FARTHEST):
        if frontier and len(found) < count:
            frontier = space.mutate(frontier[rng.integers(len(frontier), size=MUTANTS)], rng)
            found = history.unseen(Candidates.concat([found, frontier]))
    found = found[rng.permutation(len(found))]
    changes = np.full(len(found), math.inf)  # Another sketch is farther than any change of knobs.
    (plain,) = Candidates.of(centre).configs
    for template, rows, values in found.configs.groups():
        if template.key == plain.template.key:
            changes[rows] = np.count_nonzero(values != plain.values, axis=1)
    return found[np.argsort(changes, kind="stable")[:count]]
