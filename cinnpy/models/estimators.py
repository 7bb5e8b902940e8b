"""Fitting any scikit-learn regressor, ranker or pipeline to the one target."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from cinnpy.models.examples import Examples

GRADES = 16  # Rankers take whole numbers as labels, and give each twice the gain of the last.
LARGEST_GROUP = 5000  # LightGBM refuses a group of more than 10,000 rows.


def fit_estimator(estimator: Any, features: pd.DataFrame, examples: Examples, **more: Any) -> Any:
    """Return a fitted copy. It gets the tasks and the weights if its `fit` takes them."""
    is_ranker = bool(_taken_by(estimator, {"group": None}))
    fresh = RankerAsRegressor(estimator) if is_ranker else clone(estimator)
    offered = {
        "groups": examples.tasks,
        "sample_weight": examples.weights,
        "level_weight": examples.level_weights,
    }
    fresh.fit(features, examples.speedups, **_taken_by(fresh, offered), **more)
    return fresh


def _taken_by(estimator: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that its `fit` takes. A pipeline passes them on to its last step."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return {f"{step}__{name}": value for name, value in _taken_by(last, arguments).items()}
    return {name: value for name, value in arguments.items() if has_fit_parameter(estimator, name)}


class RankerAsRegressor(BaseEstimator):
    """A ranker, such as XGBRanker or LGBMRanker, whose scores are scaled to the target's units."""

    def __init__(self, ranker: Any) -> None:
        self.ranker = ranker

    def fit(self, X: pd.DataFrame, y: np.ndarray, groups: np.ndarray) -> Self:
        """Teach the ranker the order of each group's targets, and fit a line to its scores."""
        # By group, and at random within one, so that the parts of a large group are alike.
        order = np.lexsort([np.random.default_rng(0).random(len(y)), groups])
        X, target, groups = X.iloc[order], pd.Series(y[order]), groups[order]
        grades = (target.groupby(groups).rank(pct=True) * (GRADES - 1)).round().astype(int)
        parts = target.groupby(groups).cumcount() // LARGEST_GROUP
        sizes = target.groupby([groups, parts]).size().to_numpy()
        self.ranker_ = clone(self.ranker)
        self.ranker_.fit(X, grades.to_numpy(), **_taken_by(self.ranker_, {"group": sizes}))

        scores = pd.Series(self.ranker_.predict(X), dtype=float)
        within = scores - scores.groupby(groups).transform("mean")  # Groups' scores do not compare.
        self.slope_ = float(within @ target / max(within @ within, 1e-12))
        self.intercept_ = float(np.median(target - self.slope_ * scores))
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """Return each row's predicted target."""
        return self.intercept_ + self.slope_ * self.ranker_.predict(X)

    @property
    def feature_importances_(self) -> np.ndarray:
        """The ranker's own importances."""
        return self.ranker_.feature_importances_
