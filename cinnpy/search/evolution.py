"""The default strategy: breed candidates under a cost model, and propose those that it likes."""

from dataclasses import dataclass

import numpy as np

from cinnpy.models.protocol import CostModel, HasUncertainty, checked_numbers, checked_scores
from cinnpy.search.history import History
from cinnpy.search.settings import SearchSettings
from cinnpy.space import Candidates, Space

ELITE_SHARE = 1 / 64  # Of a generation's size: the children of each of the best measured.
CROSSED_SHARE = 1 / 3
LEADING_SHARE = 1 / 8


@dataclass(frozen=True)
class Evolution:
    """Whoever owns the model keeps it up to date. While it has no opinion, nothing is proposed."""

    model: CostModel
    settings: SearchSettings

    def propose(
        self, space: Space, history: History, count: int, rng: np.random.Generator
    ) -> Candidates:
        elite = history.leaders(self.settings.top_k)
        pool = Candidates.concat([elite, space.sample(self.settings.population, rng)]).distinct()
        scores = self._score(pool)
        if np.ptp(scores) == 0 and len(pool) > 1:
            return Candidates.of([])
        for _ in range(self.settings.generations):
            ranked = pool[np.argsort(-scores)]
            if children := self._breed(space, ranked, elite, rng).without(pool.keys):
                pool = Candidates.concat([pool, children])
                scores = np.append(scores, self._score(children))
        is_new = np.isin(pool.keys, history.unseen(pool).keys)
        return pool[is_new][self._best_first(scores[is_new])[:count]]

    def _breed(
        self, space: Space, ranked: Candidates, elite: Candidates, rng: np.random.Generator
    ) -> Candidates:
        size = self.settings.population
        # Ranks are drawn evenly on a log scale: mostly the leaders, now and then an outsider.
        chosen = ranked[(len(ranked) ** rng.random(size)).astype(int) - 1]
        copies = elite[np.arange(len(elite)).repeat(int(size * ELITE_SHARE))]
        mutants = space.mutate(Candidates.concat([chosen, copies]), rng)
        crosses = space.crossover(chosen[: int(size * CROSSED_SHARE)], rng)
        return Candidates.concat([mutants, crosses])

    def _best_first(self, scores: np.ndarray) -> np.ndarray:
        """Equal scores mostly mean knobs that change nothing, so among the leaders, repeats wait.

        The scores 9, 9, 7, 7, 5 give the order 0, 2, 4, 1, 3.
        """
        order = np.argsort(-scores, kind="stable")
        leaders = order[: int(self.settings.population * LEADING_SHARE)]
        is_repeat = np.diff(scores[leaders], prepend=np.inf) == 0
        return np.concatenate([leaders[~is_repeat], leaders[is_repeat], order[len(leaders) :]])

    def _score(self, candidates: Candidates) -> np.ndarray:
        scores = checked_scores(self.model, candidates)
        if self.settings.optimism and isinstance(self.model, HasUncertainty):
            method = f"{type(self.model).__name__}.uncertainty"
            spreads = checked_numbers(self.model.uncertainty(candidates), len(candidates), method)
            return scores + self.settings.optimism * spreads
        return scores
