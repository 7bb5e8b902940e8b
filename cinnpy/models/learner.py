"""The learner: an estimator and a few perceptrons, which predict a kernel's log speed-up."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from cinnpy.models.calibration import Calibration
from cinnpy.models.estimators import fit_estimator
from cinnpy.models.examples import Examples
from cinnpy.models.perceptrons import Perceptrons

ESTIMATOR_SHARE = 0.4  # Of the prediction. The perceptrons' mean has the rest.
ROWS_PER_ADDED_TREE, MOST_ADDED_TREES, ADDED_TREES_RATE = 20, 240, 0.12


@dataclass(frozen=True)
class Learner:
    """A fitted estimator, the perceptrons beside it, and the size of their errors."""

    estimator: Any
    perceptrons: Perceptrons | None
    offset: float  # The median speed-up, which neither part then has to learn.
    calibration: Calibration
    knows_tensor_cores: bool = False  # Whether it was trained on any kernel that uses them.

    @staticmethod
    def fit(
        features: pd.DataFrame, examples: Examples, estimator: Any, perceptrons: int, seed: int
    ) -> Learner:
        """Train a copy of the estimator, and this many perceptrons."""
        offset = float(np.median(examples.speedups[examples.is_timed]))
        examples = replace(examples, speedups=examples.speedups - offset)
        learner = Learner(fit_estimator(estimator, features, examples), None, offset, Calibration())
        if not perceptrons:
            return learner
        rows = features.to_numpy(np.float32)
        untrained = Perceptrons.untrained(rows, perceptrons, np.random.default_rng(seed))
        return learner._with_trained(untrained, rows, examples, seed)

    def predict(self, features: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return each kernel's log speed-up, and the standard deviation of that within its task."""
        speedups = np.ravel(self.estimator.predict(features)).astype(float)
        stds = np.full(len(features), self.calibration.candidate_std)
        if self.perceptrons is not None:
            votes = self.perceptrons.predict(features.to_numpy())
            speedups = ESTIMATOR_SHARE * speedups + (1 - ESTIMATOR_SHARE) * votes.mean(axis=0)
            stds = self.calibration.candidate_stds(votes)
        return speedups + self.offset + self.calibration.shift, stds

    def fine_tuned(self, features: pd.DataFrame, examples: Examples, seed: int) -> Learner:
        """Add trees to an `XGBoostEstimator`, and train the perceptrons on from where they are."""
        errors = examples.speedups - self.predict(features)[0] + self.calibration.shift
        offset = self.offset + float(np.median(errors[examples.is_timed]))
        examples = replace(examples, speedups=examples.speedups - offset)
        rounds = min(len(features) // ROWS_PER_ADDED_TREE + 10, MOST_ADDED_TREES)
        added = clone(self.estimator).set_params(rounds=rounds, rate=ADDED_TREES_RATE)
        trees = fit_estimator(added, features, examples, start=self.estimator)
        trees.set_params(**self.estimator.get_params())  # A later `fit` uses the usual settings.
        learner = replace(self, estimator=trees, offset=offset)
        if self.perceptrons is None:
            return learner
        rows = features.to_numpy(np.float32)
        return learner._with_trained(self.perceptrons, rows, examples, seed)

    def _with_trained(
        self, start: Perceptrons, rows: np.ndarray, examples: Examples, seed: int
    ) -> Learner:
        trained = start.trained(rows, examples, np.random.default_rng(seed))
        return replace(
            self, perceptrons=trained, calibration=Calibration.of(trained, rows, examples)
        )

    @property
    def task_std(self) -> float:
        """The standard deviation of the error that a new task's candidates share."""
        return self.calibration.task_std

    @property
    def importances(self) -> np.ndarray | None:
        """How much the estimator leans on each feature, if it says."""
        return getattr(self.estimator, "feature_importances_", None)
