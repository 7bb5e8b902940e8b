"""What a strategy is told of the search so far."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cinnpy.data import Record
from cinnpy.search.settings import SearchSettings
from cinnpy.space import Candidate, Candidates


class Proposal(NamedTuple):
    """A candidate, and the origin that its record gets in place of the strategy's name."""

    candidate: Candidate
    origin: str


@dataclass(frozen=True, repr=False)
class History:
    """One task's trials, earlier runs' included. Iterating gives their records, oldest first.

    `candidate in history` says whether it has been tried, or is being tried at this moment.
    """

    trials: Sequence[Record]
    ranking: Sequence[Record]  # The latest record of each candidate that works, the best first.
    reserved: frozenset[int]  # The keys of those that are being tried.
    settings: SearchSettings
    _tried: Container[int]  # The trials' keys, and those of candidates with a trial's source.
    _updated_model: Callable[[], Any]

    @property
    def model(self) -> Any:
        """The search's cost model, which has been told of every trial so far."""
        return self._updated_model()

    @cached_property
    def candidates(self) -> Candidates:
        """Each trial's candidate."""
        return Candidates.of(record.candidate for record in self.trials)

    @cached_property
    def seconds(self) -> np.ndarray:
        """Each trial's time; NaN where it failed."""
        return np.array([record.measurement.seconds for record in self.trials], float)

    @property
    def best(self) -> Candidate | None:
        """The fastest candidate so far; None until one has worked."""
        return self.ranking[0].candidate if self.ranking else None

    def leaders(self, count: int) -> Candidates:
        """Return the fastest candidates so far, the best first."""
        return Candidates.of(record.candidate for record in self.ranking[:count])

    def unseen(self, candidates: Iterable[Candidate]) -> Candidates:
        """Return the candidates that are not in the history, each once."""
        distinct = Candidates.of(candidates).distinct()
        return distinct[np.array([not self._has(key) for key in distinct.keys.tolist()], bool)]

    def reserving(self, candidates: Candidates) -> History:
        """Return the history in which these candidates are being tried too."""
        return replace(self, reserved=self.reserved.union(candidates.keys.tolist()))

    def _has(self, key: int) -> bool:
        return key in self._tried or key in self.reserved

    def __contains__(self, candidate: Candidate) -> bool:
        return self._has(candidate.key)

    def __iter__(self) -> Iterator[Record]:
        return iter(self.trials)

    def __len__(self) -> int:
        return len(self.trials)

    def __repr__(self) -> str:
        return f"<history of {len(self)} trials>"
