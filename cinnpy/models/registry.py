"""Models by name or by file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from cinnpy.errors import InputError
from cinnpy.features.sets import KNOBS, unknown_features
from cinnpy.models import storage
from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.correction import TaskHistory
from cinnpy.models.feature_model import FeatureModel
from cinnpy.models.protocol import AnalyticalModel, CommonKnobsModel, CostModel, RandomModel
from cinnpy.targets import Target

Factory = TypeVar("Factory", bound=Callable[[], Any])
PRETRAINED = Path(__file__).parent / "pretrained"


class CinnModel(FeatureModel):
    """CINN's own recipe: its 42 features, and 10 rounds of default XGBoost on the raw time."""

    def __init__(self) -> None:
        trees = XGBoostEstimator(
            "regression",
            rounds=10,
            depth=6,
            rate=0.3,
            rows=1,
            columns=1,
            leaf_size=1,
            group_size=None,
        )
        super().__init__("cinn", trees)

    def labels(self, seconds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return -1e6 * np.where(np.isnan(seconds), np.nanmax(seconds), seconds)

    def weights(self, seconds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return np.ones(len(seconds))


def _forest() -> Any:
    from sklearn.ensemble import ExtraTreesRegressor

    return ExtraTreesRegressor(60, min_samples_leaf=3, max_features=0.3, n_jobs=-1, random_state=0)


ESTIMATORS: dict[str, Callable[[], Any]] = {
    "xgboost": XGBoostEstimator,
    "xgboost-regression": lambda: XGBoostEstimator("regression"),
    "xgboost-ranking": lambda: XGBoostEstimator("ranking"),
    "forest": _forest,
}
MODELS: dict[str, Callable[[], Any]] = {
    "random": RandomModel,
    "analytical": AnalyticalModel,
    "common-knobs": CommonKnobsModel,
    "cinn": CinnModel,
}


def register_model(factory: Factory) -> Factory:
    """Make a model's class, or a function that gives a model, available by its name."""
    MODELS[factory.__name__] = factory
    return factory


def register_estimator(factory: Factory) -> Factory:
    """Make a scikit-learn regressor available by its name, and trusted in saved models."""
    ESTIMATORS[factory.__name__] = factory
    storage.trusted_types.add(f"{factory.__module__}.{factory.__name__}")
    return factory


def get_model(model: str | Path | CostModel, features: str = "full") -> Any:
    """A new model of that name, the one in that file, one around that regressor, or itself."""
    if isinstance(model, BaseEstimator) and not hasattr(model, "update"):
        return FeatureModel(features, model)
    if not isinstance(model, str | Path):
        if isinstance(model, type) or not all(
            callable(getattr(model, m, None)) for m in ("update", "predict")
        ):
            raise InputError(
                "a model is an object with update(candidates, seconds) and predict(candidates)"
            )
        return model
    if model in MODELS:
        return get_model(MODELS[str(model)]())
    if model in ESTIMATORS:
        return FeatureModel(features, ESTIMATORS[str(model)]())
    if not Path(model).exists() and not _pretrained_path(model).exists():
        names = ", ".join([*MODELS, *ESTIMATORS, "pretrained-cpu", "pretrained-gpu"])
        raise InputError(f"{model} is neither a model's file nor one of {names}")
    return load_model(model)


def default_model(target: Target) -> FeatureModel:
    return load_model(f"pretrained-{'gpu' if target.is_gpu else 'cpu'}")


def _pretrained_path(name: str | Path) -> Path:
    return PRETRAINED / f"{name}.ubj.xz"


def load_model(path: str | Path) -> FeatureModel:
    """A saved model, or "pretrained-cpu" or "pretrained-gpu". It finds its features by name."""
    shipped = not Path(path).exists() and _pretrained_path(path).exists()
    saved = storage.read(_pretrained_path(path) if shipped else path)
    about = saved.about
    try:
        if about["features"] != KNOBS and (unknown := unknown_features(about["columns"])):
            raise InputError(
                f"{path} needs features that are unknown here: {', '.join(unknown)}. "
                "Load their plugin, or upgrade"
            )
        model = FeatureModel(about["features"], saved.estimator, about["columns"])
        model.fitted, model.card, model.clock = about["fitted"], about["card"], saved.clock
        model.trained_tasks = frozenset(about.get("trained_tasks", ()))
        model.knows_tensor_cores = about.get("knows_tensor_cores", False)
        for task, told in about["histories"].items():
            times = np.array(told["seconds"], float).tolist()
            left_to_formula = told.get("left_to_formula", np.zeros(len(times)))
            rows = np.column_stack([np.array(told["rows"], float), left_to_formula])
            model.histories[task] = TaskHistory(
                dict(zip(told["keys"], rows, strict=True)),
                dict(zip(told["keys"], times, strict=True)),
            )
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a cinnpy model: its description lacks {error}") from None
    return model
