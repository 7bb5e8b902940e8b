"""Keeps the scores of a stored model whose updates were made when tasks shared their results.

Nothing new shares them, since that doubled the error in seconds. `forget` ends it in an old model.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.base import clone

from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.estimates import Estimate, Prior
from cinnpy.models.histories import TaskHistory

FEWEST_SHARED = 16  # Results of other tasks. Fewer would teach more noise than sense.
FASTEST_OF_TASK = 4  # This many of each other task's results set the device's level.
HALF_TRUST_TASKS = 3  # With this many other tasks, half of their error is carried over.
SHARED_TREES = XGBoostEstimator(rounds=60, depth=4, rate=0.15, rows=0.8, columns=0.5)


def fit_other_tasks(others: list[TaskHistory]) -> Callable[[Prior], Estimate]:
    """Fit trees to the prior's errors on the other tasks."""
    if sum(np.isfinite(history.seconds).sum() for history in others) < FEWEST_SHARED:
        return Prior.plus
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
        return prior.plus(error)

    return correct
