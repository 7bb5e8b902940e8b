"""How a task's measured results correct a model's prior estimate, in three steps:

1. A Gaussian process predicts the prior's error from those on the results. It also says how unsure
   it is, which narrows the intervals near measured candidates.
2. Where it is unsure, bad news is held back. A candidate is mostly slow for a reason of its own,
   such as spilled registers, which says little of unlike ones. If results took 1, 3 and 9 times as
   long as expected, unlike candidates keep their estimates. If all took 3 times as long or more, it
   is the device's doing, and nothing is held back.
3. A second process adds a penalty for looking like the task's failures.

The settings were chosen on the K80's and the MI50's logs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cinnpy.models.estimates import Estimate, Prior
from cinnpy.models.gaussian_process import GaussianProcess, Points, choose_inputs, choose_points
from cinnpy.models.histories import TaskHistory, add_results, by_task, on_same_device, speed_scores
from cinnpy.models.old_updates import fit_other_tasks
from cinnpy.space import Candidates

USUAL_STD = 0.2
SLOPE_STD = 0.1  # How far the prior may overstate or understate a task's differences.
LEVEL_LEFT = 0.5  # The share of a task's error that remains once the common error is taken out.
NOISE = (-2.0, 1.0)  # As `gaussian_process.NOISE`.
# Larger means more local. A search's first results are slow, and say little of the fast ones.
FEATURE_STRETCH, ESTIMATE_STRETCH = 3, 32
FARTHEST_ERROR = 4  # In usual errors. A Gaussian would believe an outlier, so those are clipped.

SURE_STD, UNSURE_STD = 0.2, 0.4  # Between these, more and more of the bad news is held back.
# The results agree on this quantile of their errors, less a doubt that falls with their number,
# and grows with how much they differ.
AGREED_SHARE, DOUBT_OF_ONE, DOUBT_OF_SPREAD = 0.03, 2.0, 20.0
CLEARLY_SLOWER = 1.0  # If they agree on this much, in log seconds, nothing is held back.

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
        self.is_of_old_file = False  # Then tasks share their results, and nothing is held back.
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
                    start, history = self._start(task), self.histories.get(task)
                    own = history and self._fit(history, start, prior.names)
                    self._correctors[task] = own or start
                found[:, rows] = self._correctors[task](prior if rows.all() else prior[rows])
            self._last = candidates, Estimate(*found)
        return self._last[1]

    def _start(self, task: str) -> Corrector:
        others = on_same_device(self.histories, task) if self.is_of_old_file else []
        return fit_other_tasks(others) if others else Prior.plus

    def _fit(self, history: TaskHistory, before: Corrector, names: Sequence[str]) -> Corrector:
        kept = choose_points(speed_scores(history.seconds))
        seen, seconds = Prior.from_rows(history.matrix[kept]), history.seconds[kept]
        ok = np.isfinite(seconds)
        timed = before
        if ok.any():
            has_doubts = not self.is_of_old_file
            timed = _fit_errors(seen[ok], seconds[ok], before, self.importances, has_doubts)
        return timed if ok.all() else _fit_failures(seen, ~ok, timed)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_correctors": {}, "_last": None}


def _fit_errors(
    seen: Prior,
    seconds: np.ndarray,
    before: Corrector,
    importances: np.ndarray | None,
    has_doubts: bool,
) -> Corrector:
    """Fit a Gaussian process to the remaining errors, in units of each candidate's usual error."""
    expected = before(seen).log_seconds
    errors, fastest = np.log(seconds) - expected, expected.min()
    median = np.median(errors)
    uncertain = (DOUBT_OF_ONE + DOUBT_OF_SPREAD * errors.std()) / len(errors)
    agreed = max(np.quantile(errors, AGREED_SHARE) - uncertain, 0)
    distrust = has_doubts * max(1 - agreed / CLEARLY_SLOWER, 0)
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
        change, noise = common + unit * mean, unit * np.sqrt(process.settings.noise)
        doubt = np.interp(np.hypot(unit * std, noise), [SURE_STD, UNSURE_STD], [0, 1])
        held_back = distrust * doubt * np.maximum(change - agreed, 0)
        # What is held back may yet be true, so it widens the interval.
        return Estimate(start + change - held_back, unit * std, np.hypot(noise, held_back / 2))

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
