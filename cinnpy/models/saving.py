"""What a built-in model's file says of it. `storage` turns that into bytes."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.errors import InputError
from cinnpy.features.sets import KNOBS, SETS, unknown_features
from cinnpy.models import storage
from cinnpy.models.beliefs import FIRST
from cinnpy.models.calibration import Calibration
from cinnpy.models.correction import TaskHistory
from cinnpy.models.feature_model import FeatureModel
from cinnpy.models.kernel_times import KernelTimes
from cinnpy.models.perceptrons import Committee, Scaling


def save_feature_model(model: FeatureModel, path: str | Path) -> None:
    """With its tasks' updates."""
    used = [each for each in SETS.values() if not set(model.columns).isdisjoint(each.names)]
    about = {
        "features": model.features,
        "feature_versions": {each.name: each.version for each in used},
        "columns": model.columns,
        "fitted": model.fitted,
        "learns_time": model.learns_time,
        "perceptrons": model.perceptrons,
        "card": model.card,
        "trained_tasks": sorted(map(str, model.trained_tasks)),
        "knows_tensor_cores": model.knows_tensor_cores,
        "histories": histories_as_data(model.histories),
    }
    if model.times is not None:
        about["times"] = _times_as_data(model.times)
    storage.write(path, storage.Saved(about, model.estimator, model.clock))


def feature_model_from(saved: storage.Saved, path: str | Path) -> FeatureModel:
    """Format 1 has models that learned labels, and no others."""
    about = saved.about
    if about["features"] != KNOBS:
        _check_features(about, path)
    model = FeatureModel(
        about["features"], saved.estimator, about["columns"], about.get("perceptrons", 4)
    )
    model.fitted, model.card, model.clock = about["fitted"], about["card"], saved.clock
    model.learns_time = about.get("learns_time", False)
    model.trained_tasks = frozenset(about.get("trained_tasks", ()))
    model.knows_tensor_cores = about.get("knows_tensor_cores", False)
    if model.fitted and model.learns_time:
        model.times = _times_from(about["times"], saved.estimator, len(model.columns))
    if about["format"] == 1:
        for told in about["histories"].values():
            told["rows"] = _rows_from_format_1(model, told)
    model.histories = histories_from(about["histories"], len(model.columns) + 1 - FIRST)
    return model


def histories_as_data(histories: dict[str, TaskHistory]) -> dict[str, Any]:
    """As JSON data, in which a failure has no seconds."""
    return {
        task: {
            "keys": list(history.rows),
            "rows": history.matrix.tolist(),
            "seconds": [time if time > 0 else None for time in history.times.values()],
        }
        for task, history in histories.items()
    }


def histories_from(data: dict[str, Any], width: int) -> dict[str, TaskHistory]:
    """The reverse, for a model whose rows are this wide."""
    histories = {}
    for task, told in data.items():
        rows = np.array(told["rows"], float).reshape(len(told["keys"]), width)
        times = np.array(told["seconds"], float).tolist()
        histories[task] = TaskHistory(
            dict(zip(told["keys"], rows, strict=True)), dict(zip(told["keys"], times, strict=True))
        )
    return histories


def _rows_from_format_1(model: FeatureModel, told: dict[str, Any]) -> np.ndarray:
    """It stored the features alone, so the first estimates are made again."""
    rows = model._rows_of(pd.DataFrame(told["rows"], columns=model.columns, dtype=float))
    rows[:, len(model.columns)] = told.get("left_to_formula", 0)
    return rows


def _check_features(about: dict[str, Any], path: str | Path) -> None:
    if unknown := unknown_features(about["columns"]):
        raise InputError(
            f"{path} needs features that are unknown here: {', '.join(unknown)}. "
            "Load their plugin, or upgrade"
        )
    for name, version in about.get("feature_versions", {}).items():
        if name in SETS and SETS[name].version < version:
            raise InputError(
                f"{path} was trained on version {version} of the feature set {name}, "
                f"and this is version {SETS[name].version}"
            )


def _times_as_data(times: KernelTimes) -> dict[str, Any]:
    data = {"offset": times.offset, "calibration": asdict(times.calibration)}
    if times.committee is not None:
        data["scaling"] = storage.arrays_as_text(asdict(times.committee.scaling).values())
        data["layers"] = storage.arrays_as_text(times.committee.layers)
    return data


def _times_from(data: dict[str, Any], trees: Any, columns: int) -> KernelTimes:
    committee = None
    if "layers" in data:
        scaling = Scaling(*storage.arrays_from_text(data["scaling"]))
        committee = Committee(scaling, tuple(storage.arrays_from_text(data["layers"])))
    calibration = Calibration(**{name: float(x) for name, x in data["calibration"].items()})
    times = KernelTimes(trees, committee, float(data["offset"]), calibration)
    times.predict(
        np.zeros((1, columns))
    )  # Parts that do not fit together fail here, and not later.
    return times
