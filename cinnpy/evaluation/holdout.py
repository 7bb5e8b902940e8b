"""Scoring models on workloads that they have not seen, always beside the random baseline."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.data import Dataset, load_dataset
from cinnpy.data.loading import Data
from cinnpy.errors import InputError
from cinnpy.evaluation.entrants import Features, entrants, has_own_estimator
from cinnpy.evaluation.result import Evaluation
from cinnpy.evaluation.scorecard import RANDOM
from cinnpy.evaluation.scoring import Split, held_out_scores, make_splits, predictions
from cinnpy.evaluation.splits import TRAINING_ONLY, Folds, assign_folds, groups_of
from cinnpy.evaluation.untrained import is_model
from cinnpy.features.extraction import WithFeatures
from cinnpy.models.feature_model import default_features

DEFAULT_FOLDS = 5


def evaluate(
    data: Data | Iterable[Data] | None,
    models: Any = ("xgboost",),
    *,
    features: Features | None = None,
    folds: Folds = DEFAULT_FOLDS,
    seeds: int = 1,
    test: Data | Iterable[Data] | None = None,
    hold_out: str | None = None,
    train_sizes: Sequence[int] = (),
    report: Callable[[str], object] = lambda text: None,
) -> Evaluation:
    """Train each model without some workloads, and score it on those.

    models: names, models, scikit-learn estimators, or classes or functions that make a model; in a
        list, or in a dict by the names of their rows. Each is built anew for each fold, even if it
        arrives trained. It learns through `fit`, or else gets each training task through `update`.
        An estimator takes XGBoost's place in the default model, beside the same perceptrons.
    features: what the estimators see. A set's name, a frame with a row for each record, a list of
        names, or a dict of either. Each gets a row.
    folds: their number, a file of logs and folds, "roller", or each record's fold, with -1 for
        training only.
    seeds: how many to average over. They reach whatever is called `seed` or `random_state`.
    test: train on all of `data` and score on this, with no folds. If `data` is None, the models
        are frozen: they are scored as they are.
    hold_out: what training and test never share: a "workload", which is the default for folds, a
        "family" of shapes, a "kernel" or "operator", or a "device". For `test`, it is a task.
    train_sizes: numbers of training records, for a learning curve. Each gets a row.
    report: called with a line of progress.
    """
    if seeds < 1 or min(train_sizes, default=1) < 1:
        raise InputError("seeds and train_sizes must be at least 1")
    if data is None and (test is None or train_sizes or hold_out):
        raise InputError(
            "with no data the models are frozen: give test, and nothing about training"
        )
    if test is None:
        dataset = load_dataset(data)  # type: ignore[arg-type]
        splits = _fold_splits(dataset, folds, hold_out or "workload")
    elif isinstance(folds, int) and folds == DEFAULT_FOLDS:
        dataset, splits = _test_split(load_dataset([] if data is None else data), test, hold_out)
    else:
        raise InputError("give either folds or a test set")
    sources = default_features(dataset.candidates) if features is None else features
    described = Dataset(WithFeatures.whole(dataset.candidates), dataset.table)
    rows = entrants(models, sources, described)

    found: dict[str, list[np.ndarray]] = {}
    sizes = {}
    for name, model in rows.items():
        if data is None:
            found[name] = [_frozen_scores(name, model, described, splits[0])]
        elif not train_sizes:
            found[name] = _runs(name, model, described, [splits] * seeds, report)
        for size in sorted(set(train_sizes)):
            row = f"{name}, {size} records"
            thinned = [_thinned(splits, size, seed) for seed in range(seeds)]
            found[row], sizes[row] = _runs(row, model, described, thinned, report), (name, size)
    scores = {name: [each[0] for each in runs] for name, runs in found.items()}
    estimates = {name: [each[1] for each in runs] for name, runs in found.items() if name != RANDOM}
    method = _method(data is None, test is not None, hold_out)
    if has_own_estimator(models):
        method = ", ".join(
            filter(None, [method, "estimators have the default's perceptrons beside them"])
        )
    about = {
        "method": method,
        "hold_out": hold_out or ("workload" if test is None else None),
        "folds": {task: n for n, each in enumerate(splits) for task in _tasks_in(dataset, each)},
        "seeds": list(range(seeds)),
    }
    return replace(Evaluation.of(dataset, scores, estimates, **about), sizes=sizes)


def _tasks_in(data: Dataset, split: Split) -> list[str]:
    return sorted(set(data.tasks[split.test]))


def _fold_splits(data: Dataset, folds: Folds, hold_out: str) -> list[Split]:
    fold = assign_folds(data, folds, hold_out)
    own = _is_own(data)
    if pd.Series(fold[own]).groupby(data.tasks[own]).nunique().max() > 1 or len(set(fold[own])) < 2:
        raise InputError(
            "folds must keep each task's records together, and leave something to train on"
        )
    return make_splits(data, fold, own)


def _test_split(
    train: Dataset, test: Data | Iterable[Data], hold_out: str | None
) -> tuple[Dataset, list[Split]]:
    """Return both sets as one dataset, and the split between them."""
    both = Dataset.concat([train, load_dataset(test)])
    tested = np.arange(len(both)) >= len(train)
    if not np.isfinite(both.seconds[tested & _is_own(both)]).any():
        raise InputError("the test set has no ok record")
    groups = both.tasks if hold_out is None else groups_of(both, hold_out)
    shared = ~tested & pd.Series(groups).isin(set(groups[tested])).to_numpy()
    if len(train) and shared.sum() == len(train):
        raise InputError(
            f"every training record shares its {hold_out or 'task'} with the test set, "
            "so nothing is held out"
        )
    if shared.any() and hold_out is None:
        warnings.warn(
            f"{shared.sum()} records are of the test set's own tasks, and were not trained on",
            stacklevel=3,
        )
    return both, make_splits(both, np.where(tested, 0, TRAINING_ONLY), _is_own(both) & ~shared)


def _is_own(data: Dataset) -> np.ndarray:
    return data.column("subject") != "vendor"


def _runs(
    name: str,
    model: Any,
    data: Dataset,
    splits_by_seed: list[list[Split]],
    report: Callable[[str], object],
) -> list[np.ndarray]:
    def report_fold(text: str) -> None:
        report(f"{name}: {text}")

    return [
        held_out_scores(model, data, splits, seed, report_fold)
        for seed, splits in enumerate(splits_by_seed)
    ]


def _thinned(splits: list[Split], size: int, seed: int) -> list[Split]:
    if size > (fewest := min(len(split.train) for split in splits)):
        raise InputError(f"cannot train on {size} records: a fold leaves only {fewest}")
    return [split.thinned(size, seed) for split in splits]


def _frozen_scores(name: str, model: Any, data: Dataset, split: Split) -> np.ndarray:
    model, test = model if is_model(model) else model(), data[split.test]
    if hasattr(model, "trained_tasks"):
        known = {*model.trained_tasks, *getattr(model, "histories", ())}
        if not (known or getattr(model, "fitted", False)):
            raise InputError(
                f"{name} is not trained, so it cannot be frozen; give data to train on"
            )
        if seen := known & set(test.tasks):
            warnings.warn(
                f"{name} was trained on {len(seen)} of the {len(set(test.tasks))} test workloads, "
                "so its row says little about new ones",
                stacklevel=3,
            )
    found = np.full((2, len(data)), np.nan)
    found[:, split.test] = predictions(model, test)
    return found


def _method(frozen: bool, has_test: bool, hold_out: str | None) -> str:
    if frozen:
        return "frozen models"
    parts = ["a test set of its own"] if has_test else []
    if hold_out not in (None, "workload"):
        parts.append(f"each {hold_out} unseen")
    return ", ".join(parts)
