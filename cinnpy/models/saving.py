"""Converts a `FeatureModel` to and from the data in its file. `storage` handles the bytes."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from cinnpy.errors import InputError
from cinnpy.features.sets import KNOBS, SETS, unknown_features
from cinnpy.models import storage
from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.calibration import Calibration
from cinnpy.models.estimates import Estimate
from cinnpy.models.feature_model import FeatureModel
from cinnpy.models.formula import ESTIMATE, GUESS_SECONDS, Formula
from cinnpy.models.histories import TaskHistory
from cinnpy.models.label_model import LabelModel
from cinnpy.models.learner import Learner
from cinnpy.models.perceptrons import Perceptrons, Scaling
from cinnpy.models.priors import KnobTrees, LearnedTable

CALIBRATION_KEYS = {"shift": "shift", "level": "task_std", "own": "candidate_std"}


def save_feature_model(model: FeatureModel, path: str | Path) -> None:
    """Write the model with its tasks' updates, unless `load_model` could not read it."""
    if model.features != KNOBS and (unknown := unknown_features([*model.columns, *model.inputs])):
        raise InputError(
            f"the model cannot be saved, since no feature set computes {', '.join(unknown)}; "
            "make those with register_features"
        )
    used = [each for each in SETS.values() if not set(model.columns).isdisjoint(each.names)]
    about = {
        "features": model.features,
        "feature_versions": {each.name: each.version for each in used},
        "columns": model.inputs,
        "offered_columns": model.columns,
        "fitted": model.fitted,
        "learns_time": not isinstance(model, LabelModel),
        "perceptrons": model.perceptrons,
        "seed": model.seed,
        "card": model.card,
        "trained_tasks": sorted(map(str, model.trained_tasks)),
        **updates_as_data(model),
    }
    if model.learner is not None:
        about["times"] = _learner_as_data(model.learner)
        about["knows_tensor_cores"] = model.learner.knows_tensor_cores
        about["fine_tuned"] = {
            device: _learner_as_data(learner)
            | {
                "trees": storage.trees_as_text(learner.estimator.booster_),
                "knows_tensor_cores": learner.knows_tensor_cores,
            }
            for device, learner in model.fine_tuned.items()
        }
        about["tables"] = [_table_as_data(table) for table in model.tables]
    if isinstance(model, LabelModel):
        about["knows_tensor_cores"] = model.knows_tensor_cores
    if isinstance(model, LabelModel) and model.seconds_trees:
        about["clock"] = storage.trees_as_text(model.seconds_trees.booster_)
    storage.write(path, about, (model.learner or model).estimator)


def feature_model_from(about: dict[str, Any], estimator: Any, path: str | Path) -> FeatureModel:
    """Return the model that a file describes."""
    if about["features"] != KNOBS:
        _check_features(about, path)
    has_labels = not about.get("learns_time") and (about["fitted"] or about["histories"])
    model = (LabelModel if has_labels else FeatureModel)(
        about["features"], estimator, about["columns"], about.get("perceptrons", 4),
        about.get("seed", 0),
    )  # fmt: skip
    model.columns = tuple(about.get("offered_columns", model.columns))
    model.card, model.trained_tasks = about["card"], frozenset(about.get("trained_tasks", ()))
    knows_tensor_cores = about.get("knows_tensor_cores", False)
    if isinstance(model, LabelModel):
        model.knows_tensor_cores = knows_tensor_cores
        _restore_label_model(model, about)
    elif about["fitted"]:
        data = about["times"] | {"knows_tensor_cores": knows_tensor_cores}
        model.learner = _learner_from(data, estimator, model.inputs)
        for device, data in about.get("fine_tuned", {}).items():
            trees = clone(estimator)
            trees.booster_ = storage.trees_from_text(data["trees"])
            model.fine_tuned[device] = _learner_from(data, trees, model.inputs)
        model.tables = [_table_from(data) for data in about.get("tables", ())]
    model.forget()
    restore_updates(model, about, len(model.inputs) + 1)
    return model


def updates_as_data(model: FeatureModel) -> dict[str, Any]:
    """Return the part of a file's description that holds the model's updates."""
    histories = _histories_as_data(model.histories)
    return {"histories": histories, "old_updates": model.correction.is_of_old_file}


def restore_updates(model: FeatureModel, about: dict[str, Any], features: int) -> None:
    """Give a model the updates that its file holds, each with this many features."""
    model.histories.update(_histories_from(about["histories"], features))
    model.correction.is_of_old_file |= bool(about.get("old_updates", model.histories))


def _histories_as_data(histories: dict[str, TaskHistory]) -> dict[str, Any]:
    """Return the histories as JSON data, in which a failure has no seconds."""
    return {
        task: {
            "keys": list(history.rows),
            "rows": history.matrix.tolist(),
            "seconds": [time if time > 0 else None for time in history.times.values()],
        }
        for task, history in histories.items()
    }


def _histories_from(data: dict[str, Any], features: int) -> dict[str, TaskHistory]:
    """Return the histories in this data, for a model whose priors have this many features."""
    histories = {}
    for task, told in data.items():
        keys, times = told["keys"], np.array(told["seconds"], float).tolist()
        rows = np.array(told["rows"], float).reshape(len(keys), features + len(Estimate._fields))
        histories[task] = TaskHistory(
            dict(zip(keys, rows, strict=True)), dict(zip(keys, times, strict=True))
        )
    return histories


def _restore_label_model(model: LabelModel, about: dict[str, Any]) -> None:
    model.was_fitted = about["fitted"]
    if isinstance(model.estimator, XGBoostEstimator) and model.estimator.objective == "ranking":
        model.estimator.objective = "centred"  # Only one that was never fitted trains again.
    if "clock" in about:
        model.seconds_trees = XGBoostEstimator()
        model.seconds_trees.booster_ = storage.trees_from_text(about["clock"])
    # Version 1 stored a history's features alone, so their estimates are made again.
    for told in about["histories"].values() if about["format"] == 1 else ():
        frame = pd.DataFrame(told["rows"], columns=model.inputs, dtype=float)
        seconds = np.full(len(frame), frame.get(ESTIMATE, GUESS_SECONDS)).clip(1e-12)
        unlearned = np.full(len(frame), told.get("left_to_formula", False), bool)
        formula = Formula(seconds, seconds, unlearned, is_missing=ESTIMATE not in frame)
        told["rows"] = model.prior_of(frame.to_numpy(), formula, unlearned).as_rows()


def _check_features(about: dict[str, Any], path: str | Path) -> None:
    if unknown := unknown_features(
        dict.fromkeys([*about["columns"], *about.get("offered_columns", ())])
    ):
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


def _table_as_data(table: LearnedTable) -> dict[str, Any]:
    trees = storage.trees_as_text(table.scores.trees.booster_)
    return {"knobs": table.knobs, "kind": table.kind, "best": table.scores.best, "trees": trees}


def _table_from(data: dict[str, Any]) -> LearnedTable:
    trees, best = XGBoostEstimator(), {name: float(x) for name, x in data["best"].items()}
    trees.booster_ = storage.trees_from_text(data["trees"])
    trees.predict(np.zeros((1, len(best))))  # So that a damaged file fails here.
    return LearnedTable(tuple(map(str, data["knobs"])), str(data["kind"]), KnobTrees(trees, best))


def _learner_as_data(learner: Learner) -> dict[str, Any]:
    sizes = {key: getattr(learner.calibration, name) for key, name in CALIBRATION_KEYS.items()}
    data = {"offset": learner.offset, "calibration": sizes}
    if learner.perceptrons is not None:
        data["scaling"] = storage.arrays_as_text(asdict(learner.perceptrons.scaling).values())
        data["layers"] = storage.arrays_as_text(learner.perceptrons.layers)
    return data


def _learner_from(data: dict[str, Any], estimator: Any, inputs: list[str]) -> Learner:
    perceptrons = None
    if "layers" in data:
        scaling = Scaling(*storage.arrays_from_text(data["scaling"]))
        perceptrons = Perceptrons(scaling, tuple(storage.arrays_from_text(data["layers"])))
        # Parts that do not fit together fail here, and not in the middle of a search.
        perceptrons.predict(np.zeros((1, len(inputs))))
    sizes = {name: float(data["calibration"][key]) for key, name in CALIBRATION_KEYS.items()}
    offset, knows_tensor_cores = float(data["offset"]), bool(data["knows_tensor_cores"])
    return Learner(estimator, perceptrons, offset, Calibration(**sizes), knows_tensor_cores)
