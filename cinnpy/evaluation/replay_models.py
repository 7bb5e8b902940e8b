"""The model that each search of a replay starts from: the user's own, or one trained without it."""

import copy
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.cache import key_of, remembered
from cinnpy.data import Dataset
from cinnpy.errors import InputError
from cinnpy.evaluation.measured_task import MeasuredTask
from cinnpy.evaluation.metrics import COLD_RECORDS
from cinnpy.evaluation.provenance import records_digest, search_code_digest
from cinnpy.evaluation.replay_rows import Row, recipe_of
from cinnpy.evaluation.scoring import blank_of, refuse_leak, train
from cinnpy.evaluation.splits import assign_folds, groups_of, measuring_order, rows_by_task
from cinnpy.evaluation.untrained import is_model
from cinnpy.features.extraction import WithFeatures
from cinnpy.features.sets import KNOBS
from cinnpy.models import FeatureModel, XGBoostEstimator, get_model, load_model
from cinnpy.models.feature_model import default_features
from cinnpy.models.registry import default_model, is_estimator
from cinnpy.space.described import table_of

NewModel = Callable[[], Any]  # Each search gets a model of its own from it; None is the default.

MOST_TRAINING_RECORDS = 20_000  # Of one task, so that one huge table does not set the time.
RECORDS_FOR_LEAK = 2000


class AsTheyAre:
    """Models as the user gave them. `priors` make one, or go to the default model of a table."""

    folds = None

    def __init__(self, tasks: Mapping[str, MeasuredTask], priors: Dataset) -> None:
        self._tasks, self.priors = tasks, priors
        templates = [*priors.candidates.templates]
        templates += [task.data.candidates[0].template for task in tasks.values()]
        if len(priors) and len({table_of(template) is None for template in templates}) > 1:
            raise InputError("a table takes tables as priors, and programs take programs")

    def digest(self, task: str) -> str:
        """Return a digest of the data that the task's model learns from."""
        return records_digest(self.priors)

    def caveats(self, rows: Sequence[Row]) -> list[str]:
        """Say which rows' models have already seen some of the tasks."""
        found = []
        for row in rows:
            seen = [name for name, task in self._tasks.items() if self._has_seen(row.model, task)]
            if seen:
                found.append(
                    f"the model of {row.name} was trained on {len(seen)} of the "
                    f"{len(self._tasks)} tasks, so it says little about new ones"
                )
        return found

    def _has_seen(self, given: Any, task: MeasuredTask) -> bool:
        known = set(self.priors.tasks)
        first = task.data.candidates[0]
        model = None
        if given is not None:
            model = self._loaded(given, task)()
        elif table_of(first.template) and task.has_programs:
            model = default_model(first.sketch.target)
        known |= {*getattr(model, "trained_tasks", ()), *getattr(model, "histories", ())}
        return task.data.tasks[0] in known

    def start(self, given: Any, task: str) -> NewModel:
        """Return the maker of this task's models."""
        is_ours = table_of(self._tasks[task].data.candidates[0].template) is None
        if given is None and is_ours:
            given = self._fitted_to_priors if len(self.priors) else "xgboost"
        return self._loaded(given, self._tasks[task])

    @cached_property
    def _fitted_to_priors(self) -> FeatureModel:
        return FeatureModel().fit(self.priors)

    @staticmethod
    def _loaded(given: Any, task: MeasuredTask) -> NewModel:
        features = "full" if task.has_programs else KNOBS
        if callable(given) and not is_model(given):
            return lambda: get_model(given(), features)
        return partial(_copied, None if given is None else get_model(given, features))


class HeldOut:
    """Models that are built anew for each fold, and trained on all that it does not hold out."""

    priors = Dataset.of([])

    def __init__(
        self,
        tasks: Mapping[str, MeasuredTask],
        more: Dataset,
        hold_out: str,
        report: Callable[[str], object],
    ) -> None:
        self._tasks, self._report = tasks, report
        has_programs = all(task.has_programs for task in tasks.values())
        if has_programs and default_features(more.candidates) == KNOBS:
            raise InputError("train holds a table with no description, which has no features")
        data = Dataset.concat([*(task.data for task in tasks.values()), more])
        data = thinned(data, MOST_TRAINING_RECORDS)
        self._data = Dataset(WithFeatures.whole(data.candidates), data.table)
        groups = groups_of(data, hold_out)
        firsts = [int(np.argmax(data.tasks == task.data.tasks[0])) for task in tasks.values()]
        is_one_group = len(set(groups[firsts])) == 1
        folds = [0] * len(tasks) if is_one_group else assign_folds(data[firsts], hold_out=hold_out)
        self.folds = dict(zip(tasks, map(int, folds), strict=True))
        order = measuring_order(data)
        self._training = {}
        for fold in sorted(set(self.folds.values())):
            held_out = set(groups[firsts][np.equal(folds, fold)])
            self._training[fold] = order[[group not in held_out for group in groups[order]]]
            if not np.isfinite(data.seconds[self._training[fold]]).any():
                raise InputError(
                    f"all the records have one {hold_out}, so holding it out leaves nothing to "
                    "train on; add other data with train, or hold out something else"
                )
        self._digests = {n: records_digest(data[rows]) for n, rows in self._training.items()}
        self._trained: dict[tuple[int, int], Any] = {}

    def digest(self, task: str) -> str:
        """Return a digest of the data that the task's model learns from."""
        return self._digests[self.folds[task]]

    def caveats(self, rows: Sequence[Row]) -> list[str]:
        """Refuse a model that knows the tasks without training, so that no caveat is left."""
        for row in rows:
            tested = [task.data for task in self._tasks.values()]
            some = [data[:: -(-len(data) * len(tested) // RECORDS_FOR_LEAK)] for data in tested]
            refuse_leak(self._with_features(row.model), Dataset.concat(some))
        return []

    def start(self, given: Any, task: str) -> NewModel:
        """Return the maker of this task's models, which are copies of its fold's."""
        fold = self.folds[task]
        if (id(given), fold) not in self._trained:
            self._trained[id(given), fold] = self._train(given, fold)
        return partial(_copied, self._trained[id(given), fold])

    def _with_features(self, given: Any) -> Any:
        features = default_features(self._data.candidates)
        if is_estimator(given):
            return FeatureModel(features, given)
        return get_model(given, features) if isinstance(given, str | Path) else given

    def _train(self, given: Any, fold: int) -> Any:
        model = blank_of(self._with_features(given), seed=0)

        def fit() -> Any:
            self._report(f"training for fold {fold + 1} of {len(self._training)}")
            train(model, self._data[self._training[fold]])
            return model

        recipe = recipe_of(given)
        if not (recipe and isinstance(getattr(model, "estimator", None), XGBoostEstimator)):
            return fit()
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.ubj")

            def saved() -> np.ndarray:
                fit().save(file)
                return np.fromfile(file, np.uint8)

            remembered(key_of(search_code_digest(), recipe, self._digests[fold]), saved).tofile(
                file
            )
            return load_model(file)


def thinned(data: Dataset, most: int) -> Dataset:
    """Return at most this many records of each task: its first few, and others at random.

    A log's first records were drawn at random, and are its only slow ones.
    """
    kept = np.zeros(len(data), bool)
    for rows in rows_by_task(data).values():
        first = min(COLD_RECORDS, most // 2)
        later = np.random.default_rng(0).permutation(rows[first:])
        kept[[*rows[:first], *later[: most - first]]] = True
    return data[kept]


def _copied(model: Any) -> Any:
    try:
        return copy.deepcopy(model)
    except Exception as error:  # It is the user's object.
        raise InputError(
            f"each search needs a copy of the model, and {type(model).__name__} "
            f"cannot be copied: {error}"
        ) from error
