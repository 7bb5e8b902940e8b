"""The default cost model. It estimates a candidate's time in three steps:

1. A roofline formula gives each of its kernels a *baseline* time (`formula.py`).
2. The visitor walks the kernel's loops and extracts features. From them the *learner*, XGBoost
   averaged with a few perceptrons, predicts the kernel's speed-up over the baseline. The kernels'
   times add up to the *prior* estimate. `fit` trains the learner (`learner.py`).
3. The *correction* adds the error that the prior has made on the task's measured candidates. It
   also penalises candidates that look like failures. `update` only stores results; the next
   `predict` fits the correction to them (`correction.py`).

With a baseline of 3 ms and a predicted speed-up of 1.5, the prior is 2 ms. If similar candidates
took 10% longer than their priors, the estimate is 2.2 ms, and the score is -log(0.0022).
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from cinnpy.data import Dataset, load_dataset
from cinnpy.errors import InputError
from cinnpy.features.extraction import extract_columns, extract_features, kernels_of
from cinnpy.features.sets import KNOBS, feature_names
from cinnpy.models import novelty
from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.calibration import half_width
from cinnpy.models.correction import Correction
from cinnpy.models.estimates import Estimate, Prior
from cinnpy.models.examples import Examples
from cinnpy.models.formula import Formula
from cinnpy.models.histories import TaskHistory
from cinnpy.models.learner import Learner
from cinnpy.models.online import OnlineCorrection
from cinnpy.models.priors import LearnedTable, learn_tables
from cinnpy.space import Candidate, Candidates
from cinnpy.space.described import is_blank_description
from cinnpy.space.kernels import Kernels
from cinnpy.space.routines import LIBRARY, are_calls

AnyCandidates = Iterable[Candidate] | Any  # Candidates, a list of them, or a dataset.


class FeatureModel:
    """A cost model in seconds, made of a feature set and an estimator.

    features, columns: the feature set, and if not all of its features, which.
    estimator: a scikit-learn regressor, ranker or pipeline; by default `XGBoostEstimator()`.
        Whichever it is, it learns a kernel's log speed-up over the roofline formula.
    perceptrons: how many small networks are averaged with the estimator. 0 leaves it alone.
    seed: the perceptrons' seed.

    Until `fit` is called, the prior is the formula, and the estimator learns from the updates.
    """

    def __init__(
        self,
        features: str = "full",
        estimator: Any = None,
        columns: Sequence[str] | None = None,
        perceptrons: int = 4,
        seed: int = 0,
    ) -> None:
        if perceptrons < 0:
            raise InputError(f"perceptrons must be 0 or more, not {perceptrons}")
        self.features = features
        self.estimator = XGBoostEstimator() if estimator is None else estimator
        self.columns = tuple(columns or (() if features == KNOBS else feature_names(features)))
        self.perceptrons = perceptrons
        self.seed: int = seed

        self.learner: Learner | None = None
        self.fine_tuned: dict[str, Learner] = {}  # By device. There, it takes the learner's place.
        self.tables: list[LearnedTable] = []  # For the search of a described kernel that it knows.
        self.inputs = list(self.columns)  # The columns that the learner reads.
        self.card: dict[str, Any] = {}  # The devices, types and operators that it was trained on.
        self.trained_tasks: frozenset[str] = frozenset()
        self._last_prior: tuple[Candidates, Prior] | None = None
        self.forget()

    def predict(self, candidates: AnyCandidates) -> np.ndarray:
        """Return each candidate's score: minus the logarithm of its estimated seconds."""
        population = Candidates.of(candidates)
        return -self.correction.apply(population, self._prior(population)).log_seconds

    def update(self, candidates: AnyCandidates, seconds: Sequence[float] | np.ndarray) -> None:
        """Store results for the correction; the learner stays as it is. NaN is a failure."""
        self.correction.add(Candidates.of(candidates), seconds, self._prior)

    def fit(self, dataset: Dataset | str | Path) -> Self:
        """Train the learner on a dataset's records, and forget all that was learned before."""
        data = _training_records(dataset)
        kernels = kernels_of(data)
        features, formula = self.frame(kernels.each), Formula.of(kernels.each)
        examples = _examples(formula, kernels, data)
        # A column that never varies teaches nothing, and would only slow prediction down.
        inputs = [name for name in features if _varies(features[name])] or list(features)
        learner = Learner.fit(
            features[inputs], examples, self.estimator, self.perceptrons, self.seed
        )
        self.learner = replace(learner, knows_tensor_cores=bool(formula.on_tensor_cores.any()))
        self.estimator, self.inputs = self.learner.estimator, inputs
        self.card, self.trained_tasks = novelty.card_of(data), frozenset(data.tasks)
        self.fine_tuned, self.tables = {}, learn_tables(data)
        self.forget()
        return self

    def _prior(self, candidates: Candidates) -> Prior:
        """Return the candidates' features, and their estimates before any correction."""
        if self._last_prior and self._last_prior[0] is candidates:
            return self._last_prior[1]  # A search asks for scores, and then for their uncertainty.
        kernels = kernels_of(candidates)
        features, formula = self.read_inputs(kernels.each), Formula.of(kernels.each)
        # Errors are of two kinds: a candidate's own, and that which its whole task shares.
        log_seconds, candidate_std, task_std = formula.estimate()
        unlearned = np.zeros(len(features), bool)
        for learner, own in self._learners_of(kernels.each):
            # A learner that has seen no tensor cores leaves such kernels to the formula.
            unlearned[own] = formula.on_tensor_cores[own] & (not learner.knows_tensor_cores)
            if (learned := own & ~unlearned).any():
                speedup, candidate_std[learned] = learner.predict(features[learned])
                log_seconds[learned] = np.log(formula.baseline[learned]) - speedup
                task_std[learned & (not formula.is_missing)] = learner.task_std
        if formula.overhead is not None:
            log_seconds = np.log(np.exp(log_seconds) + formula.overhead)
        # The formula errs otherwise than the learner does, so the correction is told which spoke.
        rows = np.column_stack([features.to_numpy(float), unlearned])
        prior = Prior(rows, log_seconds, candidate_std, task_std, self.inputs).summed(kernels)
        self._last_prior = candidates, novelty.widened(prior, candidates, self.card)
        return self._last_prior[1]

    def _learners_of(self, kernels: Candidates) -> Iterator[tuple[Learner, np.ndarray]]:
        """Yield the learner for each of the kernels' devices, with a mask of that device's."""
        devices = np.array([novelty.device_of(each) for each in kernels.templates], object)
        for device in dict.fromkeys(devices) if self.learner else ():
            yield self.learner_for(device), (devices == device)[kernels.which]

    def learner_for(self, device: str) -> Learner:
        """Return the learner that was fine-tuned for a device, or else the one that `fit` made."""
        if self.learner is None:
            raise InputError("the model has not been fitted")
        return self.fine_tuned.get(device, self.learner)

    def frame(self, candidates: AnyCandidates) -> pd.DataFrame:
        """Return the candidates' features. A subclass may add columns."""
        if self.features != KNOBS:
            return extract_columns(candidates, self.columns)
        knobs = extract_features(candidates, KNOBS)
        return knobs.filter(self.columns) if self.columns else knobs

    def read_inputs(self, kernels: Candidates) -> pd.DataFrame:
        """Return the features that the learner reads, in its order."""
        features = self.frame(kernels)
        if not self.fitted and not self.histories:
            self.inputs = list(features)
        # A column such as "order=row" is missing if no candidate has that value.
        given = set(features.columns.tolist())
        missing = [name for name in self.inputs if name not in given and "=" not in name]
        if missing and len(features):
            raise InputError(f"the model needs {', '.join(missing)}, which these candidates lack")
        return features.reindex(columns=self.inputs, fill_value=0.0)

    def inputs_of(self, candidates: AnyCandidates) -> np.ndarray:
        """Return a row of features for each candidate: its kernels', weighted by their times."""
        return self._prior(Candidates.of(candidates)).features

    def uncertainty(self, candidates: AnyCandidates) -> np.ndarray:
        """Return the standard deviation of each candidate's score, within its task."""
        population = Candidates.of(candidates)
        return self.correction.apply(population, self._prior(population)).candidate_std.copy()

    def predict_seconds(self, candidates: AnyCandidates) -> np.ndarray:
        """Return each candidate's estimated seconds. They improve with the task's updates."""
        return np.exp(self._estimate(candidates).log_seconds)

    def predict_interval(
        self, candidates: AnyCandidates, coverage: float = 0.9
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and the high seconds between which this share of measurements lies."""
        log_seconds, candidate_std, task_std = self._estimate(candidates)
        reach = half_width(coverage) * np.hypot(candidate_std, task_std)
        return np.exp(log_seconds - reach), np.exp(log_seconds + reach)

    def _estimate(self, candidates: AnyCandidates) -> Estimate:
        population = Candidates.of(candidates)
        estimate = self.correction.apply(population, self._prior(population))
        if (estimate.task_std >= Formula.UNKNOWN_STD).any():
            raise InputError("a table of knobs has no formula, so its seconds need some updates")
        return estimate

    def unfamiliar(self, candidates: AnyCandidates) -> list[str]:
        """Name the candidates' devices, types and kinds of operator that it was not trained on."""
        return novelty.unfamiliar(Candidates.of(candidates), self.card)

    def forget(self) -> None:
        """Drop every task's updates."""
        self._last_prior = None
        self.correction: Correction = (
            Correction(self.learner.importances)
            if self.learner
            else OnlineCorrection(self.estimator)
        )

    def fine_tune(self, dataset: Dataset | str | Path) -> Self:
        """Continue training for a dataset's devices, and for no other. It drops all updates."""
        if self.learner is None or not isinstance(self.estimator, XGBoostEstimator):
            raise InputError("fine-tuning needs a fitted XGBoost model, such as pretrained-gpu")
        data = _training_records(dataset)
        kernels = kernels_of(data)
        features, formula = self.read_inputs(kernels.each), Formula.of(kernels.each)
        examples = _examples(formula, kernels, data)
        devices = sorted({novelty.device_of(each) for each, _, _ in data.candidates.groups()})
        start = self.learner_for(devices[0]) if len(devices) == 1 else self.learner
        knows_tensor_cores = start.knows_tensor_cores or bool(formula.on_tensor_cores.any())
        tuned = start.fine_tuned(features, examples, self.seed)
        self.fine_tuned |= dict.fromkeys(
            devices, replace(tuned, knows_tensor_cores=knows_tensor_cores)
        )
        self.card = novelty.card_of(data, earlier=self.card)
        self.trained_tasks |= frozenset(data.tasks)
        self.forget()
        return self

    def importances(self) -> pd.Series:
        """Return each feature's share in the fitted estimator, the largest first."""
        if not self.fitted or not hasattr(self.estimator, "feature_importances_"):
            raise InputError("importances need a fitted estimator that has feature_importances_")
        gains = pd.Series(self.estimator.feature_importances_, self.inputs, dtype=float)
        return (gains / (gains.sum() or 1)).sort_values(ascending=False)

    def save(self, path: str | Path) -> None:
        """Write a file that `load_model` reads, updates included. .xz or .gz compresses it."""
        from cinnpy.models.saving import save_feature_model

        save_feature_model(self, path)

    @property
    def fitted(self) -> bool:
        """Whether it has been trained on a dataset."""
        return self.learner is not None

    @property
    def histories(self) -> dict[str, TaskHistory]:
        """The results that `update` was given, by task."""
        return self.correction.histories

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_prior": None}

    def __repr__(self) -> str:
        state = f"fitted on {self.card.get('records')} records" if self.fitted else "not fitted"
        learners = type(self.estimator).__name__
        if self.learner and self.perceptrons:
            learners += f" and {self.perceptrons} perceptrons"
        return f"<model: {len(self.inputs)} features of {self.features}, {learners}, {state}>"


def default_features(candidates: Candidates) -> str:
    """Return the name of the feature set that all of these candidates have."""
    if are_calls(candidates):
        return LIBRARY
    return KNOBS if any(each.features == KNOBS for each in candidates.templates) else "full"


def _training_records(dataset: Dataset | str | Path) -> Dataset:
    """Leave out vendors' baselines, and configs whose description failed and so says nothing."""
    data = load_dataset(dataset).own
    if are_calls(data.candidates):
        data = data[Formula.of(data.candidates).outlasts_overhead(data.seconds)]
        if not len(data):
            raise InputError("no call worked and outlasted its overhead, so none can be learned")
        return data
    is_blank = np.array([is_blank_description(each) for each in data.candidates.templates], bool)
    return data[~is_blank[data.candidates.which]] if is_blank.any() else data


def _examples(formula: Formula, kernels: Kernels, data: Dataset) -> Examples:
    if formula.overhead is None:
        return Examples.of(formula.baseline, kernels, data.seconds, data.tasks)
    return Examples.of_calls(formula.baseline, data.seconds - formula.overhead, data.tasks)


def _varies(column: pd.Series) -> bool:
    """Return whether a column has two values. NaN counts, since trees can learn from it."""
    return column.min() < column.max() or 0 < column.count() < len(column)
