"""The built-in cost model: a feature set joined to an estimator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from cinnpy.data import Dataset, load_dataset
from cinnpy.data.record import task_of
from cinnpy.errors import InputError
from cinnpy.features.extraction import extract_columns, extract_features
from cinnpy.features.sets import KNOBS, feature_names, unknown_features
from cinnpy.models import storage
from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.task import LABEL_POWER, TaskHistory, fit_correction, relative_speed
from cinnpy.space import Candidate, Candidates, Table

ANCHOR = "estimated_seconds"  # Times are learned as multiples of this feature.
CORRECTED_FEATURES = 32  # A task's few measurements cannot weigh more.
HINT_SCALE = 0.5  # From the units of `labels` to those of a task's correction.

Scorer = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # Rows to scores and their spread.


class FeatureModel:
    """A cost model made of a feature set and an estimator.

    `fit` trains the estimator on many tasks, and `update` then corrects it for one task. A model
    that was never fitted trains a copy of its estimator on each task's updates instead.

    The estimator is any scikit-learn regressor; it gets `groups` and `sample_weight` if it takes
    them. `columns` narrows the set to some of its features. A subclass may add columns in `frame`.
    """

    def __init__(
        self, features: str = "full", estimator: Any = None, columns: Sequence[str] | None = None
    ) -> None:
        self.features = features
        self.estimator = XGBoostEstimator() if estimator is None else estimator
        self.columns: list[str] = list(columns or ())
        if not self.columns and features != KNOBS:
            self.columns = feature_names(features)
        self.fitted = False
        self.clock: XGBoostEstimator | None = None  # Learns log(seconds / the anchor).
        self.card: dict[str, Any] = {}  # What it was trained on.
        self.trained_tasks: frozenset[str] = frozenset()
        self.histories: dict[str, TaskHistory] = {}
        self._columns_before_fit: list[str] | None = None
        self._scorers: dict[str, Scorer] = {}
        self._last: tuple[Candidates, np.ndarray, np.ndarray] | None = None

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
        self.forget()
        return self

    def forget(self) -> None:
        """Drop every task's updates."""
        self.histories, self._scorers, self._last = {}, {}, None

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

    def update(
        self, candidates: Iterable[Candidate], seconds: Sequence[float] | np.ndarray
    ) -> None:
        population, times = Candidates.of(candidates), np.asarray(seconds, float)
        if times.shape != (len(population),) or (times <= 0).any():
            raise InputError(
                "update takes one positive time for each candidate, or NaN for a failure"
            )
        rows = self._rows(population)
        for task, part in _by_task(population):
            history = self.histories.setdefault(task, TaskHistory())
            history.add(
                population[part], rows[part], np.where(np.isinf(times), np.nan, times)[part]
            )
            self._scorers.pop(task, None)
        self._last = None

    def predict(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """Higher is faster. Scores compare within one task only."""
        return self._assess(Candidates.of(candidates))[0]

    def uncertainty(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """Each score's standard deviation, once the task has measurements; 0 before."""
        return self._assess(Candidates.of(candidates))[1]

    def predict_seconds(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """An estimate, never a measurement. It is far better once the task has some updates."""
        population = Candidates.of(candidates)
        seconds = np.empty(len(population))
        for task, part in _by_task(population):
            if task in self.histories and np.isfinite(best := self.histories[task].best):
                seconds[part] = best / np.maximum(self.predict(population[part]), 0.02) ** (
                    1 / LABEL_POWER
                )
            elif self.clock is not None:
                frame = self.frame(population[part])
                seconds[part] = frame[ANCHOR] * np.exp(self.clock.predict(frame[self.columns]))
            else:
                raise InputError(
                    "to estimate seconds, the model needs fit() on programs, or this task's updates"
                )
        return seconds

    def frame(self, candidates: Iterable[Candidate] | Any) -> pd.DataFrame:
        """The model's features, by name."""
        if self.features != KNOBS:
            names = dict.fromkeys([*self.offered_columns, *self.columns, ANCHOR])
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
        return np.asarray(self.estimator.predict(frame[self.columns]), float).ravel()

    def importances(self) -> pd.Series:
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
                "rows": h.matrix.tolist(),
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
        return frame[self.columns].to_numpy()

    def _assess(self, population: Candidates) -> tuple[np.ndarray, np.ndarray]:
        if self._last is None or self._last[0] is not population:
            scores, spreads = np.zeros((2, len(population)))
            rows = (
                self._rows(population)
                if len(population) and (self.fitted or self.histories)
                else None
            )
            for task, part in _by_task(population) if rows is not None else ():
                assert rows is not None
                some = rows if part.all() else rows[part]
                if task in self.histories:
                    if task not in self._scorers:
                        self._scorers[task] = self._learn(self.histories[task])
                    scores[part], spreads[part] = self._scorers[task](some)
                elif self.fitted:
                    scores[part] = self._ask(self.estimator, some)
            self._last = population, scores, spreads
        return self._last[1].copy(), self._last[2].copy()

    def _ask(self, estimator: Any, rows: np.ndarray) -> np.ndarray:
        return np.asarray(
            estimator.predict(pd.DataFrame(rows, columns=self.columns, copy=False)), float
        ).ravel()

    def _learn(self, history: TaskHistory) -> Scorer:
        seen, labels, estimator = history.matrix, history.labels, self.estimator
        if not self.fitted:
            estimator = clone(estimator)
            if isinstance(estimator, XGBoostEstimator) and estimator.rounds is None:
                estimator.set_params(depth=min(estimator.depth, 5), rows=0.8, columns=0.7)
            estimator = _fit(
                estimator,
                pd.DataFrame(seen, columns=self.columns),
                labels,
                {"groups": np.zeros(len(seen))},
            )
        missed = labels - HINT_SCALE * self._ask(estimator, seen) if self.fitted else labels
        weights = getattr(estimator, "feature_importances_", np.ones(len(self.columns)))
        chosen = _telling_columns(seen, weights, missed)
        # Features span orders of magnitude, each around a size of its own.
        unit = np.maximum(
            np.median(np.abs(seen[:, chosen]), axis=0), 0.1 * np.abs(seen[:, chosen]).mean(axis=0)
        )
        spread = np.maximum(np.arcsinh(seen[:, chosen] / unit).std(axis=0), 0.2)

        def encode(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            hints = (
                HINT_SCALE * self._ask(estimator, rows)[:, None]
                if self.fitted
                else np.zeros((len(rows), 0))
            )
            return np.arcsinh(rows[:, chosen] / unit) / spread, hints

        process = fit_correction(*encode(seen), labels)

        def score(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            mean, deviation = process.predict(*encode(rows))
            return (mean if self.fitted else self._ask(estimator, rows)), deviation

        return score


def _telling_columns(rows: np.ndarray, weights: np.ndarray, missed: np.ndarray) -> np.ndarray:
    """Half are those that the estimator leans on, and half those that follow what it misses."""
    varied = np.flatnonzero(np.ptp(rows, axis=0) > 0)
    ranks = pd.DataFrame(rows[:, varied]).rank().to_numpy()
    follows = np.abs((missed - missed.mean()) @ ranks) / ranks.std(axis=0)
    orders = [np.argsort(-each, kind="stable") for each in (weights[varied], follows)]
    return varied[pd.unique(np.column_stack(orders).ravel())[:CORRECTED_FEATURES]]


def default_features(candidates: Candidates) -> str:
    return (
        KNOBS if any(isinstance(template, Table) for template in candidates.templates) else "full"
    )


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


def _by_task(population: Candidates) -> list[tuple[str, np.ndarray]]:
    names, numbers = np.unique(
        [task_of(template) for template in population.templates], return_inverse=True
    )
    rows = numbers[population.which]
    return [(str(names[number]), rows == number) for number in np.unique(rows)]


def _card(data: Dataset) -> dict[str, Any]:
    devices = sorted(
        {data.candidates.templates[number].device for number in np.unique(data.candidates.which)}
    )
    return {"records": len(data), "tasks": len(set(data.tasks)), "devices": devices}
