"""The built-in cost model: a feature set joined to an estimator."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from cinnpy.data import Dataset, load_dataset
from cinnpy.errors import InputError
from cinnpy.features.extraction import extract_columns, extract_features
from cinnpy.features.sets import KNOBS, feature_names, unknown_features
from cinnpy.models import storage
from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.correction import (
    LABEL_POWER,
    CorrectedModel,
    Scorer,
    TaskHistory,
    by_task,
    corrected,
    relative_speed,
)
from cinnpy.space import Candidate, Candidates

ANCHOR = "estimated_seconds"  # Times are learned as multiples of this feature.
CORRECTED_FEATURES = 32  # A task's few measurements cannot weigh more.
# From a prior's scores to the labels of a task's correction.
ESTIMATOR_SCALE, FORMULA_SCALE = 0.5, 0.25
# Trees that never saw a tensor core leave it to the formula, which scores on their labels' scale.
OVER_BOUND, ON_TENSOR_CORES = "estimate_over_bound", "tensor_share"
BEST_LABEL, LABEL_PER_LOG_TIME = 0.85, 0.5
ONLINE_SHARE = 0.5  # Of an unfitted model's score, which comes from its estimator.


class FeatureModel(CorrectedModel):
    """A cost model made of a feature set and an estimator.

    `fit` trains the estimator on many tasks, and `update` then corrects it for one task. A model
    that was never fitted trains a copy of its estimator on each task's updates instead. Our own
    trees need many results, so they are then averaged with the corrected roofline formula.

    The estimator is any scikit-learn regressor; it gets `groups` and `sample_weight` if it takes
    them. `columns` narrows the set to some of its features. A subclass may add columns in `frame`.

    A model that was fitted to no kernel on tensor cores leaves those to the formula.
    """

    def __init__(
        self, features: str = "full", estimator: Any = None, columns: Sequence[str] | None = None
    ) -> None:
        super().__init__()
        self.features = features
        self.estimator = XGBoostEstimator() if estimator is None else estimator
        self.columns: list[str] = list(columns or ())
        if not self.columns and features != KNOBS:
            self.columns = feature_names(features)
        self.fitted = False
        self.clock: XGBoostEstimator | None = None  # Learns log(seconds / the anchor).
        self.card: dict[str, Any] = {}  # What it was trained on.
        self.trained_tasks: frozenset[str] = frozenset()
        self.knows_tensor_cores = False
        self._columns_before_fit: list[str] | None = None

    @property
    def offered_columns(self) -> list[str]:
        """The columns that it was given. `fit` narrows `columns` to those that vary."""
        return self.columns if self._columns_before_fit is None else self._columns_before_fit

    def fit(self, dataset: Dataset | str | Path) -> Self:
        """Train on a dataset's records, and forget all that was learned before."""
        data = load_dataset(dataset).own
        self.columns, self._columns_before_fit = self.offered_columns, None
        frame = self.frame(data)
        self.columns = self._with_added_columns(frame)
        return self.fit_frame(frame, data.seconds, data.tasks, _card(data))

    def fit_frame(
        self,
        frame: pd.DataFrame,
        seconds: np.ndarray,
        tasks: np.ndarray,
        card: dict | None = None,
        clock: bool = True,
    ) -> Self:
        """`fit`, from a frame that holds the model's columns."""
        if not np.isfinite(seconds).any():
            raise InputError("there is no ok record to learn from")
        self._columns_before_fit = self.offered_columns
        names = self.columns or list(frame)
        _check_has_columns(frame, names)
        # A column that never varies teaches nothing, and would only slow prediction down.
        self.columns = [name for name in names if _varies(frame[name])] or names
        inputs = frame[self.columns]
        extras = {"groups": tasks, "sample_weight": self.weights(seconds, tasks)}
        self.estimator = _fit(self.estimator, inputs, self.labels(seconds, tasks), extras)
        self.clock = None
        if clock and ANCHOR in frame and (frame[ANCHOR] > 0).all():
            ok = np.isfinite(seconds)
            excess = np.log(seconds[ok] / frame[ANCHOR][ok])
            trees = XGBoostEstimator("regression", rounds=100, depth=6, rate=0.15, group_size=100)
            self.clock = trees.fit(inputs[ok], excess, groups=np.asarray(tasks)[ok])
        self.fitted, self.card, self.trained_tasks = True, card or {}, frozenset(tasks)
        self.knows_tensor_cores = bool(np.any(frame.get(ON_TENSOR_CORES, 0) > 0))
        self.forget()
        return self

    def labels(self, seconds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """Speed tells the fast apart, its logarithm the slow, and its rank the crowd near the best.

        A failure is a little worse than its task's slowest candidate.
        """
        speed = pd.Series(relative_speed(seconds, tasks))
        label = (
            0.55 * speed
            + 0.2 * np.log(speed.clip(1e-3))
            + 0.3 * speed.groupby(tasks).rank(pct=True)
        )
        return label.fillna(label.groupby(tasks).transform("min") - 0.1).fillna(0).to_numpy()

    def weights(self, seconds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """Search logs are short of slow candidates, and some failures are the machine's fault."""
        speed = relative_speed(seconds, tasks)
        return np.where(np.isnan(speed), 0.3, np.where(speed < 0.5, 4.0, 1.0))

    def predict_seconds(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """An estimate, never a measurement. It is far better once the task has some updates."""
        population = Candidates.of(candidates)
        seconds = np.empty(len(population))
        for task, part in by_task(population):
            if task in self.histories and np.isfinite(best := self.histories[task].best):
                seconds[part] = best / np.maximum(self.predict(population[part]), 0.02) ** (
                    1 / LABEL_POWER
                )
            elif self.clock is not None:
                frame = self.frame(population[part])
                excess = self.clock.predict(frame[self.columns])
                seconds[part] = frame[ANCHOR] * np.exp(np.where(self._is_new(frame), 0, excess))
            else:
                raise InputError(
                    "to estimate seconds, the model needs fit() on programs, or this task's updates"
                )
        return seconds

    def frame(self, candidates: Iterable[Candidate] | Any) -> pd.DataFrame:
        """The model's features, by name."""
        if self.features != KNOBS:
            names = dict.fromkeys([*self.offered_columns, *self.columns, ANCHOR])
            if OVER_BOUND in names:
                names[ON_TENSOR_CORES] = None
            unknown = unknown_features(names)  # A subclass adds those, or they are an error later.
            return extract_columns(candidates, [name for name in names if name not in unknown])
        frame = extract_features(candidates, KNOBS)
        if missing := [
            name for name in self.columns if name not in frame and "=" not in name and len(frame)
        ]:
            raise InputError(
                f"the model needs the knobs {', '.join(missing)}, which these candidates lack"
            )
        return frame.reindex(columns=self.columns or frame.columns, fill_value=0.0)

    def predict_frame(self, frame: pd.DataFrame) -> np.ndarray:
        """The fitted estimator's scores, with no task's correction."""
        return self._fitted_scores(self._rows_of(frame))

    def importances(self) -> pd.Series:
        """Each feature's share in the fitted estimator, the largest first."""
        if not self.fitted or not hasattr(self.estimator, "feature_importances_"):
            raise InputError("importances need a fitted estimator that has feature_importances_")
        return pd.Series(self.estimator.feature_importances_, self.columns).sort_values(
            ascending=False
        )

    def save(self, path: str | Path) -> None:
        """As XGBoost's UBJSON, or a skops archive for other estimators. .xz or .gz compresses."""
        histories = {
            task: {
                "keys": list(h.rows),
                "rows": h.matrix[:, :-1].tolist(),
                "left_to_formula": h.matrix[:, -1].tolist(),
                "seconds": [t if t > 0 else None for t in h.times.values()],
            }
            for task, h in self.histories.items()
        }
        about = {
            "features": self.features,
            "columns": self.columns,
            "fitted": self.fitted,
            "card": self.card,
            "trained_tasks": sorted(map(str, self.trained_tasks)),
            "knows_tensor_cores": self.knows_tensor_cores,
        }
        storage.write(
            path, storage.Saved(about | {"histories": histories}, self.estimator, self.clock)
        )

    def __repr__(self) -> str:
        state = (
            f"fitted on {self.card.get('records', 'some')} records" if self.fitted else "not fitted"
        )
        return (
            f"<model: {len(self.columns)} features of {self.features}, "
            f"{type(self.estimator).__name__}, {state}>"
        )

    def _with_added_columns(self, frame: pd.DataFrame) -> list[str]:
        """The model's columns, and those that a subclass's `frame` gives beyond them."""
        if self.features == KNOBS:
            return self.columns
        return list(dict.fromkeys([*self.columns, *unknown_features(frame)]))

    def _rows(self, population: Candidates) -> np.ndarray:
        frame = self.frame(population)
        if not self.fitted and not self.histories:
            self.columns = self._with_added_columns(frame) or list(frame)
        _check_has_columns(frame, self.columns)
        return self._rows_of(frame)

    def _rows_of(self, frame: pd.DataFrame) -> np.ndarray:
        """The model's columns, and then one that says which rows are left to the formula."""
        return np.column_stack([frame[self.columns].to_numpy(), self._is_new(frame)])

    def _is_new(self, frame: pd.DataFrame) -> np.ndarray:
        """Which of them use tensor cores, if the estimator was fitted to none that do."""
        can_tell = OVER_BOUND in self.columns and ON_TENSOR_CORES in frame
        if self.fitted and can_tell and not self.knows_tensor_cores:
            return frame[ON_TENSOR_CORES].to_numpy() > 0
        return np.zeros(len(frame), bool)

    def _fitted_scores(self, rows: np.ndarray) -> np.ndarray:
        scores, is_new = self._ask(self.estimator, rows), rows[:, -1] > 0
        if is_new.any():
            over_bound = rows[is_new, self.columns.index(OVER_BOUND)]
            scores[is_new] = BEST_LABEL - LABEL_PER_LOG_TIME * np.log(over_bound)
        return scores

    def _ask(self, estimator: Any, rows: np.ndarray) -> np.ndarray:
        frame = pd.DataFrame(rows[:, :-1], columns=self.columns, copy=False)
        return np.asarray(estimator.predict(frame), float).ravel()

    @property
    def _leans_on_formula(self) -> bool:
        return isinstance(self.estimator, XGBoostEstimator) and ANCHOR in self.columns

    def _first_scores(self, rows: np.ndarray) -> np.ndarray:
        if self.fitted:
            return self._fitted_scores(rows)
        if self._leans_on_formula:
            return -np.log(np.maximum(rows[:, self.columns.index(ANCHOR)], 1e-12))
        return np.zeros(len(rows))

    def _learn(self, history: TaskHistory) -> Scorer:
        seen, labels = history.matrix, history.labels
        scale = ESTIMATOR_SCALE if self.fitted else FORMULA_SCALE
        estimator = self.estimator if self.fitted else self._fit_online(seen, labels)
        weights = getattr(estimator, "feature_importances_", np.ones(len(self.columns)))
        missed = labels - scale * self._first_scores(seen)
        chosen = _telling_columns(seen[:, :-1], weights, missed)
        # Features span orders of magnitude, each around a size of its own.
        sizes = np.abs(seen[:, chosen])
        unit = np.maximum(np.median(sizes, axis=0), 0.1 * sizes.mean(axis=0))
        spread = np.maximum(np.arcsinh(seen[:, chosen] / unit).std(axis=0), 0.2)

        def encode(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            inputs = np.arcsinh(rows[:, chosen] / unit) / spread
            return inputs, scale * self._first_scores(rows)[:, None]

        process = corrected(history, encode)

        def with_estimator(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            mean, deviation = process(rows)
            share = ONLINE_SHARE if self._leans_on_formula else 1
            return (1 - share) * mean + share * self._ask(estimator, rows), deviation

        return process if self.fitted else with_estimator

    def _fit_online(self, rows: np.ndarray, labels: np.ndarray) -> Any:
        estimator = clone(self.estimator)
        if isinstance(estimator, XGBoostEstimator) and estimator.rounds is None:
            estimator.set_params(depth=min(estimator.depth, 5), rows=0.8, columns=0.7)
        frame = pd.DataFrame(rows[:, :-1], columns=self.columns)
        return _fit(estimator, frame, labels, {"groups": np.zeros(len(rows))})


def _telling_columns(rows: np.ndarray, weights: np.ndarray, missed: np.ndarray) -> np.ndarray:
    """Half are those that the estimator leans on, and half those that follow what it misses."""
    varied = np.flatnonzero(np.ptp(rows, axis=0) > 0)
    ranks = pd.DataFrame(rows[:, varied]).rank().to_numpy()
    follows = np.abs((missed - missed.mean()) @ ranks) / ranks.std(axis=0)
    orders = [np.argsort(-each, kind="stable") for each in (weights[varied], follows)]
    return varied[pd.unique(np.column_stack(orders).ravel())[:CORRECTED_FEATURES]]


def default_features(candidates: Candidates) -> str:
    """The feature set that all of them have."""
    return KNOBS if any(each.features == KNOBS for each in candidates.templates) else "full"


def _varies(column: pd.Series) -> bool:
    """A missing value differs from every number, and trees can learn from that."""
    return column.min() < column.max() or 0 < column.count() < len(column)


def _check_has_columns(frame: pd.DataFrame, names: list[str]) -> None:
    if missing := [name for name in names if name not in frame]:
        raise InputError(f"unknown features: {', '.join(map(str, missing))}")


def _fit(estimator: Any, frame: pd.DataFrame, labels: np.ndarray, extras: dict[str, Any]) -> Any:
    fresh = clone(estimator)
    fresh.fit(
        frame,
        labels,
        **{name: value for name, value in extras.items() if has_fit_parameter(fresh, name)},
    )
    return fresh


def _card(data: Dataset) -> dict[str, Any]:
    devices = sorted(
        {data.candidates.templates[number].device for number in np.unique(data.candidates.which)}
    )
    return {"records": len(data), "tasks": len(set(data.tasks)), "devices": devices}
