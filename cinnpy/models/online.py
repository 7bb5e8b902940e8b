"""The correction of a model that was never fitted, whose prior is only the formula."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.models.correction import Correction, Corrector
from cinnpy.models.estimates import Estimate, Prior
from cinnpy.models.estimators import fit_estimator
from cinnpy.models.examples import Examples
from cinnpy.models.histories import TaskHistory
from cinnpy.space.kernels import Kernels

FEWEST_RESULTS = 8  # Some estimators refuse fewer, and none learns much from them.
FORMULA_TRUST = 0.25  # The share of the formula's differences that is kept, once there are results.


class OnlineCorrection(Correction):
    """The mean of the usual correction and of an estimator that learns from the task's results.

    The formula tells slow candidates from fast ones, but not the fast ones apart. A few results
    cannot undo its errors there. So the estimator learns the log times themselves, and the
    Gaussian process starts from a flattened formula. This was chosen on the K80's logs.
    """

    def __init__(self, estimator: Any) -> None:
        super().__init__(importances=None)
        self.estimator = estimator

    def _fit(self, history: TaskHistory, before: Corrector, names: Sequence[str]) -> Corrector:
        seen, seconds = Prior.from_rows(history.matrix), history.seconds
        if np.isfinite(seconds).sum() < FEWEST_RESULTS:
            return super()._fit(history, before, names)
        typical, expected = np.nanmedian(seconds), np.median(before(seen).log_seconds)

        def flattened(prior: Prior) -> Estimate:
            start = before(prior)
            differences = FORMULA_TRUST * (start.log_seconds - expected)
            return start._replace(log_seconds=np.log(typical) + differences)

        def frame(prior: Prior) -> pd.DataFrame:
            return pd.DataFrame(prior.features[:, : len(names)], columns=names, copy=False)

        process = super()._fit(history, flattened, names)
        baselines, tasks = np.full(len(seconds), typical), np.zeros(len(seconds))
        examples = Examples.of(baselines, Kernels.undivided(seconds), seconds, tasks)
        estimator = fit_estimator(self.estimator, frame(seen), examples)

        def correct(prior: Prior) -> Estimate:
            learned = np.log(typical) - np.ravel(estimator.predict(frame(prior)))
            estimate = process(prior)
            return estimate._replace(log_seconds=(estimate.log_seconds + learned) / 2)

        return correct
