"""The rows of an evaluation: each model that was asked for, on each set of features."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from cinnpy.data import Dataset
from cinnpy.errors import InputError
from cinnpy.evaluation.untrained import is_model
from cinnpy.features.extraction import extract_columns, kernels_of
from cinnpy.features.sets import KNOBS, unknown_features
from cinnpy.ir.serial import unique_name
from cinnpy.models import FeatureModel, get_model
from cinnpy.models.registry import ESTIMATORS, MODELS, is_estimator

Source: TypeAlias = str | pd.DataFrame  # A feature set's name, or a row for each record.
Features: TypeAlias = Source | Sequence[str] | Mapping[str, Source]


class FrameModel(FeatureModel):
    """A model whose features are a user's frame, which has a row for each kernel of the data."""

    def __init__(self, given: pd.DataFrame, estimator: Any, seed: int = 0) -> None:
        super().__init__(KNOBS, estimator, list(given), seed=seed)  # No set has these columns.
        self.given = given

    def frame(self, candidates: Any) -> pd.DataFrame:
        """Return the rows of these kernels, which are a part of the data's."""
        return self.given.iloc[candidates.rows].reset_index(drop=True)


def _by_kernel(frame: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    """Turn a frame with a row for each record into one with a row for each kernel.

    A column that holds one of our features becomes that feature of each kernel, so that a copy of
    a set scores as the set does. Any other column has the record's value for all of its kernels.
    """
    kernels = kernels_of(data)
    rows = frame.iloc[kernels.owners].reset_index(drop=True)
    if kernels.numbers.any():
        known = [name for name in frame if not unknown_features([name])]
        is_own, whole = data.column("subject") != "vendor", extract_columns(data, known)
        copies = [n for n in known if np.allclose(frame[n][is_own], whole[n][is_own], atol=0)]
        rows[copies] = extract_columns(kernels.each, copies)
    return rows


def entrants(models: Any, features: Features, data: Dataset) -> dict[str, Any]:
    """Return a model, or a function that makes one, for each row's name.

    An estimator, or an estimator's name, gets a row for each source of features. Any other model
    brings its own features.
    """
    named, sources = named_models(models), _named_sources(features, data)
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


def has_own_estimator(models: Any) -> bool:
    """Return whether one of the models is an estimator other than the default one."""
    return any(_is_estimator(each) and each != "xgboost" for each in named_models(models).values())


def named_models(models: Any) -> dict[str, Any]:
    """Return one model, a list or a dict of them, by the names of their rows."""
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


def _named_sources(features: Features, data: Dataset) -> dict[str, Source]:
    if isinstance(features, str | pd.DataFrame):
        features = {"": features}
    elif not isinstance(features, Mapping):
        if not all(isinstance(each, str) for each in features):
            raise InputError('frames need names, as in features={"mine": frame}')
        features = {name: name for name in features}
    if not features:
        raise InputError("there is no feature set to evaluate")
    return {
        name: source
        if isinstance(source, str)
        else _by_kernel(_checked_frame(source, len(data)), data)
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
    return is_estimator(model)


def _joined(estimator: Any, source: Source) -> Any:
    if isinstance(source, str):
        return get_model(estimator, source)
    regressor = ESTIMATORS[estimator]() if isinstance(estimator, str) else estimator
    return lambda seed=0: FrameModel(source, regressor, seed)


def _whole_model(name: str, model: Any) -> Any:
    if isinstance(model, str | Path):
        return MODELS[str(model)] if model in MODELS else get_model(model)
    if not is_model(model) and not callable(model):
        raise InputError(f"{name} is not a model: it has no predict(candidates)")
    return model
