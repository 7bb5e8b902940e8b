"""XGBoost as a scikit-learn estimator that knows that labels compare only within a group."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import xgboost
from sklearn.base import BaseEstimator, RegressorMixin

from cinnpy.errors import InputError

LARGEST_ERROR = 0.15  # Larger errors pull no harder; labels should span about 1.
OBJECTIVES = ("centred", "regression", "ranking")


class XGBoostEstimator(RegressorMixin, BaseEstimator):
    """The objective "centred" is Huber regression that forgives each group a constant of its own,
    so no tree is spent on telling workloads apart. "regression" and "ranking" are XGBoost's squared
    error and pairwise loss. By default there are 100 to 600 rounds, by the amount of data, at a
    rate to match.
    """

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
    ) -> None:
        self.objective, self.rounds, self.depth, self.rate = objective, rounds, depth, rate
        self.rows, self.columns, self.leaf_size, self.seed = rows, columns, leaf_size, seed

    def fit(
        self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None
    ) -> XGBoostEstimator:
        if self.objective not in OBJECTIVES:
            raise InputError(
                f"the objective must be one of {', '.join(OBJECTIVES)}, not {self.objective!r}"
            )
        group = np.zeros(len(X), int) if groups is None else pd.factorize(np.asarray(groups))[0]
        order = np.argsort(group, kind="stable")
        group, labels = group[order], np.asarray(y, float)[order]
        weights = (
            np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, float)[order]
        )
        rounds = self.rounds or min(max(len(labels) // 12, 100), 600)
        settings: dict[str, Any] = {
            "max_depth": self.depth,
            "eta": self.rate or min(36 / rounds, 0.2),
            "subsample": self.rows,
            "colsample_bytree": self.columns,
            "min_child_weight": min(self.leaf_size, len(labels) // 50),
            "max_bin": 64,
            "seed": self.seed,
        }
        if self.objective == "ranking":
            settings |= {
                "objective": "rank:pairwise",
                "lambdarank_pair_method": "mean",
                "lambdarank_normalization": False,
            }

        totals = np.bincount(group, weights)

        def without_constant(errors: np.ndarray) -> np.ndarray:
            return errors - (np.bincount(group, errors * weights) / totals)[group]

        def centred(scores: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
            errors = np.clip(without_constant(scores - labels), -LARGEST_ERROR, LARGEST_ERROR)
            return without_constant(errors) * weights, weights

        queries = group if self.objective == "ranking" else None
        matrix = xgboost.QuantileDMatrix(
            np.asarray(X, np.float32)[order],
            labels,
            qid=queries,
            weight=weights if queries is None else None,
            max_bin=64,
        )
        self.booster_ = xgboost.train(
            settings, matrix, rounds, obj=centred if self.objective == "centred" else None
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.booster_.inplace_predict(np.ascontiguousarray(X, np.float32)).astype(float)

    def contributions(self, X: Any) -> np.ndarray:
        """Each feature's part in each row's prediction; the constant is left out."""
        return self.booster_.predict(
            xgboost.DMatrix(np.asarray(X, np.float32)), pred_contribs=True
        )[:, :-1]

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the loss that the splits removed."""
        gains = np.zeros(self.booster_.num_features())
        for name, gain in self.booster_.get_score(importance_type="total_gain").items():
            gains[int(name[1:])] = gain
        return gains / max(gains.sum(), 1e-30)
