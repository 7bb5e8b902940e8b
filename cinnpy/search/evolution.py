"""The default strategy: eps-greedy evolutionary search under a cost model.

One proposal of 8 candidates, with the default settings:

    pool          the 8 fastest that were measured, and 1,024 random samples
    2 generations the model scores the pool; mutants and crosses of its favourites join it
    greedy        7 or 8 trials go to high-scoring candidates that are new, and unlike each other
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
# What a copy of a candidate in the same batch would lose, in standard deviations of the scores.
LIKENESS_COST = 0.5


class Evolution:
    """The default strategy. It breeds under `history.model`, as `history.settings` say."""

    def propose(
        self, space: Space, history: History, count: int, rng: np.random.Generator
    ) -> list[Proposal]:
        """Return the model's favourites, and a share `eps` of random candidates."""
        model, at_random = history.model, _random_trials(history, count)
        greedy = Candidates.of([])
        if at_random < count and not isinstance(model, RandomModel):
            greedy = _evolve(space, history, model, count - at_random, rng)
        drawn = RandomSearch().propose(space, history.reserving(greedy), count - len(greedy), rng)
        return [*(Proposal(c, "model") for c in greedy), *(Proposal(c, "random") for c in drawn)]


def _random_trials(history: History, count: int) -> int:
    """Return how many of the next trials are random. Even batches of one get their share."""

    def among_first(trials: int) -> int:
        return math.floor(trials * history.settings.eps + 1e-9)

    earlier = len(history) + len(history.reserved)
    return among_first(earlier + count) - among_first(earlier)


def _evolve(
    space: Space, history: History, model: Any, count: int, rng: np.random.Generator
) -> Candidates:
    """Return untried candidates, the best first; or none, if the model scores all alike."""
    settings = history.settings
    elite = history.leaders(settings.top_k)
    pool = Candidates.concat([elite, space.sample(settings.population, rng)]).distinct()
    scores = _score(model, pool, settings.optimism)
    if np.ptp(scores) == 0 and len(pool) > 1:
        return Candidates.of([])
    cost = LIKENESS_COST * scores.std()
    for _ in range(settings.generations):
        ranked = pool[np.argsort(-scores)]
        if children := _breed(space, ranked, elite, settings.population, rng).without(pool.keys):
            pool = Candidates.concat([pool, children])
            scores = np.append(scores, _score(model, children, settings.optimism))
    is_new = np.isin(pool.keys, history.unseen(pool).keys)
    return _good_and_unlike(pool[is_new], scores[is_new], count, cost)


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


def _good_and_unlike(pool: Candidates, scores: np.ndarray, count: int, cost: float) -> Candidates:
    """Pick the best, one at a time. A candidate loses `cost` times its likeness to earlier picks.

    A model's favourites are mostly one candidate with small changes, and share its faults. Likeness
    is the share of a sketch's knobs that are equal. With a cost of 1 and these three,

        knobs   (8, 4, 2, 1)   (8, 4, 2, 2)   (4, 8, 1, 1)
        score   5.0            4.9            4.6

    the first is picked. The others fall to 4.9 - 3/4 and 4.6 - 1/4, so the third is next.
    """
    picks: list[int] = []
    likeness, left = np.zeros(len(pool)), scores.astype(float)
    for _ in range(min(count, len(pool))):
        picks.append(pick := int(np.argmax(left - cost * likeness)))
        left[pick] = -np.inf
        rows = np.flatnonzero(pool.which == pool.which[pick])
        is_equal = pool.values[rows] == pool.values[pick]
        is_equal = is_equal[:, ~is_equal.all(axis=0)]  # A knob with one value tells none apart.
        likeness[rows] = np.maximum(
            likeness[rows], is_equal.sum(axis=1) / max(is_equal.shape[1], 1)
        )
    return pool[np.array(picks, int)]
