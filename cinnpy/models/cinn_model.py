"""CINN's own cost model, which is the simplest one here. Read it before `feature_model.py`.

The visitor counts 42 things in a loop nest. XGBoost learns the measured time from those counts,
with its default settings. After each batch of results, it is trained again on all of them.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import xgboost

from cinnpy.data import Dataset, load_dataset
from cinnpy.features import extract_features
from cinnpy.features.sets import feature_names
from cinnpy.models import storage
from cinnpy.models.histories import by_task, own_results
from cinnpy.space import Candidate, Candidates


class CinnModel:
    """CINN's recipe: its 42 features, and 10 rounds of default XGBoost on the raw time."""

    def __init__(self) -> None:
        self.features = np.zeros((0, len(feature_names("cinn"))))
        self.seconds = np.zeros(0)
        self.trees: xgboost.Booster | None = None
        self.trained_tasks: frozenset[str] = frozenset()

    def fit(self, dataset: Dataset | str | Path) -> Self:
        """Train on a dataset's records alone."""
        data = load_dataset(dataset)
        vars(self).update(vars(CinnModel()))
        self.update(data, data.seconds)
        return self

    def update(self, candidates: Iterable[Candidate] | Any, seconds: np.ndarray) -> None:
        """Train again with these results added. A failure counts as the slowest time so far."""
        own, seconds = own_results(Candidates.of(candidates), seconds)
        self.features = np.vstack([self.features, extract_features(own, "cinn")])
        self.seconds = np.append(self.seconds, seconds)
        self.trained_tasks |= {task for task, _ in by_task(own)}
        if (ok := np.isfinite(self.seconds)).any():
            microseconds = 1e6 * np.where(ok, self.seconds, self.seconds[ok].max())
            self.trees = xgboost.train({}, xgboost.DMatrix(self.features, microseconds), 10)

    def predict(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """Return minus each candidate's predicted microseconds, so that higher is faster."""
        features = extract_features(candidates, "cinn").to_numpy()
        if self.trees is None:
            return np.zeros(len(features))
        return -self.trees.inplace_predict(features).astype(float)

    def save(self, path: str | Path) -> None:
        """Write the trees, and the results that the next update trains on again."""
        features, seconds = storage.arrays_as_text([self.features, np.nan_to_num(self.seconds)])
        about: dict[str, Any] = {"model": "cinn", "features": features, "seconds": seconds}
        about["trained_tasks"] = sorted(self.trained_tasks)
        storage.write(path, about | {"trees": self.trees and storage.trees_as_text(self.trees)})

    @classmethod
    def from_saved(cls, about: dict[str, Any]) -> Self:
        """Return the model that `save` wrote."""
        model = cls()
        model.features, seconds = storage.arrays_from_text([about["features"], about["seconds"]])
        model.seconds = np.where(seconds > 0, seconds, np.nan)
        model.trees = about["trees"] and storage.trees_from_text(about["trees"])
        model.trained_tasks = frozenset(about["trained_tasks"])
        return model

    def __repr__(self) -> str:
        return f"<model: CINN's recipe, trained on {len(self.seconds)} records>"
