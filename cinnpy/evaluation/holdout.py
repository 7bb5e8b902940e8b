"""Models against workloads that they have not seen, always beside the random baseline."""

from __future__ import annotations

import copy
import html
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.data import Dataset, load_dataset
from cinnpy.data.loading import Data
from cinnpy.errors import InputError
from cinnpy.evaluation.metrics import METRICS, bootstrap, task_metrics
from cinnpy.evaluation.splits import TRAINING_ONLY, assign_folds
from cinnpy.models import FeatureModel, get_model
from cinnpy.models.feature_model import default_features
from cinnpy.models.protocol import checked_scores

RANDOM_DRAWS = 10


@dataclass(frozen=True, repr=False)
class Evaluation:
    data: Dataset  # The ok records that were held out.
    scores: Mapping[str, np.ndarray]  # Each model's scores for them, from its first seed.
    by_task: pd.DataFrame  # The metrics for each model and task, as means over the seeds.

    @staticmethod
    def of(data: Dataset, runs: Mapping[str, list[np.ndarray]]) -> Evaluation:
        """From each model's scores for each seed. NaN marks the records that were not held out."""
        first = next(iter(runs.values()))[0]
        tested = np.isfinite(data.seconds) & np.isfinite(first)
        if not tested.any():
            raise InputError("no ok record was held out")
        held, rng = data[tested], np.random.default_rng(0)
        scores = {name: [each[tested] for each in seeds] for name, seeds in runs.items()}
        scores["random"] = list(rng.random((RANDOM_DRAWS, len(held))))
        tasks = pd.Series(held.tasks).groupby(held.tasks, sort=False).indices
        rows = [
            {"model": name, "task": task, "workload": held.candidates[rows[0]].template.name}
            | task_metrics(held.seconds[rows], each[rows], rng)
            for name, seeds in scores.items()
            for each in seeds
            for task, rows in tasks.items()
        ]
        by_task = pd.DataFrame(rows).groupby(["model", "task", "workload"], sort=False).mean()
        return Evaluation(held, {name: seeds[0] for name, seeds in scores.items()}, by_task)

    @property
    def means(self) -> pd.DataFrame:
        return self.by_task.groupby("model", sort=False).mean()

    @property
    def errors(self) -> pd.DataFrame:
        """The standard errors of the means, over workloads."""
        return self.by_task.groupby("model", sort=False).sem()

    @property
    def table(self) -> pd.DataFrame:
        return self.means.map("{:.3f}".format) + " ± " + self.errors.fillna(0).map("{:.3f}".format)

    def difference(self, model: str, baseline: str) -> pd.DataFrame:
        """The model's lead in each metric, with a 95% paired bootstrap interval over workloads."""
        lead = self.by_task.xs(model) - self.by_task.xs(baseline)
        rows = {m: (lead[m].mean(), *bootstrap(np.asarray(lead[m]))) for m in METRICS}
        return pd.DataFrame(rows, index=["lead", "low", "high"]).T

    def summary(self) -> dict[str, Any]:
        def plain(frame: pd.DataFrame) -> Any:
            named = frame.rename(columns=lambda name: name.replace("-", "").replace(" ", "_"))
            return named.astype(object).where(named.notna(), None).to_dict("index")

        sizes = {"records": len(self.data), "workloads": len(set(self.data.tasks))}
        return sizes | {"models": plain(self.means), "standard_errors": plain(self.errors)}

    @property
    def caption(self) -> str:
        return (
            f"{len(set(self.data.tasks))} held-out workloads, {len(self.data)} "
            "ok records; mean ± standard error"
        )

    def __repr__(self) -> str:
        return f"{self.caption}\n{self.table.rename_axis(None).to_string()}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self.caption)}</p>{self.table.rename_axis(None).to_html()}"


def evaluate(
    data: Data | Iterable[Data],
    models: Mapping[str, Any] | Iterable[str] = ("xgboost",),
    *,
    features: str | None = None,
    folds: int | str | Path | np.ndarray = 5,
    seeds: int = 1,
) -> Evaluation:
    """Train a copy of each model without one fold, score that fold, and so on for all folds.

    A model that has no `fit` gets each training task through `update`. One that is fitted
    already is trained afresh, since it may have seen these workloads. `folds` may also give
    each record's fold, with -1 for training only.
    """
    dataset = load_dataset(data)
    own = dataset.column("origin") != "vendor"
    dataset = dataset[own]
    if seeds < 1:
        raise InputError("seeds must be at least 1")
    fold = folds[own] if isinstance(folds, np.ndarray) else assign_folds(dataset, folds)
    if pd.Series(fold).groupby(dataset.tasks).nunique().max() > 1 or len(set(fold)) < 2:
        raise InputError(
            "folds must keep each task's records together, and leave something to train on"
        )
    named = (
        models
        if isinstance(models, Mapping)
        else {name: name for name in ([models] if isinstance(models, str) else models)}
    )
    runs, frames = {}, dict[tuple, pd.DataFrame]()
    for name, given in named.items():
        model = get_model(given, features or default_features(dataset.candidates))
        frame = None
        if isinstance(model, FeatureModel):
            if (key := (model.features, *model.columns)) not in frames:
                frames[key] = model.frame(dataset)
            frame = frames[key]
        runs[name] = [held_out_scores(model, dataset, fold, seed, frame) for seed in range(seeds)]
    if not runs:
        raise InputError("there is no model to evaluate")
    return Evaluation.of(dataset, runs)


def held_out_scores(
    model: Any, data: Dataset, fold: np.ndarray, seed: int = 0, frame: pd.DataFrame | None = None
) -> np.ndarray:
    """`frame` holds a FeatureModel's features for the data."""
    scores = np.full(len(data), np.nan)
    for number in sorted(set(fold) - {TRAINING_ONLY}):
        test, fresh = fold == number, copy.deepcopy(model)
        if frame is not None:
            parameters = fresh.estimator.get_params()
            seeded = [
                name for name in parameters if name.rpartition("__")[2] in ("seed", "random_state")
            ]
            fresh.estimator.set_params(**{name: (parameters[name] or 0) + seed for name in seeded})
            fresh.fit_frame(frame[~test], data.seconds[~test], data.tasks[~test], clock=False)
            scores[test] = fresh.predict_frame(frame[test])
            continue
        if hasattr(fresh, "fit"):
            fresh.fit(data[~test])
        else:
            for task in dict.fromkeys(data.tasks[~test]):
                fresh.update(data.candidates[data.tasks == task], data.seconds[data.tasks == task])
        for task in dict.fromkeys(data.tasks[test]):
            scores[data.tasks == task] = checked_scores(fresh, data.candidates[data.tasks == task])
    return scores
