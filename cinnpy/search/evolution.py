"""The default strategy: eps-greedy evolutionary search under a cost model.

One proposal of 8 candidates, with the default settings:

    pool          the 8 fastest that were measured, and 1,024 random samples
    2 generations the model scores the pool; mutants and crosses of its favourites join it
    greedy        7 or 8 trials go to the best-scoring candidates that were never measured
    eps           every tenth trial is random, so that the model also hears of what it dislikes
"""

import math
from typing import Any

import numpy as np

from cinnpy.models.protocol import HasUncertainty, RandomModel, checked_numbers, checked_scores
from cinnpy.search.history import History, Proposal
from cinnpy.search.strategies import RandomSearch
from cinnpy.space import Candidates, Space

ELITE_SHARE = 1 / 64  # Of a generation's size: the children of each of the best measured.
CROSSED_SHARE = 1 / 3
LEADING_SHARE = 1 / 8


class Evolution:
    """The default strategy. It breeds under `history.model`, as `history.settings` say."""

    def propose(
        self, space: Space, history: History, count: int, rng: np.random.Generator
    ) -> list[Proposal]:
        """Return the model's favourites, and a share `eps` of random candidates."""
        model, at_random = history.model, _random_trials(history, count)
        greedy = Candidates.of([])
        if at_random < count and not isinstance(model, RandomModel):
            greedy = _evolve(space, history, model, rng)[: count - at_random]
        drawn = RandomSearch().propose(space, history.reserving(greedy), count - len(greedy), rng)
        return [*(Proposal(c, "model") for c in greedy), *(Proposal(c, "random") for c in drawn)]


def _random_trials(history: History, count: int) -> int:
    """Return how many of the next trials are random. Even batches of one get their share."""

    def among_first(trials: int) -> int:
        return math.floor(trials * history.settings.eps + 1e-9)

    earlier = len(history) + len(history.reserved)
    return among_first(earlier + count) - among_first(earlier)


def _evolve(space: Space, history: History, model: Any, rng: np.random.Generator) -> Candidates:
    """Return untried candidates, the best first; or none, if the model scores all alike."""
    settings = history.settings
    elite = history.leaders(settings.top_k)
    pool = Candidates.concat([elite, space.sample(settings.population, rng)]).distinct()
    scores = _score(model, pool, settings.optimism)
    if np.ptp(scores) == 0 and len(pool) > 1:
        return Candidates.of([])
    for _ in range(settings.generations):
        ranked = pool[np.argsort(-scores)]
        if children := _breed(space, ranked, elite, settings.population, rng).without(pool.keys):
            pool = Candidates.concat([pool, children])
            scores = np.append(scores, _score(model, children, settings.optimism))
    is_new = np.isin(pool.keys, history.unseen(pool).keys)
    return pool[is_new][_best_first(scores[is_new], int(settings.population * LEADING_SHARE))]


def _score(model: Any, candidates: Candidates, optimism: float) -> np.ndarray:
    """Return the model's scores, with a bonus for what it is unsure of."""
    scores = checked_scores(model, candidates)
    if optimism and isinstance(model, HasUncertainty):
        method = f"{type(model).__name__}.uncertainty"
        stds = checked_numbers(model.uncertainty(candidates), len(candidates), method)
        return scores + optimism * stds
    return scores


def _breed(
    space: Space, ranked: Candidates, elite: Candidates, size: int, rng: np.random.Generator
) -> Candidates:
    """Return mutants and crosses of the best-scoring candidates, and mutants of the elite."""
    # Ranks are drawn evenly on a log scale: mostly the leaders, now and then an outsider.
    parents = ranked[(len(ranked) ** rng.random(size)).astype(int) - 1]
    copies = elite[np.arange(len(elite)).repeat(int(size * ELITE_SHARE))]
    mutants = space.mutate(Candidates.concat([parents, copies]), rng)
    crosses = space.crossover(parents[: int(size * CROSSED_SHARE)], rng)
    return Candidates.concat([mutants, crosses])


def _best_first(scores: np.ndarray, leading: int) -> np.ndarray:
    """Return positions by descending score, with ties among the top `leading` moved back.

    Equal scores mostly mean knobs that change nothing. So 9, 9, 7, 7, 5 give 0, 2, 4, 1, 3.
    """
    order = np.argsort(-scores, kind="stable")
    leaders = order[:leading]
    is_repeat = np.diff(scores[leaders], prepend=np.inf) == 0
    return np.concatenate([leaders[~is_repeat], leaders[is_repeat], order[len(leaders) :]])
