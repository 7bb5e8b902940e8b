"""What a model believes of a candidate's log seconds. That is built up in layers:

1. A first estimate and its spreads, from what the model was trained on.
2. Trees fitted to the first estimate's errors on the device's other tasks, from their results.
3. A Gaussian process fitted to the errors that remain on this task's own results.
4. A penalty for looking like the task's failures, from another process.

The settings were chosen on the K80's and the MI50's logs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.correction import TaskHistory, most_telling, squashed_columns
from cinnpy.models.gaussian_process import GaussianProcess, Points

FIRST, OWN, LEVEL = -3, -2, -1  # A row is its features, its first log seconds and their spreads.

FEWEST_SHARED = 16  # Results of other tasks. Fewer would teach more noise than sense.
LEADERS, DOUBTED_TASKS = 4, 3
SHARED_TREES = XGBoostEstimator(rounds=60, depth=4, rate=0.15, rows=0.8, columns=0.5)

USUAL_SPREAD = 0.2
SLOPE_SPREAD = 0.1  # How far the first estimate may overstate or understate a task's differences.
LEVEL_LEFT = 0.5  # Of its spread, once the error that the results share is taken out.
NOISE = (-2.0, 1.0)  # As `gaussian_process.NOISE`.
# Larger means more local. A search's first results are slow, and say little of the fast ones.
FEATURE_STRETCH, ESTIMATE_STRETCH = 3, 32
FARTHEST_ERROR = 4  # In usual errors. A Gaussian would believe an outlier, so those are cut back.

FAILURE_COST = 1.0  # In log seconds, for a candidate that is sure to fail.
TOLERATED_RISK = 0.5  # Some failures are the machine's fault, and strike any candidate.


class Belief(NamedTuple):
    """About some candidates' log seconds."""

    mean: np.ndarray
    own: np.ndarray  # The standard deviation that differs between candidates, and so can reorder.
    whole: np.ndarray  # That of a measurement, with the task's level and the noise.


Believer = Callable[[np.ndarray], Belief]  # From rows.
Estimator = Callable[[np.ndarray], np.ndarray]  # From rows to log seconds.


def shared_prior(others: list[TaskHistory]) -> Estimator:
    """The first estimate, less the errors that it made on these other tasks."""
    if sum(np.isfinite(history.seconds).sum() for history in others) < FEWEST_SHARED:
        return lambda rows: rows[:, FIRST]
    seen = np.concatenate([history.matrix for history in others])
    seconds = np.concatenate([history.seconds for history in others])
    tasks = np.repeat(np.arange(len(others)), [len(history.rows) for history in others])
    ok = np.isfinite(seconds)
    features, errors, tasks = seen[ok, :FIRST], np.log(seconds[ok]) - seen[ok, FIRST], tasks[ok]
    trees = clone(SHARED_TREES).fit(features, errors, tasks)
    # The trees have no level. The leaders set it, since the slow say little of the fast.
    leads = pd.Series(seconds[ok]).groupby(tasks).rank(method="first").to_numpy() <= LEADERS
    level = np.median(errors[leads] - trees.predict(features[leads]))
    # One task's errors may be its own quirk. The more tasks agree, the more it is the device's.
    trust = len(set(tasks)) / (len(set(tasks)) + DOUBTED_TASKS)
    return lambda rows: rows[:, FIRST] + trust * (level + trees.predict(rows[:, :FIRST]))


def first_belief(rows: np.ndarray, prior: Estimator) -> Belief:
    """Before the task has a time."""
    return Belief(prior(rows), rows[:, OWN], np.hypot(rows[:, OWN], rows[:, LEVEL]))


def corrected_belief(
    history: TaskHistory, prior: Estimator, weights: np.ndarray | None
) -> Believer:
    """After the task's results. `weights` says which features the first estimate leans on."""
    kept = most_telling(history.labels)
    seen, seconds = history.matrix[kept], history.seconds[kept]
    ok = np.isfinite(seconds)
    timed = _timed_belief(seen[ok], seconds[ok], prior, weights)
    if ok.all():
        return timed
    penalty = _failure_penalty(seen, ~ok)

    def believe(rows: np.ndarray) -> Belief:
        belief = timed(rows)
        return belief._replace(mean=belief.mean + penalty(rows))

    return believe


def _timed_belief(
    seen: np.ndarray, seconds: np.ndarray, prior: Estimator, weights: np.ndarray | None
) -> Believer:
    """Fit a process to the prior's errors, each in units of its candidate's own size of error."""
    if not len(seen):
        return lambda rows: first_belief(rows, prior)
    expected = prior(seen)
    errors, fastest = np.log(seconds) - expected, expected.min()
    level = np.median(errors)
    reach = FARTHEST_ERROR * np.maximum(_sizes(seen), np.median(np.abs(errors - level)))
    errors = errors.clip(level - reach, level + reach)
    # A search's first results are often slow for reasons of their own. So only the error that
    # nearly all of them share counts as the level at once, and the process must earn the rest.
    shared = np.clip(0, *np.quantile(errors, [0.1, 0.9])) * (len(seen) - 1) / (len(seen) + 1)
    # The features are chosen by what a level and a slope leave unexplained.
    lines = np.column_stack([np.ones(len(seen)), expected - fastest])
    unexplained = errors - lines @ np.linalg.lstsq(lines, errors)[0]
    features = squashed_columns(seen[:, :FIRST], weights, unexplained)

    def points(rows: np.ndarray, first: np.ndarray) -> Points:
        inputs = np.column_stack([FEATURE_STRETCH * features(rows), ESTIMATE_STRETCH * first])
        slope = SLOPE_SPREAD * (first - fastest) / _sizes(rows)
        return Points(inputs, slope[:, None], LEVEL_LEFT * rows[:, LEVEL] / _sizes(rows))

    process = GaussianProcess.fit(points(seen, expected), (errors - shared) / _sizes(seen), NOISE)

    def believe(rows: np.ndarray) -> Belief:
        first, sizes = prior(rows), _sizes(rows)
        mean, deviation = process.predict(points(rows, first))
        whole = np.sqrt(deviation**2 + process.noise)
        return Belief(first + shared + sizes * mean, sizes * deviation, sizes * whole)

    return believe


def _sizes(rows: np.ndarray) -> np.ndarray:
    """Results soon explain the largest errors, so the first spreads count only by their root."""
    return np.sqrt(USUAL_SPREAD * rows[:, OWN])


def _failure_penalty(seen: np.ndarray, failed: np.ndarray) -> Estimator:
    """Fit a process to 1 for each failure and 0 for the others. Far from them all, it gives 0."""
    features = squashed_columns(seen[:, :FIRST], None, failed.astype(float))

    def points(rows: np.ndarray) -> Points:
        inputs = np.column_stack(
            [FEATURE_STRETCH * features(rows), ESTIMATE_STRETCH * rows[:, FIRST]]
        )
        return Points(inputs, rows[:, :0], np.zeros(len(rows)))

    process = GaussianProcess.fit(points(seen), failed.astype(float), NOISE)

    def penalty(rows: np.ndarray) -> np.ndarray:
        risk = process.predict(points(rows))[0]
        return FAILURE_COST * np.clip((risk - TOLERATED_RISK) / (1 - TOLERATED_RISK), 0, 1)

    return penalty
