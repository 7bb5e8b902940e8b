"""What a strategy is told of the search so far."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cinnpy.data import Record
from cinnpy.space import Candidate, Candidates


@dataclass(frozen=True, repr=False)
class History:
    """One task's trials, earlier runs' included. Iterating gives their records, oldest first.

    `candidate in history` says whether it has been tried, or is being tried at this moment.
    """

    trials: Sequence[Record]
    ranking: Sequence[Record]  # The latest record of each candidate that works, the best first.
    reserved: frozenset[int] = frozenset()  # The keys of those that are being tried.
    # The trials' keys. A study has them at hand, so it need not collect them for each proposal.
    _tried: Container[int] | None = field(default=None, compare=False, kw_only=True)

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
        """The fastest so far; None until one has worked."""
        return self.ranking[0].candidate if self.ranking else None

    def leaders(self, count: int) -> Candidates:
        """The fastest so far, the best first."""
        return Candidates.of(record.candidate for record in self.ranking[:count])

    def unseen(self, candidates: Iterable[Candidate]) -> Candidates:
        """Those that are not in the history, each once."""
        distinct = Candidates.of(candidates).distinct()
        return distinct[np.array([not self._has(key) for key in distinct.keys.tolist()], bool)]

    def reserving(self, candidates: Candidates) -> History:
        """The history in which these are being tried too."""
        reserved = self.reserved.union(candidates.keys.tolist())
        return History(self.trials, self.ranking, reserved, _tried=self._keys)

    @cached_property
    def _keys(self) -> Container[int]:
        return {r.candidate.key for r in self.trials} if self._tried is None else self._tried

    def _has(self, key: int) -> bool:
        return key in self._keys or key in self.reserved

    def __contains__(self, candidate: Candidate) -> bool:
        return self._has(candidate.key)

    def __iter__(self) -> Iterator[Record]:
        return iter(self.trials)

    def __len__(self) -> int:
        return len(self.trials)

    def __repr__(self) -> str:
        return f"<history of {len(self)} trials>"
