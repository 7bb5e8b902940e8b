"""The rows of an evaluation: each model that was asked for, on each set of features."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator

from cinnpy.errors import InputError
from cinnpy.evaluation.untrained import is_model
from cinnpy.features.sets import KNOBS
from cinnpy.ir.serial import unique_name
from cinnpy.models import FeatureModel, get_model
from cinnpy.models.registry import ESTIMATORS, MODELS

Source: TypeAlias = str | pd.DataFrame  # A feature set's name, or a row for each record.
Features: TypeAlias = Source | Sequence[str] | Mapping[str, Source]


class FrameModel(FeatureModel):
    """Its features are the rows of a user's frame, one for each record of the evaluation."""

    def __init__(self, given: pd.DataFrame, estimator: Any) -> None:
        super().__init__(KNOBS, estimator, list(given))  # No set computes these columns.
        self.given = given

    def frame(self, candidates: Any) -> pd.DataFrame:
        described = getattr(candidates, "candidates", candidates)
        return self.given.iloc[described.rows].reset_index(drop=True)


def entrants(models: Any, features: Features, records: int) -> dict[str, Any]:
    """For each row's name, a model or a function that makes one.

    An estimator, or an estimator's name, gets a row for each source of features. Any other model
    brings its own features.
    """
    named, sources = _named_models(models), _named_sources(features, records)
    estimators = [name for name, model in named.items() if _is_estimator(model)]
    if not estimators and (len(sources) > 1 or not isinstance(next(iter(sources.values())), str)):
        raise InputError("features go with an estimator, such as xgboost, and there is none")
    rows = {}
    for name, model in named.items():
        if name not in estimators:
            rows[name] = _whole_model(name, model)
            continue
        for label, source in sources.items():
            if len(sources) == 1:
                row = name
            else:
                row = label if len(estimators) == 1 else f"{name} on {label}"
            rows[unique_name(row, [*rows, *(named.keys() - estimators)])] = _joined(model, source)
    if not rows:
        raise InputError("there is no model to evaluate")
    return rows


def _named_models(models: Any) -> dict[str, Any]:
    if isinstance(models, Mapping):
        return dict(models)
    several = isinstance(models, Iterable) and not isinstance(models, str) and not is_model(models)
    named: dict[str, Any] = {}
    for model in models if several else [models]:
        if isinstance(model, str | Path):
            named[str(model)] = model
        else:
            named[unique_name(getattr(model, "__name__", type(model).__name__), named)] = model
    return named


def _named_sources(features: Features, records: int) -> dict[str, Source]:
    if isinstance(features, str | pd.DataFrame):
        features = {"": features}
    elif not isinstance(features, Mapping):
        if not all(isinstance(each, str) for each in features):
            raise InputError('frames need names, as in features={"mine": frame}')
        features = {name: name for name in features}
    if not features:
        raise InputError("there is no feature set to evaluate")
    return {
        name: source if isinstance(source, str) else _checked_frame(source, records)
        for name, source in features.items()
    }


def _checked_frame(frame: Any, records: int) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"features are a set's name or a data frame, not a {type(frame).__name__}")
    if len(frame) != records:
        raise InputError(f"the frame has {len(frame)} rows, and the data has {records} records")
    frame = frame.rename(columns=str)
    if frame.columns.has_duplicates:
        raise InputError(
            f"the frame has two columns {frame.columns[frame.columns.duplicated()][0]}"
        )
    for name, column in frame.items():
        if not is_numeric_dtype(column) or (column.astype(float).abs() > 3e38).any():
            raise InputError(f"the frame's column {name} must hold finite numbers, or NaN")
    return frame.astype(float)


def _is_estimator(model: Any) -> bool:
    if isinstance(model, str):
        return model in ESTIMATORS and model not in MODELS
    return isinstance(model, BaseEstimator) and not hasattr(model, "update")


def _joined(estimator: Any, source: Source) -> Any:
    if isinstance(source, str):
        return get_model(estimator, source)
    regressor = ESTIMATORS[estimator]() if isinstance(estimator, str) else estimator
    return lambda: FrameModel(source, regressor)


def _whole_model(name: str, model: Any) -> Any:
    if isinstance(model, str | Path):
        return MODELS[str(model)] if model in MODELS else get_model(model)
    if not is_model(model) and not callable(model):
        raise InputError(f"{name} is not a model: it has no predict(candidates)")
    return model
