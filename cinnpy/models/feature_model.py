"""The built-in cost model: a feature set joined to an estimator."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from cinnpy.data import Dataset, load_dataset
from cinnpy.errors import InputError
from cinnpy.features.extraction import extract_columns, extract_features, kernels_of
from cinnpy.features.sets import KNOBS, feature_names, unknown_features
from cinnpy.models import ranking
from cinnpy.models.beliefs import FIRST, OWN
from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.correction import Scorer
from cinnpy.models.examples import ESTIMATE, OVER_BOUND, Examples, anchor_seconds, record_weights
from cinnpy.models.kernel_times import KernelTimes, added_trees
from cinnpy.models.novelty import card_of
from cinnpy.models.seconds import NO_IDEA, SecondsModel, program_rows
from cinnpy.space import Candidate, Candidates
from cinnpy.space.kernels import Kernels

ON_TENSOR_CORES = "tensor_share"
# Standard deviations in log seconds, of a candidate's own error and of its task's level.
FORMULA_SPREADS, CLOCK_SPREADS = (0.5, 0.8), (0.3, 0.4)


class FeatureModel(SecondsModel):
    """A cost model made of a feature set and an estimator.

    `fit` trains it on many tasks, and `update` then corrects it by one task's results. A model that
    was never fitted starts from the roofline formula, and trains its estimator on the updates.

    By default it learns each kernel's time, with XGBoost and this many small `perceptrons`, and a
    score is minus the logarithm of the seconds. It learns `labels` in place of time if the
    estimator is any other scikit-learn regressor, if the features lack the formula's estimate, or
    if a subclass has its own labels. Its seconds may then be in another order than its scores.

    The estimator gets `groups` and `sample_weight` if it takes them. `columns` narrows the set to
    some of its features. A subclass may add columns in `frame`. A model that was fitted to no
    kernel on tensor cores leaves those to the formula.
    """

    def __init__(
        self,
        features: str = "full",
        estimator: Any = None,
        columns: Sequence[str] | None = None,
        perceptrons: int = 4,
    ) -> None:
        super().__init__()
        if perceptrons < 0:
            raise InputError(f"perceptrons must be 0 or more, not {perceptrons}")
        self.features = features
        self.estimator = XGBoostEstimator() if estimator is None else estimator
        self.columns: list[str] = list(columns or ())
        if not self.columns and features != KNOBS:
            self.columns = feature_names(features)
        self.perceptrons = perceptrons
        self.fitted = False
        self.times: KernelTimes | None = None  # Once it has learned time.
        self.clock: XGBoostEstimator | None = None  # Once it has learned labels.
        self.card = {}
        self.trained_tasks: frozenset[str] = frozenset()
        self.knows_tensor_cores = False
        self._columns_before_fit: list[str] | None = None
        self.learns_time = False  # `fit` decides.

    @property
    def offered_columns(self) -> list[str]:
        """The columns that it was given. `fit` narrows `columns` to those that vary."""
        return self.columns if self._columns_before_fit is None else self._columns_before_fit

    def fit(self, dataset: Dataset | str | Path) -> Self:
        """Train on a dataset's records, and forget all that was learned before."""
        data = load_dataset(dataset).own
        self.columns, self._columns_before_fit = self.offered_columns, None
        self.learns_time = self._can_learn_time()
        kernels, frame = self.kernel_frame(data)
        self.columns = self._with_added_columns(frame)
        return self._fit(frame, kernels, data.seconds, data.tasks, card_of(data))

    def fit_frame(
        self,
        frame: pd.DataFrame,
        seconds: np.ndarray,
        tasks: np.ndarray,
        card: dict | None = None,
        clock: bool = True,
    ) -> Self:
        """`fit`, from a frame that holds the model's columns, with a row for each program."""
        self.learns_time = self._can_learn_time()
        return self._fit(frame, Kernels.undivided(frame), seconds, tasks, card or {}, clock)

    def fine_tune(self, dataset: Dataset | str | Path) -> Self:
        """Train on from what it has learned, as for a new device. It forgets the tasks' updates."""
        if not (self.fitted and isinstance(self.estimator, XGBoostEstimator)):
            raise InputError("fine-tuning needs a fitted XGBoost model, such as pretrained-gpu")
        data = load_dataset(dataset).own
        _check_has_times(data.seconds)
        kernels, frame = self.kernel_frame(data)
        _check_has_columns(frame, self.columns)
        inputs, seconds, tasks = frame[self.columns], data.seconds, data.tasks
        if self.times is not None:
            examples = self._examples(frame, kernels, seconds, tasks)
            self.times = self.times.fine_tuned(inputs.to_numpy(), examples)
            self.estimator = self.times.trees
        else:
            trees = added_trees(self.estimator, len(inputs))
            labels, weights = self.labels(seconds, tasks), self.weights(seconds, tasks)
            trees.fit(inputs, labels, tasks, weights, start=self.estimator)
            self.estimator = trees.set_params(**self.estimator.get_params())
            self.clock = self._clock(frame, seconds, tasks)
        self.card = card_of(data, earlier=self.card)
        self.trained_tasks |= frozenset(tasks)
        self.knows_tensor_cores |= _has_tensor_cores(frame)
        self.forget()
        return self

    def labels(self, seconds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """What it learns in place of time: a blend of speed, its logarithm and its rank."""
        return ranking.rank_labels(seconds, tasks)

    def weights(self, seconds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """Search logs are short of slow candidates, and some failures are the machine's fault."""
        return record_weights(seconds, tasks)

    def frame(self, candidates: Iterable[Candidate] | Any) -> pd.DataFrame:
        """The model's features, by name."""
        if self.features != KNOBS:
            names = dict.fromkeys([*self.offered_columns, *self.columns, ESTIMATE])
            if OVER_BOUND in names or self.learns_time:
                names |= dict.fromkeys([OVER_BOUND, ON_TENSOR_CORES])
            unknown = unknown_features(names)  # A subclass adds those, or they are an error later.
            return extract_columns(candidates, [name for name in names if name not in unknown])
        frame = extract_features(candidates, KNOBS)
        missing = [name for name in self.columns if name not in frame and "=" not in name]
        if missing and len(frame):
            raise InputError(
                f"the model needs the knobs {', '.join(missing)}, which these candidates lack"
            )
        return frame.reindex(columns=self.columns or frame.columns, fill_value=0.0)

    def kernel_frame(self, candidates: Iterable[Candidate] | Any) -> tuple[Kernels, pd.DataFrame]:
        """The kernels and their features. A subclass's `frame` is asked about whole programs."""
        if self.learns_time and type(self).frame is FeatureModel.frame:
            kernels = kernels_of(candidates)
            return kernels, self.frame(kernels.each)
        frame = self.frame(candidates)
        return Kernels.undivided(frame), frame

    def predict_frame(self, frame: pd.DataFrame) -> np.ndarray:
        """The fitted model's scores, with no task's correction. Each row counts as one kernel."""
        rows = self._rows_of(frame)
        if self.learns_time:
            return -rows[:, FIRST]
        return ranking.fitted_scores(self.estimator, self.columns, rows)

    def importances(self) -> pd.Series:
        """Each feature's share in the fitted estimator, the largest first."""
        if not self.fitted or not hasattr(self.estimator, "feature_importances_"):
            raise InputError("importances need a fitted estimator that has feature_importances_")
        shares = pd.Series(self.estimator.feature_importances_, self.columns)
        return shares.sort_values(ascending=False)

    def save(self, path: str | Path) -> None:
        """As XGBoost's UBJSON, or a skops archive for other estimators. .xz or .gz compresses."""
        from cinnpy.models.saving import save_feature_model

        save_feature_model(self, path)

    def __repr__(self) -> str:
        records = self.card.get("records", "some")
        state = f"fitted on {records} records" if self.fitted else "not fitted"
        learners = type(self.estimator).__name__
        if self.times is not None and self.perceptrons:
            learners += f" and {self.perceptrons} perceptrons"
        return f"<model: {len(self.columns)} features of {self.features}, {learners}, {state}>"

    def _can_learn_time(self) -> bool:
        return (
            type(self.estimator) is XGBoostEstimator
            and self.estimator.objective != "ranking"
            and {ESTIMATE, OVER_BOUND} <= set(self.offered_columns)
            and getattr(self.labels, "__func__", None) is FeatureModel.labels
        )

    def _fit(
        self,
        frame: pd.DataFrame,
        kernels: Kernels,
        seconds: np.ndarray,
        tasks: np.ndarray,
        card: dict,
        clock: bool = True,
    ) -> Self:
        _check_has_times(seconds)
        self._columns_before_fit = self.offered_columns
        names = self.columns or list(frame)
        _check_has_columns(frame, names)
        # A column that never varies teaches nothing, and would only slow prediction down.
        self.columns = [name for name in names if _varies(frame[name])] or names
        self.times = self.clock = None
        if self.learns_time:
            rows = frame[self.columns].to_numpy(np.float32)
            examples = self._examples(frame, kernels, seconds, tasks)
            self.times = KernelTimes.fit(rows, examples, self.estimator, self.perceptrons)
            self.estimator = self.times.trees
        else:
            labels, weights = self.labels(seconds, tasks), self.weights(seconds, tasks)
            self.estimator = ranking.fit_copy(
                self.estimator, frame[self.columns], labels, groups=tasks, sample_weight=weights
            )
            self.clock = self._clock(frame, seconds, tasks) if clock else None
        self.fitted, self.card, self.trained_tasks = True, card, frozenset(tasks)
        self.knows_tensor_cores = _has_tensor_cores(frame)
        self.forget()
        return self

    def _examples(
        self, frame: pd.DataFrame, kernels: Kernels, seconds: np.ndarray, tasks: np.ndarray
    ) -> Examples:
        weights = np.asarray(self.weights(seconds, tasks), float)
        return Examples.of(anchor_seconds(frame), kernels, seconds, tasks, weights)

    def _clock(
        self, frame: pd.DataFrame, seconds: np.ndarray, tasks: np.ndarray
    ) -> XGBoostEstimator | None:
        if ESTIMATE not in frame or not (frame[ESTIMATE] > 0).all():
            return None
        return ranking.fit_clock(frame[self.columns], frame[ESTIMATE].to_numpy(), seconds, tasks)

    def _with_added_columns(self, frame: pd.DataFrame) -> list[str]:
        """The model's columns, and those that a subclass's `frame` gives beyond them."""
        if self.features == KNOBS:
            return self.columns
        return list(dict.fromkeys([*self.columns, *unknown_features(frame)]))

    def _first_rows(self, population: Candidates) -> np.ndarray:
        kernels, frame = self.kernel_frame(population)
        if not self.fitted and not self.histories:
            self.columns = self._with_added_columns(frame) or list(frame)
        _check_has_columns(frame, self.columns)
        return program_rows(self._rows_of(frame), kernels)

    def _rows_of(self, frame: pd.DataFrame) -> np.ndarray:
        """Its columns, whether the row is left to the formula, and the first estimate."""
        features, is_new = frame[self.columns].to_numpy(float), self._is_new(frame)
        estimates = np.tile(NO_IDEA, (len(frame), 1))
        if ESTIMATE in frame:
            estimates[:, FIRST] = np.log(np.maximum(frame[ESTIMATE], 1e-12))
            estimates[:, OWN:] = FORMULA_SPREADS
        known = ~is_new
        if self.times is not None and known.any():
            labels, spreads = self.times.predict(features[known])
            estimates[known, FIRST] = np.log(anchor_seconds(frame)[known]) - labels
            estimates[known, OWN:] = self.times.calibration.level
            estimates[known, OWN] = spreads
        elif self.clock is not None and known.any() and ESTIMATE in frame:
            estimates[known, FIRST] += self.clock.predict(features[known])
            estimates[known, OWN:] = CLOCK_SPREADS
        return np.column_stack([features, is_new, estimates])

    def _is_new(self, frame: pd.DataFrame) -> np.ndarray:
        """Which of them use tensor cores, if the estimator was fitted to none that do."""
        can_tell = (self.learns_time or OVER_BOUND in self.columns) and ON_TENSOR_CORES in frame
        if self.fitted and can_tell and not self.knows_tensor_cores:
            return frame[ON_TENSOR_CORES].to_numpy() > 0
        return np.zeros(len(frame), bool)

    def _feature_weights(self) -> np.ndarray | None:
        weights = getattr(self.estimator, "feature_importances_", None) if self.fitted else None
        return None if weights is None else np.append(weights, 0)

    def _scorer(self, task: str) -> Scorer:
        if self.learns_time:
            return super()._scorer(task)
        history = self.histories.get(task)
        if self.fitted:
            return ranking.fitted_scorer(self.estimator, self.columns, history)
        return ranking.online_scorer(self.estimator, self.columns, history, self._others(task))


def default_features(candidates: Candidates) -> str:
    """The feature set that all of them have."""
    return KNOBS if any(each.features == KNOBS for each in candidates.templates) else "full"


def _has_tensor_cores(frame: pd.DataFrame) -> bool:
    return bool(np.any(frame.get(ON_TENSOR_CORES, 0) > 0))


def _varies(column: pd.Series) -> bool:
    """A missing value differs from every number, and trees can learn from that."""
    return column.min() < column.max() or 0 < column.count() < len(column)


def _check_has_times(seconds: np.ndarray) -> None:
    if not np.isfinite(seconds).any():
        raise InputError("there is no ok record to learn from")


def _check_has_columns(frame: pd.DataFrame, names: list[str]) -> None:
    if missing := [name for name in names if name not in frame]:
        raise InputError(f"unknown features: {', '.join(map(str, missing))}")
