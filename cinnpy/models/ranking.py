"""How a `FeatureModel` learns where it cannot learn time: from labels that only put a task's
candidates in order. Its seconds then come from other trees, the *clock*."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.correction import (
    Scorer,
    TaskHistory,
    corrected,
    relative_speed,
    squashed_columns,
    uncorrected,
)
from cinnpy.models.examples import ESTIMATE, OVER_BOUND

# From a prior's scores to the labels of a task's correction.
ESTIMATOR_SCALE, FORMULA_SCALE = 0.5, 0.25
BEST_LABEL, LABEL_PER_LOG_TIME = 0.85, 0.5  # They put the formula on the labels' scale.
ONLINE_SHARE = 0.5  # Of an unfitted model's score, which comes from its estimator.


def rank_labels(seconds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    """Speed tells the fast apart, its logarithm the slow, and its rank the crowd near the best.

    A failure is a little worse than its task's slowest candidate.
    """
    speed = pd.Series(relative_speed(seconds, tasks))
    label = (
        0.55 * speed + 0.2 * np.log(speed.clip(1e-3)) + 0.3 * speed.groupby(tasks).rank(pct=True)
    )
    return label.fillna(label.groupby(tasks).transform("min") - 0.1).fillna(0).to_numpy()


def fit_copy(estimator: Any, frame: pd.DataFrame, labels: np.ndarray, **extras: Any) -> Any:
    """It gets those of the extras that its `fit` takes."""
    fresh = clone(estimator)
    taken = {name: value for name, value in extras.items() if has_fit_parameter(fresh, name)}
    fresh.fit(frame, labels, **taken)
    return fresh


def fit_clock(
    inputs: pd.DataFrame, estimates: np.ndarray, seconds: np.ndarray, tasks: np.ndarray
) -> XGBoostEstimator:
    """Trees that learn the logarithm of the seconds over the formula's estimate."""
    ok = np.isfinite(seconds)
    trees = XGBoostEstimator("regression", rounds=100, depth=6, rate=0.15, group_size=100)
    return trees.fit(inputs[ok], np.log(seconds / estimates)[ok], groups=np.asarray(tasks)[ok])


def fitted_scores(estimator: Any, columns: list[str], rows: np.ndarray) -> np.ndarray:
    """Of rows that hold these columns, and next whether the row is left to the formula."""
    scores, is_new = _ask(estimator, columns, rows), rows[:, len(columns)] > 0
    if is_new.any():
        over_bound = rows[is_new, columns.index(OVER_BOUND)]
        scores[is_new] = BEST_LABEL - LABEL_PER_LOG_TIME * np.log(over_bound)
    return scores


def fitted_scorer(estimator: Any, columns: list[str], history: TaskHistory | None) -> Scorer:
    """The estimator's scores, corrected by the task's results."""

    def first_scores(rows: np.ndarray) -> np.ndarray:
        return fitted_scores(estimator, columns, rows)

    if history is None:
        return uncorrected(first_scores)
    return _process(history, estimator, columns, lambda rows: ESTIMATOR_SCALE * first_scores(rows))


def online_scorer(
    estimator: Any, columns: list[str], history: TaskHistory | None, others: list[TaskHistory]
) -> Scorer:
    """A copy of the estimator is trained on the task's results.

    Our own trees need many results, so they are averaged with the corrected formula. They also
    learn from the `others`, since they can forgive each task a constant.
    """
    is_ours = isinstance(estimator, XGBoostEstimator)
    leans_on_formula = is_ours and ESTIMATE in columns

    def first_scores(rows: np.ndarray) -> np.ndarray:
        if leans_on_formula:
            return -np.log(np.maximum(rows[:, columns.index(ESTIMATE)], 1e-12))
        return np.zeros(len(rows))

    told = [*([history] if history else []), *(others if leans_on_formula else [])]
    if not told:
        return uncorrected(first_scores)
    if is_ours and estimator.rounds is None:
        estimator = clone(estimator).set_params(
            depth=min(estimator.depth, 5), rows=0.8, columns=0.7
        )
    seen = np.concatenate([each.matrix[:, : len(columns)] for each in told])
    labels = np.concatenate([each.labels for each in told])
    groups = np.repeat(np.arange(len(told)), [len(each.rows) for each in told])
    online = fit_copy(estimator, pd.DataFrame(seen, columns=columns), labels, groups=groups)
    if history is None:
        return uncorrected(lambda r: FORMULA_SCALE * first_scores(r) + _ask(online, columns, r))
    process = _process(history, online, columns, lambda rows: FORMULA_SCALE * first_scores(rows))
    share = ONLINE_SHARE if leans_on_formula else 1

    def score(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, deviation = process(rows)
        return (1 - share) * mean + share * _ask(online, columns, rows), deviation

    return score


def _process(
    history: TaskHistory,
    estimator: Any,
    columns: list[str],
    opinion: Callable[[np.ndarray], np.ndarray],
) -> Scorer:
    seen = history.matrix
    weights = getattr(estimator, "feature_importances_", np.ones(len(columns)))
    inputs = squashed_columns(seen[:, : len(columns)], weights, history.labels - opinion(seen))
    return corrected(history, lambda rows: (inputs(rows), opinion(rows)[:, None]))


def _ask(estimator: Any, columns: list[str], rows: np.ndarray) -> np.ndarray:
    frame = pd.DataFrame(rows[:, : len(columns)], columns=columns, copy=False)
    return np.asarray(estimator.predict(frame), float).ravel()
