"""Scores models whose files hold an estimator of *labels*, which only order a task's candidates.

Versions 1 and 2 of the model file may hold one. It scores, and takes updates, as it did when it was
saved, so change nothing here. It cannot be trained any more.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from cinnpy.errors import InputError
from cinnpy.features.sets import KNOBS
from cinnpy.models import novelty
from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.correction import Correction
from cinnpy.models.estimates import Prior
from cinnpy.models.feature_model import AnyCandidates, FeatureModel
from cinnpy.models.formula import ESTIMATE, OVER_BOUND, Formula
from cinnpy.models.gaussian_process import MOST_POINTS, GaussianProcess, choose_inputs
from cinnpy.models.histories import by_task, on_same_device, speed_scores
from cinnpy.models.knob_model import Scorer, fit_speeds
from cinnpy.space import Candidates

Scores = Callable[[np.ndarray], np.ndarray]  # From a prior's rows.


class LabelModel(FeatureModel):
    """A stored model of labels. Its seconds come from other trees, so their order may differ."""

    was_fitted = False  # Otherwise the estimator learned from the updates alone.
    knows_tensor_cores = False
    seconds_trees: XGBoostEstimator | None = None  # They predict log(seconds / the formula's).

    @property
    def fitted(self) -> bool:
        """Whether it has been trained on a dataset."""
        return self.was_fitted

    def fit(self, dataset: Any) -> NoReturn:
        """Refuse, since nothing makes labels any more."""
        raise InputError("this file's model learned labels, and is frozen; train a new model")

    fine_tune = fit

    def forget(self) -> None:
        """Drop every task's updates."""
        gains = getattr(self.estimator, "feature_importances_", None) if self.fitted else None
        self.correction = Correction(gains)
        self.correction.is_of_old_file = True

    def predict(self, candidates: AnyCandidates) -> np.ndarray:
        """Return each candidate's score; higher is faster."""
        return self._scores(Candidates.of(candidates))[0]

    def uncertainty(self, candidates: AnyCandidates) -> np.ndarray:
        """Return each score's standard deviation, which is 0 until its task has results."""
        return self._scores(Candidates.of(candidates))[1]

    def _prior(self, candidates: Candidates) -> Prior:
        features, formula = self.read_inputs(candidates), Formula.of(candidates)
        is_new = self.fitted and OVER_BOUND in self.inputs and not self.knows_tensor_cores
        prior = self.prior_of(features.to_numpy(float), formula, formula.on_tensor_cores & is_new)
        return novelty.widened(prior, candidates, self.card)

    def prior_of(self, features: np.ndarray, formula: Formula, unlearned: np.ndarray) -> Prior:
        """Return the estimates in seconds of whole programs that have these features."""
        log_seconds, candidate_std, task_std = formula.estimate()
        if self.seconds_trees and self.features != KNOBS and not formula.is_missing:
            log_seconds += np.where(unlearned, 0, self.seconds_trees.predict(features))
            candidate_std[~unlearned], task_std[~unlearned] = 0.3, 0.4
        return Prior(np.column_stack([features, unlearned]), log_seconds, candidate_std, task_std)

    def _scores(self, candidates: Candidates) -> np.ndarray:
        found, rows = np.zeros((2, len(candidates))), self._prior(candidates).as_rows()
        for task, part in by_task(candidates):
            scorer = self._fitted_scorer(task) if self.fitted else self._online_scorer(task)
            found[:, part] = scorer(rows[part])
        return found

    def _fitted_scorer(self, task: str) -> Scorer:
        def labels(rows: np.ndarray) -> np.ndarray:
            scores, unlearned = self._ask(self.estimator, rows), rows[:, len(self.inputs)] > 0
            if unlearned.any():
                over_bound = rows[unlearned, self.inputs.index(OVER_BOUND)]
                scores[unlearned] = 0.85 - 0.5 * np.log(over_bound)
            return scores

        if task not in self.histories:
            return _certain(labels)
        return self._corrected(task, self.estimator, lambda rows: 0.5 * labels(rows))

    def _online_scorer(self, task: str) -> Scorer:
        estimator, is_ours = clone(self.estimator), isinstance(self.estimator, XGBoostEstimator)
        has_formula = is_ours and ESTIMATE in self.inputs

        def formula(rows: np.ndarray) -> np.ndarray:
            seconds = rows[:, self.inputs.index(ESTIMATE)] if has_formula else np.ones(len(rows))
            return -np.log(np.maximum(seconds, 1e-12))

        told = [self.histories[task]] if task in self.histories else []
        told += on_same_device(self.histories, task) if has_formula else []
        if not told:
            return _certain(formula)
        if is_ours and estimator.rounds is None:
            estimator.set_params(depth=min(estimator.depth, 5), rows=0.8, columns=0.7)
        groups = np.repeat(np.arange(len(told)), [len(each.rows) for each in told])
        estimator.fit(
            self._frame_of(np.concatenate([each.matrix for each in told])),
            np.concatenate([speed_scores(each.seconds) for each in told]),
            **({"groups": groups} if has_fit_parameter(estimator, "groups") else {}),
        )
        if task not in self.histories:
            return _certain(lambda rows: 0.25 * formula(rows) + self._ask(estimator, rows))
        process = self._corrected(task, estimator, lambda rows: 0.25 * formula(rows))
        share = 0.5 if has_formula else 1

        def score(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            mean, std = process(rows)
            return (1 - share) * mean + share * self._ask(estimator, rows), std

        return score

    def _corrected(self, task: str, estimator: Any, start: Scores) -> Scorer:
        history, width = self.histories[task], len(self.inputs)
        gains = getattr(estimator, "feature_importances_", np.ones(width))
        errors = speed_scores(history.seconds) - start(history.matrix)
        inputs_of = choose_inputs(history.matrix[:, :width], gains, errors)

        def encode(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return inputs_of(rows), start(rows)[:, None]

        return fit_speeds(history, encode, 0, GaussianProcess.fit, MOST_POINTS)

    def _ask(self, estimator: Any, rows: np.ndarray) -> np.ndarray:
        return np.asarray(estimator.predict(self._frame_of(rows)), float).ravel()

    def _frame_of(self, rows: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(rows[:, : len(self.inputs)], columns=self.inputs)


def _certain(scores: Scores) -> Scorer:
    return lambda rows: (scores(rows), np.zeros(len(rows)))
