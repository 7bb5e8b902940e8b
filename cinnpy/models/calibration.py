"""How large a learner's errors are on tasks that it has not seen.

An error in log seconds has two parts. One is shared by all of a task's candidates, so one result
tells much about it. The other is the candidate's own, and grows where the perceptrons disagree.
Both have long tails, so they are measured at the 90th percentile, and shaped as Student's t.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm, t

from cinnpy.errors import InputError
from cinnpy.models.examples import Examples
from cinnpy.models.perceptrons import Perceptrons

LEAST_DISAGREEMENT, USUAL_DISAGREEMENT = 0.04, 0.08
DEGREES_OF_FREEDOM = 3
MATCHED_COVERAGE = 0.9  # The coverage at which an interval is as wide as a normal one.
FULL_TASK = 300  # A task with fewer records weighs less. Short logs are of easy operators.
FEWEST_OF_TASK = 8  # A task with fewer records says nothing of the candidates' own errors.
DEFAULT_TASKS = 4  # The defaults weigh as much as this many tasks.
MOST_ROWS = 50_000


@dataclass(frozen=True)
class Calibration:
    """The sizes of a learner's errors. The defaults are for one that held no task out."""

    shift: float = 0.0  # The median error, which is added to every prediction.
    task_std: float = 0.4
    candidate_std: float = 0.3  # Where the perceptrons disagree as much as usual.

    @staticmethod
    def of(perceptrons: Perceptrons, rows: np.ndarray, examples: Examples) -> Calibration:
        """Measure each perceptron's errors on the tasks that it was not trained on."""
        folds, default = examples.folds(len(perceptrons)), Calibration()
        chosen = np.flatnonzero(examples.is_timed & (folds >= 0))
        if not len(chosen):
            return default
        chosen = chosen[:: len(chosen) // MOST_ROWS + 1]
        votes, tasks = perceptrons.predict(rows[chosen]), examples.tasks[chosen]
        errors = pd.Series(examples.speedups[chosen] - votes[folds[chosen], np.arange(len(chosen))])

        by_task = errors.groupby(tasks)
        levels, counts = by_task.median(), by_task.size()
        weights = counts.clip(upper=FULL_TASK)
        shift = _blend(default.shift, _quantile(levels, 0.5, weights), len(levels))
        task_std = _blend(default.task_std, _std(levels - shift, weights), len(levels))
        if not (is_long := counts >= FEWEST_OF_TASK).any():
            return Calibration(shift, task_std)
        own = (errors - by_task.transform("median")) / _disagreement(votes)
        found = _std(own, (is_long * weights / counts).loc[tasks])
        return Calibration(shift, task_std, _blend(default.candidate_std, found, is_long.sum()))

    def candidate_stds(self, votes: np.ndarray) -> np.ndarray:
        """Return the size of each candidate's own error, from the perceptrons' predictions."""
        return self.candidate_std * _disagreement(votes)


def half_width(coverage: float) -> float:
    """Return how many standard deviations to each side hold this share of the errors."""
    if not 0 < coverage < 1:
        raise InputError(f"coverage is a share between 0 and 1, such as 0.9, and not {coverage}")
    wanted, matched = t.ppf([(1 + coverage) / 2, (1 + MATCHED_COVERAGE) / 2], DEGREES_OF_FREEDOM)
    return float(wanted / matched * norm.ppf((1 + MATCHED_COVERAGE) / 2))


def _disagreement(votes: np.ndarray) -> np.ndarray:
    """Return how much the perceptrons differ on each candidate, over how much they usually do."""
    if len(votes) < 2:
        return np.ones(votes.shape[1])
    usual = np.hypot(USUAL_DISAGREEMENT, LEAST_DISAGREEMENT)
    return np.hypot(votes.std(axis=0), LEAST_DISAGREEMENT) / usual


def _quantile(values: pd.Series, share: float, weights: pd.Series) -> float:
    return float(np.quantile(values, share, weights=weights.to_numpy(), method="inverted_cdf"))


def _std(errors: pd.Series, weights: pd.Series) -> float:
    return _quantile(errors.abs(), MATCHED_COVERAGE, weights) / half_width(MATCHED_COVERAGE)


def _blend(default: float, found: float, tasks: int) -> float:
    return float((DEFAULT_TASKS * default + tasks * found) / (DEFAULT_TASKS + tasks))
