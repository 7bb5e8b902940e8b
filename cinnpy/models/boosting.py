"""XGBoost as a scikit-learn regressor, with a loss that cares most for the order within a task."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from sklearn.base import BaseEstimator, RegressorMixin

from cinnpy.errors import InputError

LARGEST_ERROR = 0.15  # Larger errors pull no harder; targets should span about 1.
OBJECTIVES = ("centred", "regression")
FEWEST_ROUNDS, MOST_ROUNDS = 100, 240
TOTAL_RATE = 32  # The default learning rate, times the rounds.
FEWEST_GROUPS = 64  # Data of fewer groups keeps as many rows in all as this many groups would.
OUTLIER_BONUS = 3  # How much likelier a row is kept for each unit from its group's median target.

Objective = Callable[[np.ndarray, object], tuple[np.ndarray, np.ndarray]]


class XGBoostEstimator(RegressorMixin, BaseEstimator):
    """Gradient-boosted trees, for targets that come in groups, such as a task's speed-ups.

    objective: "centred" is Huber regression that forgives each group a constant of its own, so no
        tree is spent on telling workloads apart. "regression" is XGBoost's squared error.
    rounds, rate: by default 100 to 240 rounds, by the amount of data, at a learning rate to match.
    rows, columns: the shares that each tree sees; XGBoost's `subsample` and `colsample_bytree`.
    group_size: with much data, each group is sampled down to this many rows. A search log mostly
        repeats its best candidates, so that costs little accuracy. None learns from every row.
    """

    booster_: xgboost.Booster  # Once it is fitted.

    def __init__(
        self,
        objective: str = "centred",
        rounds: int | None = None,
        depth: int = 7,
        rate: float | None = None,
        rows: float = 0.5,
        columns: float = 0.25,
        leaf_size: float = 10,
        seed: int = 0,
        group_size: int | None = 320,
    ) -> None:
        self.objective, self.rounds, self.depth, self.rate = objective, rounds, depth, rate
        self.rows, self.columns, self.leaf_size, self.seed = rows, columns, leaf_size, seed
        self.group_size = group_size

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        level_weight: Any = None,
        start: XGBoostEstimator | None = None,
    ) -> XGBoostEstimator:
        """Train on rows of features. `groups` says which rows belong to one task.

        level_weight: for "centred", how much each row's error counts with nothing forgiven, too.
        start: fitted trees, to which the new ones are added.
        """
        if self.objective not in OBJECTIVES:
            raise InputError(
                f"the objective must be one of {', '.join(OBJECTIVES)}, not {self.objective!r}"
            )
        targets = np.asarray(y, float)
        group = np.zeros(len(X), int) if groups is None else pd.factorize(np.asarray(groups))[0]
        weights = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, float)
        kept, weights = sample_groups(group, targets, weights, self.group_size, self.seed)
        group, targets = group[kept], targets[kept]

        bins = 64 if len(kept) == len(X) else 32  # On a sample, finer bins only take longer.
        rounds = self.rounds or min(max(len(targets) // 12, FEWEST_ROUNDS), MOST_ROUNDS)
        settings: dict[str, Any] = {
            "max_depth": self.depth,
            "eta": self.rate or min(TOTAL_RATE / rounds, 0.2),
            "subsample": self.rows,
            "colsample_bytree": self.columns,
            "min_child_weight": min(self.leaf_size, len(targets) // 50),
            "max_bin": bins,
            "seed": self.seed,
        }
        inputs = np.asarray(X)[kept].astype(np.float32)
        matrix = xgboost.QuantileDMatrix(inputs, targets, weight=weights, max_bin=bins)
        objective = None
        if level_weight is not None:
            settings["base_score"] = 0
        if self.objective == "centred":
            level = None if level_weight is None else np.asarray(level_weight)[kept]
            objective = _centred(group, targets, weights, level)
        earlier = None if start is None else start.booster_
        self.booster_ = xgboost.train(settings, matrix, rounds, obj=objective, xgb_model=earlier)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's predicted target."""
        return self.booster_.inplace_predict(np.ascontiguousarray(X, np.float32)).astype(float)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the loss that the splits removed."""
        gains = np.zeros(self.booster_.num_features())
        for name, gain in self.booster_.get_score(importance_type="total_gain").items():
            gains[int(name[1:])] = gain
        return gains / max(gains.sum(), 1e-30)


def _centred(
    group: np.ndarray, targets: np.ndarray, weights: np.ndarray, level: np.ndarray | None
) -> Objective:
    """Return the gradient and Hessian of Huber's loss, once each group's constant is taken away."""
    totals = np.bincount(group, weights)

    def mean(errors: np.ndarray) -> np.ndarray:
        return (np.bincount(group, errors * weights) / totals)[group]

    def clipped(errors: np.ndarray) -> np.ndarray:
        return np.clip(errors, -LARGEST_ERROR, LARGEST_ERROR)

    def objective(scores: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
        errors = scores - targets
        within = errors - mean(errors)
        if level is None:
            return (clipped(within) - mean(clipped(within))) * weights, weights
        # Logarithms of times have long tails, so the constant moves on towards the median.
        for _step in range(2):
            within -= mean(clipped(within))
        gradient = clipped(within) - mean(clipped(within)) + level * clipped(errors)
        return gradient * weights, weights

    return objective


def sample_groups(
    group: np.ndarray, targets: np.ndarray, weights: np.ndarray, size: int | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows to learn from, group by group, and their weights.

    This is importance sampling. Heavy rows and unusual targets are likelier to be kept, and a row
    that was kept with half the chance of another counts twice as much. So each group's loss keeps
    its shape: of 900 records near the best and 100 slow ones, a sample may hold all of the slow
    ones and a quarter of the others, at four times the weight.
    """
    order = np.argsort(group, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
    if size is None or len(group) <= FEWEST_GROUPS * size:
        return order, weights[order]
    size = max(size, FEWEST_GROUPS * size // len(members))
    rng, kept, new_weights = np.random.default_rng(seed), [], []
    for rows in members:
        chances = np.ones(len(rows))
        if np.count_nonzero(weights[rows]) > size:
            distance = np.abs(targets[rows] - np.median(targets[rows]))
            rates = weights[rows] * (1 + OUTLIER_BONUS * distance)
            # A race: each row arrives after a random time, at its own rate, and the first are kept.
            arrivals = rng.exponential(size=len(rows)) / np.maximum(rates, 1e-30)
            deadline = np.partition(arrivals, size)[size]
            in_time = 1 - np.exp(-rates * deadline)
            rows = rows[arrivals < deadline]
            chances = in_time[arrivals < deadline] / in_time.mean()
        kept.append(rows)
        new_weights.append(weights[rows] / chances)
    sampled = np.concatenate(new_weights)
    return np.concatenate(kept), sampled / sampled.mean()
