"""How large a model's errors are on tasks that it has not seen.

An error in log seconds has two parts. The task's *level* is shared by all of its candidates, so one
result tells much about it. A candidate's *own* part grows with the perceptrons' disagreement. Both
have long tails, so they are measured at the 90th percentile, and given the shape of Student's t.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm, t

from cinnpy.errors import InputError

LEAST_DISAGREEMENT, USUAL_DISAGREEMENT = 0.04, 0.08
DEGREES_OF_FREEDOM = 3
ANCHORED_AT = 0.9  # The coverage at which an interval is as wide as a normal one.
FULL_TASK = 300  # A task with fewer records weighs less. Short logs are of easy operators.
FEWEST_OF_TASK = 8
PRIOR_TASKS = 4  # The defaults weigh as much as this many tasks.


@dataclass(frozen=True)
class Calibration:
    """The defaults are for a model with too few tasks to hold any out."""

    shift: float = 0.0  # The usual error, which is added to every label.
    level: float = 0.4  # The standard deviation of a task's level.
    own: float = 0.3  # That of a candidate's own part, at the usual disagreement.

    @staticmethod
    def of(errors: pd.Series, tasks: np.ndarray, disagreement: np.ndarray | None) -> Calibration:
        """From errors on held-out tasks. One with few records says nothing of the own part."""
        by_task, usual = errors.groupby(tasks), Calibration()
        levels, counts = by_task.median(), by_task.size()
        weights = counts.clip(upper=FULL_TASK)
        shift = _blend(usual.shift, _quantile(levels, 0.5, weights), len(levels))
        level = _blend(usual.level, _deviation(levels - shift, weights), len(levels))
        if not (is_long := counts >= FEWEST_OF_TASK).any():
            return Calibration(shift, level)
        own = (errors - by_task.transform("median")) / _sizes(disagreement, len(errors))
        spread = _deviation(own, (is_long * weights / counts).loc[tasks])
        return Calibration(shift, level, _blend(usual.own, spread, is_long.sum()))

    def spreads(self, disagreement: np.ndarray | None, count: int) -> np.ndarray:
        """The standard deviation of each of `count` candidates' own part."""
        return self.own * _sizes(disagreement, count)


def half_width(coverage: float) -> float:
    """Of the interval that holds this share of errors, in standard deviations."""
    if not 0 < coverage < 1:
        raise InputError(f"coverage is a share between 0 and 1, such as 0.9, and not {coverage}")
    wanted, anchored = t.ppf([(1 + coverage) / 2, (1 + ANCHORED_AT) / 2], DEGREES_OF_FREEDOM)
    return float(wanted / anchored * norm.ppf((1 + ANCHORED_AT) / 2))


def _sizes(disagreement: np.ndarray | None, count: int) -> np.ndarray:
    if disagreement is None:
        return np.ones(count)
    usual = np.hypot(USUAL_DISAGREEMENT, LEAST_DISAGREEMENT)
    return np.hypot(disagreement, LEAST_DISAGREEMENT) / usual


def _quantile(values: pd.Series, share: float, weights: pd.Series) -> float:
    return float(np.quantile(values, share, weights=weights.to_numpy(), method="inverted_cdf"))


def _deviation(errors: pd.Series, weights: pd.Series) -> float:
    return _quantile(errors.abs(), ANCHORED_AT, weights) / half_width(ANCHORED_AT)


def _blend(default: float, found: float, tasks: int) -> float:
    return float((PRIOR_TASKS * default + tasks * found) / (PRIOR_TASKS + tasks))
