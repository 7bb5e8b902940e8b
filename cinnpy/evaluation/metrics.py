"""How well scores order one task's measured candidates.

Candidates with equal scores are taken in random order, and each metric is its exact mean over
those orders. So no seed is involved, and equal scores for all are the random baseline.
"""

import numpy as np
from scipy.stats import kendalltau, rankdata

RANKING_METRICS = ("top-1", "top-5", "pairwise", "cold top-1", "cold pairwise")
WEIGHTED_METRICS = ("weighted top-1", "weighted top-5")
METRICS = (*RANKING_METRICS, "clear pairwise", "spearman", *WEIGHTED_METRICS, "seconds error")
# On a search's log, random picks nearly match a good model at top-5 and the weighted metrics.
# The two other correlations follow `pairwise`.
TELLING_METRICS = ("cold top-1", "cold pairwise", "top-1", "pairwise", "seconds error")
CLEAR_GAP = 1.1  # Noise seldom turns round two times that differ by this factor.
COLD_RECORDS = 64  # An Ansor search draws this many at random before it has a model.


def task_metrics(
    seconds: np.ndarray, scores: np.ndarray, cold: np.ndarray, estimates: np.ndarray
) -> dict[str, float]:
    """Return the metrics of one task's ok records. `cold` is a mask; `estimates` are seconds."""
    return {
        "top-1": top_k(seconds, scores, 1),
        "top-5": top_k(seconds, scores, 5),
        "pairwise": pairwise(seconds, scores),
        "cold top-1": top_k(seconds[cold], scores[cold], 1),
        "cold pairwise": pairwise(seconds[cold], scores[cold]),
        "clear pairwise": clear_pairwise(seconds, scores),
        "spearman": spearman(seconds, scores),
        "weighted top-1": seconds.min() / picked_seconds(seconds, scores, 1),
        "weighted top-5": seconds.min() / picked_seconds(seconds, scores, 5),
        "seconds error": seconds_error(seconds, estimates),
    }


def seconds_error(seconds: np.ndarray, estimates: np.ndarray) -> float:
    """Return the median of the estimates' relative errors."""
    return float(np.median(np.abs(estimates / seconds - 1)))


def mean_over_tasks(metric: str, values: np.ndarray, best_seconds: np.ndarray) -> np.ndarray:
    """Average a metric along the last axis. Tasks where the metric is not defined are left out.

    The weighted metrics are TenSet's: the sum of the tasks' best times, over the sum of the times
    that the model picked. So a slow task counts for more, as it does in a network.
    """
    if metric in WEIGHTED_METRICS:
        return best_seconds.sum(axis=-1) / (best_seconds / values).sum(axis=-1)
    defined = np.isfinite(values).sum(axis=-1)
    return np.nansum(values, axis=-1) / np.where(defined, defined, np.nan)


def top_k(seconds: np.ndarray, scores: np.ndarray, k: int) -> float:
    """Return the best time, over the best time among the k favourites."""
    times, chances = _best_of_favourites(seconds, scores, k)
    return float(chances @ (seconds.min() / times))


def picked_seconds(seconds: np.ndarray, scores: np.ndarray, k: int) -> float:
    """Return the best time among the k favourites."""
    times, chances = _best_of_favourites(seconds, scores, k)
    return float(chances @ times)


def _best_of_favourites(
    seconds: np.ndarray, scores: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the times that the best of the k favourites may have, and the chance of each.

    With the scores 9, 5, 5, 5, 1 and k = 3, the first candidate is sure to be picked, and two of
    the three that tie. The fastest of those three is picked with the chance 2/3. If it is not,
    the second fastest is.
    """
    k = min(k, len(scores))
    lowest_picked = np.sort(scores)[-k]
    sure, tied = seconds[scores > lowest_picked], np.sort(seconds[scores == lowest_picked])
    places, remaining = k - len(sure), np.arange(len(tied), 0, -1)
    picked_if_reached = np.minimum(places / remaining, 1)
    reached = np.append(1, np.cumprod(1 - picked_if_reached)[:-1])
    return np.minimum(tied, sure.min(initial=np.inf)), reached * picked_if_reached


def pairwise(seconds: np.ndarray, scores: np.ndarray) -> float:
    """Return the share of pairs with different times that are in the right order."""
    timed_apart, scored_apart = _unequal_pairs(seconds), _unequal_pairs(scores)
    if not timed_apart:
        return np.nan
    if not scored_apart:
        return 0.5
    # Kendall's tau-b is (right - wrong) / sqrt(timed_apart * scored_apart), in n log n time.
    tau = kendalltau(seconds, -scores).statistic
    return float(1 + tau * np.sqrt(scored_apart / timed_apart)) / 2


def clear_pairwise(seconds: np.ndarray, scores: np.ndarray) -> float:
    """Return the share of rightly ordered pairs, among those that differ by more than 10%."""
    order = np.argsort(seconds)
    seconds, scores = seconds[order], scores[order]
    first_slower = np.searchsorted(seconds, seconds * CLEAR_GAP, side="right")
    pairs, lead = np.sum(len(seconds) - first_slower), 0.0
    for start in range(0, len(seconds), 256):  # Some rows at a time, which bounds memory.
        rows = slice(start, start + 256)
        is_slower = np.arange(len(seconds)) >= first_slower[rows, None]
        lead += np.count_nonzero(is_slower & (scores[rows, None] > scores))
        lead -= np.count_nonzero(is_slower & (scores[rows, None] < scores))
    return float(1 + lead / pairs) / 2 if pairs else np.nan


def _unequal_pairs(values: np.ndarray) -> float:
    counts = np.unique(values, return_counts=True)[1]
    return float(len(values) ** 2 - counts @ counts) / 2


def spearman(seconds: np.ndarray, scores: np.ndarray) -> float:
    """Return the correlation between the ranks of speed and of score."""
    by_time, by_score = rankdata(seconds), rankdata(-scores)
    if not np.ptp(by_time):
        return np.nan
    covariance = np.mean((by_time - by_time.mean()) * (by_score - by_score.mean()))
    # Once ties are broken, the scores' ranks are 1 to n in some order.
    return float(covariance / (by_time.std() * np.arange(len(scores)).std()))
