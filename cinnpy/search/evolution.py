"""Evolution under a cost model, and eps-greedy batches from it. It knows no device or database."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from cinnpy.errors import InputError
from cinnpy.models import CostModel, RandomModel
from cinnpy.models.protocol import checked_scores
from cinnpy.space import Candidates, Space

EMPTY_ROUNDS = 4  # Draws with nothing new, after which the space counts as used up.


@dataclass(frozen=True)
class SearchSettings:
    batch: int = 8  # Candidates measured between two updates of the model, at first.
    population: int = 1024
    generations: int = 2
    top_k: int = 8  # The best measured candidates, which join each first generation.
    eps: float = 0.1  # The share of trials that are random.
    optimism: float = 1.0  # Standard deviations added to a score, where the model has them.

    def __post_init__(self) -> None:
        if min(self.batch, self.population) < 1 or min(self.generations, self.top_k) < 0:
            raise InputError(
                "batch and population must be at least 1, generations and top_k at least 0"
            )
        if not 0 <= self.eps <= 1:
            raise InputError(f"eps must be from 0 to 1, not {self.eps}")


@dataclass(frozen=True)
class Proposal:
    candidates: Candidates
    origins: tuple[str, ...]  # "model" or "random".


class Search:
    def __init__(
        self,
        space: Space,
        model: CostModel,
        seed: int | Sequence[int] | None = None,
        settings: SearchSettings | None = None,
    ) -> None:
        self.space, self.model, self.settings = space, model, settings or SearchSettings()
        if isinstance(seed, int) and seed < 0:
            raise InputError(f"the seed must be 0 or more, not {seed}")
        self.rng = np.random.default_rng(seed)
        self.measured, self.seconds = Candidates.of([]), np.zeros(0)
        self._random_due = 0.0

    def observe(self, candidates: Candidates, seconds: Sequence[float] | np.ndarray) -> None:
        """NaN where a candidate failed."""
        if len(candidates):
            self.measured = Candidates.concat([self.measured, candidates])
            self.seconds = np.append(self.seconds, seconds)
            self.model.update(candidates, np.array(seconds, float))

    def propose(
        self, count: int, exclude: Collection[int] = (), eps: float | None = None
    ) -> Proposal:
        """Candidates that were never observed; fewer than `count` only if the space is used up."""
        taken = np.append(self.measured.keys, np.array(list(exclude), np.uint64))
        self._random_due += count * (self.settings.eps if eps is None else eps)
        at_random = (
            count
            if isinstance(self.model, RandomModel)
            else min(int(self._random_due + 1e-9), count)
        )
        self._random_due = max(self._random_due - at_random, 0)
        guided = (
            self._evolve(taken)[: count - at_random] if at_random < count else Candidates.of([])
        )
        chosen = guided
        for attempt in range(EMPTY_ROUNDS):
            if len(chosen) < count:
                fresh = self.space.sample((2 * count + len(taken)) << attempt, self.rng)
                chosen = _without(Candidates.concat([chosen, fresh]), taken)[:count]
        return Proposal(
            chosen, ("model",) * len(guided) + ("random",) * (len(chosen) - len(guided))
        )

    def _evolve(self, taken: np.ndarray) -> Candidates:
        """The new candidates that the model likes, best first; none if it has no opinion."""
        size, rng = self.settings.population, self.rng
        best = self.measured[
            np.argsort(self.seconds)[: min(self.settings.top_k, np.isfinite(self.seconds).sum())]
        ]
        pool = Candidates.concat([best, self.space.sample(size, rng)]).distinct()
        scores = self._score(pool)
        if np.ptp(scores) == 0 and len(pool) > 1:
            return Candidates.of([])
        for _ in range(self.settings.generations):
            # Ranks are drawn evenly on a log scale: mostly the leaders, now and then an outsider.
            ranks = (len(pool) ** rng.random(size)).astype(int) - 1
            parents = Candidates.concat(
                [pool[np.argsort(-scores)[ranks]], best[np.arange(len(best)).repeat(size // 64)]]
            )
            children = [
                self.space.mutate(parents, rng),
                self.space.crossover(parents[: size // 3], rng),
            ]
            if young := _without(Candidates.concat(children), pool.keys):
                pool, scores = (
                    Candidates.concat([pool, young]),
                    np.append(scores, self._score(young)),
                )
        order = np.argsort(-scores, kind="stable")
        order = order[~np.isin(pool.keys[order], taken)]
        # Equal scores mostly mean knobs that change nothing, so one of each comes first.
        repeats = np.append(False, np.diff(scores[order]) == 0)[: len(order)]
        leading = np.arange(len(order)) < size // 8
        return pool[order[np.argsort(repeats | ~leading, kind="stable")]]

    def _score(self, candidates: Candidates) -> np.ndarray:
        scores = checked_scores(self.model, candidates)
        if self.settings.optimism and hasattr(self.model, "uncertainty"):
            return scores + self.settings.optimism * np.asarray(self.model.uncertainty(candidates))
        return scores


def _without(candidates: Candidates, keys: np.ndarray) -> Candidates:
    distinct = candidates.distinct()
    return distinct[~np.isin(distinct.keys, keys)]
