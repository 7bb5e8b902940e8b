"""How measured results correct a model's prior estimate. Three things are added to it, in turn:

1. The prior's errors on the device's other tasks, as a few trees predict them.
2. The errors that remain on this task's own results, as a Gaussian process predicts them. The
   process also says how unsure it is, which narrows the intervals near measured candidates.
3. A penalty for looking like the task's failures, from a second process.

The settings were chosen on the K80's and the MI50's logs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.estimates import Estimate, Prior
from cinnpy.models.gaussian_process import GaussianProcess, Points, choose_inputs, choose_points
from cinnpy.models.histories import TaskHistory, add_results, by_task, on_same_device, speed_scores
from cinnpy.space import Candidates

FEWEST_SHARED = 16  # Results of other tasks. Fewer would teach more noise than sense.
FASTEST_OF_TASK = 4  # This many of each other task's results set the device's level.
HALF_TRUST_TASKS = 3  # With this many other tasks, half of their error is carried over.
SHARED_TREES = XGBoostEstimator(rounds=60, depth=4, rate=0.15, rows=0.8, columns=0.5)

USUAL_STD = 0.2
SLOPE_STD = 0.1  # How far the prior may overstate or understate a task's differences.
LEVEL_LEFT = 0.5  # The share of a task's error that remains once the common error is taken out.
NOISE = (-2.0, 1.0)  # As `gaussian_process.NOISE`.
# Larger means more local. A search's first results are slow, and say little of the fast ones.
FEATURE_STRETCH, ESTIMATE_STRETCH = 3, 32
FARTHEST_ERROR = 4  # In usual errors. A Gaussian would believe an outlier, so those are clipped.

FAILURE_COST = 1.0  # In log seconds, for a candidate that is sure to fail.
TOLERATED_RISK = 0.5  # Some failures are the machine's fault, and strike any candidate.

Corrector = Callable[[Prior], Estimate]


class Correction:
    """Stores measured results, and corrects each task's estimates with them.

    `importances` says which features the prior leans on, since a process can weigh only a few.
    """

    def __init__(self, importances: np.ndarray | None) -> None:
        self.importances = importances
        self.histories: dict[str, TaskHistory] = {}
        self._correctors: dict[str, Corrector] = {}  # Each is fitted when its task is next asked.
        self._last: tuple[Candidates, Estimate] | None = None

    def add(
        self,
        candidates: Candidates,
        seconds: Sequence[float] | np.ndarray,
        prior_of: Callable[[Candidates], Prior],
    ) -> None:
        """Keep new results, each with its candidate's prior."""
        add_results(self.histories, candidates, seconds, lambda some: prior_of(some).as_rows())
        self._correctors, self._last = {}, None

    def apply(self, candidates: Candidates, prior: Prior) -> Estimate:
        """Return the candidates' corrected estimates."""
        if self._last is None or self._last[0] is not candidates:
            found = np.zeros((len(Estimate._fields), len(candidates)))
            for task, rows in by_task(candidates):
                if task not in self._correctors:
                    shared = _fit_other_tasks(on_same_device(self.histories, task))
                    history = self.histories.get(task)
                    own = history and self._fit_own_task(history, shared, prior.names)
                    self._correctors[task] = own or shared
                found[:, rows] = self._correctors[task](prior if rows.all() else prior[rows])
            self._last = candidates, Estimate(*found)
        return self._last[1]

    def _fit_own_task(
        self, history: TaskHistory, before: Corrector, names: Sequence[str]
    ) -> Corrector:
        kept = choose_points(speed_scores(history.seconds))
        seen, seconds = Prior.from_rows(history.matrix[kept]), history.seconds[kept]
        ok = np.isfinite(seconds)
        timed = _fit_errors(seen[ok], seconds[ok], before, self.importances) if ok.any() else before
        return timed if ok.all() else _fit_failures(seen, ~ok, timed)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_correctors": {}, "_last": None}


def _fit_other_tasks(others: list[TaskHistory]) -> Corrector:
    """Fit trees to the prior's errors on the other tasks."""
    if sum(np.isfinite(history.seconds).sum() for history in others) < FEWEST_SHARED:
        return lambda prior: Estimate(prior.log_seconds, prior.candidate_std, prior.task_std)
    seconds = np.concatenate([history.seconds for history in others])
    tasks = np.repeat(np.arange(len(others)), [len(history.rows) for history in others])
    ok = np.isfinite(seconds)
    seen = Prior.from_rows(np.concatenate([history.matrix for history in others])[ok])
    errors, tasks = np.log(seconds[ok]) - seen.log_seconds, tasks[ok]
    trees = clone(SHARED_TREES).fit(seen.features, errors, tasks)
    # The trees learn no level. The fastest set it, since the slow say little of the fast.
    places = pd.Series(seconds[ok]).groupby(tasks).rank(method="first").to_numpy()
    is_fast = places <= FASTEST_OF_TASK
    level = np.median(errors[is_fast] - trees.predict(seen.features[is_fast]))
    # One task's errors may be its own quirk. The more tasks agree, the more it is the device's.
    trust = len(set(tasks)) / (len(set(tasks)) + HALF_TRUST_TASKS)

    def correct(prior: Prior) -> Estimate:
        error = trust * (level + trees.predict(prior.features))
        return Estimate(prior.log_seconds + error, prior.candidate_std, prior.task_std)

    return correct


def _fit_errors(
    seen: Prior, seconds: np.ndarray, before: Corrector, importances: np.ndarray | None
) -> Corrector:
    """Fit a Gaussian process to the remaining errors, in units of each candidate's usual error."""
    expected = before(seen).log_seconds
    errors, fastest = np.log(seconds) - expected, expected.min()
    median = np.median(errors)
    reach = FARTHEST_ERROR * np.maximum(_usual_error(seen), np.median(np.abs(errors - median)))
    errors = errors.clip(median - reach, median + reach)
    # A search's first results are often slow for reasons of their own. So only the error that
    # nearly all of them have in common moves every estimate. The process fits the remainder.
    common = np.clip(0, *np.quantile(errors, [0.1, 0.9])) * (len(errors) - 1) / (len(errors) + 1)
    # The features are chosen by what a level and a slope leave unexplained.
    lines = np.column_stack([np.ones(len(errors)), expected - fastest])
    unexplained = errors - lines @ np.linalg.lstsq(lines, errors)[0]
    inputs_of = choose_inputs(seen.features, importances, unexplained)

    def points(prior: Prior, start: np.ndarray) -> Points:
        inputs = [FEATURE_STRETCH * inputs_of(prior.features), ESTIMATE_STRETCH * start]
        slope = SLOPE_STD * (start - fastest) / _usual_error(prior)
        level = LEVEL_LEFT * prior.task_std / _usual_error(prior)
        return Points(np.column_stack(inputs), slope[:, None], level)

    remainder = (errors - common) / _usual_error(seen)
    process = GaussianProcess.fit(points(seen, expected), remainder, NOISE)

    def correct(prior: Prior) -> Estimate:
        start, unit = before(prior).log_seconds, _usual_error(prior)
        mean, std = process.predict(points(prior, start))
        return Estimate(
            start + common + unit * mean, unit * std, unit * np.sqrt(process.settings.noise)
        )

    return correct


def _usual_error(prior: Prior) -> np.ndarray:
    """Return each candidate's error scale: the geometric mean of its own and the usual one."""
    return np.sqrt(USUAL_STD * prior.candidate_std)


def _fit_failures(seen: Prior, failed: np.ndarray, before: Corrector) -> Corrector:
    """Fit a Gaussian process to the risk of failure, and penalise risky candidates."""
    inputs_of = choose_inputs(seen.features, None, failed.astype(float))

    def points(prior: Prior) -> Points:
        inputs = [FEATURE_STRETCH * inputs_of(prior.features), ESTIMATE_STRETCH * prior.log_seconds]
        return Points(np.column_stack(inputs), prior.features[:, :0], 0 * prior.log_seconds)

    process = GaussianProcess.fit(points(seen), failed.astype(float), NOISE)

    def correct(prior: Prior) -> Estimate:
        risk, estimate = process.predict(points(prior))[0], before(prior)
        penalty = FAILURE_COST * np.clip((risk - TOLERATED_RISK) / (1 - TOLERATED_RISK), 0, 1)
        return estimate._replace(log_seconds=estimate.log_seconds + penalty)

    return correct
