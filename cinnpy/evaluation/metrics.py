"""How well scores order one task's measured candidates. Ties in score are broken at random."""

import numpy as np
from scipy.stats import kendalltau

METRICS = ("top-1", "top-5", "pairwise", "cold top-1", "cold pairwise")
COLD_RECORDS = 64  # An Ansor search draws this many at random before it has a model.


def ranks(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """0 for the favourite."""
    return np.argsort(np.lexsort((rng.random(len(scores)), -scores)))


def top_k_curve(seconds: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """For k from 1: the best time, over the best time among the k favourites."""
    return seconds.min() / np.minimum.accumulate(seconds[np.argsort(rank)])


def pairwise(seconds: np.ndarray, rank: np.ndarray) -> float:
    """The share of pairs with different times that are in the right order."""
    pairs, counts = len(seconds) * (len(seconds) - 1) / 2, np.unique(seconds, return_counts=True)[1]
    distinct = pairs - (counts * (counts - 1) / 2).sum()
    if not distinct:
        return np.nan
    # Kendall's tau-b is (right - wrong) / sqrt(pairs * distinct), and takes n log n time.
    return float(1 + kendalltau(seconds, rank).statistic * np.sqrt(pairs / distinct)) / 2


def task_metrics(
    seconds: np.ndarray, scores: np.ndarray, rng: np.random.Generator
) -> dict[str, float]:
    """Of one task's ok records, in the order in which they were measured."""
    rank = ranks(scores, rng)
    curve, cold = top_k_curve(seconds, rank), (seconds[:COLD_RECORDS], rank[:COLD_RECORDS])
    values = (
        curve[0],
        curve[:5][-1],
        pairwise(seconds, rank),
        top_k_curve(*cold)[0],
        pairwise(*cold),
    )
    return dict(zip(METRICS, map(float, values), strict=True))


def bootstrap(values: np.ndarray, seed: int = 0, draws: int = 2000) -> tuple[float, float]:
    """The 95% interval of the mean over workloads. Give differences for a paired comparison."""
    values = values[np.isfinite(values)]
    if not len(values):
        return np.nan, np.nan
    means = np.random.default_rng(seed).choice(values, (draws, len(values))).mean(axis=1)
    return float(np.quantile(means, 0.025)), float(np.quantile(means, 0.975))
