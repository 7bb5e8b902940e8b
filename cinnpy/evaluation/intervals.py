"""Measures the accuracy of a model's seconds and intervals as a task's results arrive."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.data import Dataset, load_dataset
from cinnpy.errors import InputError
from cinnpy.evaluation.metrics import pairwise, seconds_error, top_k
from cinnpy.evaluation.splits import measuring_order, rows_by_task
from cinnpy.features.extraction import WithFeatures
from cinnpy.models import FeatureModel, get_model

FEWEST_SCORED = 8


def after_results(
    model: Any,
    data: Dataset,
    told: Sequence[int],
    coverages: Sequence[float] | np.ndarray = (0.9,),
    in_order: bool = False,
) -> pd.DataFrame:
    """Return a row of metrics for each task and each number of results that the model was told.

    The results are random ones, or `in_order` the first that were measured. All of a task's rows
    are scored on the same ok records, which none was told. Each coverage names a column, with the
    share of those records that its interval holds.
    """
    model, data = copy.deepcopy(get_model(model)), load_dataset(data).own
    if not isinstance(model, FeatureModel):
        raise InputError(f"{type(model).__name__} has no intervals")
    data = data[measuring_order(data)]
    candidates, rng, found = WithFeatures.whole(data.candidates), np.random.default_rng(0), {}
    for task, rows in rows_by_task(data).items():
        order = rows if in_order else rng.permutation(rows)
        rest = order[max(told) :]
        rest = rest[np.isfinite(data.seconds[rest])]
        for count in told if len(rest) >= FEWEST_SCORED else ():
            model.forget()
            model.update(candidates[order[:count]], data.seconds[order[:count]])
            found[task, count] = _metrics(model, candidates[rest], data.seconds[rest], coverages)
    if not found:
        raise InputError(f"no task has {FEWEST_SCORED} ok records beyond the {max(told)} to tell")
    return pd.DataFrame.from_dict(found, "index").rename_axis(["task", "told"])


def _metrics(
    model: FeatureModel, candidates: WithFeatures, seconds: np.ndarray, coverages: Any
) -> dict[Any, float]:
    scores = model.predict(candidates)
    metrics: dict[Any, float] = {
        "top-1": top_k(seconds, scores, 1),
        "pairwise": pairwise(seconds, scores),
        "seconds error": seconds_error(seconds, model.predict_seconds(candidates)),
    }
    for coverage in coverages:
        low, high = model.predict_interval(candidates, coverage)
        metrics[coverage] = float(np.mean((low <= seconds) & (seconds <= high)))
    return metrics
