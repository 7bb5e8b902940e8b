"""Trees and perceptrons that together say how long a kernel takes, and how sure that is."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.base import clone

from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.calibration import Calibration
from cinnpy.models.examples import Examples
from cinnpy.models.perceptrons import Committee

TREES_SHARE = 0.4  # Of the opinion. The perceptrons have the rest.
ROWS_PER_ADDED_TREE, MOST_ADDED_TREES, ADDED_TREES_RATE = 20, 240, 0.12
MOST_CALIBRATED = 50_000


@dataclass(frozen=True)
class KernelTimes:
    """It predicts the labels of `Examples`, from a row of features for each kernel."""

    trees: XGBoostEstimator
    committee: Committee | None
    offset: float  # The usual label, which neither part then has to learn.
    calibration: Calibration

    @staticmethod
    def fit(
        rows: np.ndarray, examples: Examples, trees: XGBoostEstimator, members: int
    ) -> KernelTimes:
        """With trees of these settings, and this many perceptrons."""
        rng = np.random.default_rng(trees.seed)
        committee = Committee.untrained(rows, members, rng) if members else None
        offset = float(np.median(examples.labels[examples.is_timed]))
        blank = KernelTimes(trees, committee, offset, Calibration())
        return blank._trained(rows, examples, clone(trees), start=None)

    def fine_tuned(self, rows: np.ndarray, examples: Examples) -> KernelTimes:
        """After training on, with more trees and from the perceptrons' present weights."""
        errors = examples.labels - self.predict(rows)[0] + self.calibration.shift
        moved = replace(self, offset=self.offset + float(np.median(errors[examples.is_timed])))
        return moved._trained(rows, examples, added_trees(self.trees, len(rows)), start=self.trees)

    def _trained(
        self,
        rows: np.ndarray,
        examples: Examples,
        trees: XGBoostEstimator,
        start: XGBoostEstimator | None,
    ) -> KernelTimes:
        centred = replace(examples, labels=examples.labels - self.offset)
        trees.fit(
            rows, centred.labels, centred.tasks, centred.weights, centred.level_weights, start
        )
        trees.set_params(**self.trees.get_params())  # Those of a new fit, and not of fine-tuning.
        if self.committee is None:
            return replace(self, trees=trees)
        committee = self.committee.trained(rows, centred, np.random.default_rng(trees.seed))
        return KernelTimes(trees, committee, self.offset, _calibrated(committee, rows, centred))

    def predict(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's label, and the standard deviation of its error within its task."""
        labels, disagreement = self.trees.predict(rows), None
        if self.committee is not None:
            opinions = self.committee.predict(rows)
            labels = TREES_SHARE * labels + (1 - TREES_SHARE) * opinions.mean(axis=0)
            disagreement = opinions.std(axis=0) if len(opinions) > 1 else None
        spreads = self.calibration.spreads(disagreement, len(rows))
        return labels + self.offset + self.calibration.shift, spreads

    def effects(self, pair: np.ndarray) -> np.ndarray:
        """Each feature's part in the second row's label less the first's.

        The trees have XGBoost's contributions. For the perceptrons, the features change one at a
        time, and a feature's part is its own step, averaged over a few orders of changing them.
        """
        effects = np.diff(self.trees.contributions(pair), axis=0)[0]
        if self.committee is None:
            return effects
        rng, count, steps = np.random.default_rng(0), pair.shape[1], []
        for _ in range(16):
            turn = rng.permutation(count)
            path = np.where(turn < np.arange(count + 1)[:, None], pair[1], pair[0])
            steps.append(np.diff(self.committee.predict(path).mean(axis=0))[turn])
        return TREES_SHARE * effects + (1 - TREES_SHARE) * np.mean(steps, axis=0)


def added_trees(trees: XGBoostEstimator, rows: int) -> XGBoostEstimator:
    """The settings of those that fine-tuning adds: few, if there are few rows to learn from."""
    rounds = min(rows // ROWS_PER_ADDED_TREE + 10, MOST_ADDED_TREES)
    return clone(trees).set_params(rounds=rounds, rate=ADDED_TREES_RATE)


def _calibrated(committee: Committee, rows: np.ndarray, examples: Examples) -> Calibration:
    """By each member's errors on the tasks that it never saw."""
    folds = examples.folds(len(committee))
    chosen = np.flatnonzero(examples.is_timed & (folds >= 0))
    if not len(chosen):
        return Calibration()
    chosen = chosen[:: len(chosen) // MOST_CALIBRATED + 1]
    opinions = committee.predict(rows[chosen])
    errors = examples.labels[chosen] - opinions[folds[chosen], np.arange(len(chosen))]
    return Calibration.of(pd.Series(errors), examples.tasks[chosen], opinions.std(axis=0))
