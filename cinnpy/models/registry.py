"""Models by name or by file."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from cinnpy.errors import InputError
from cinnpy.files import cause_of
from cinnpy.models import storage
from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.feature_model import FeatureModel
from cinnpy.models.neural import NEURAL_MODELS
from cinnpy.models.protocol import AnalyticalModel, CommonKnobsModel, CostModel, RandomModel
from cinnpy.models.saving import feature_model_from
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
    **NEURAL_MODELS,
}


def register_model(factory: Factory) -> Factory:
    """Make a model's class, or a function that gives a model, available by its name.

    If the class has `save(path)` and `load(path)`, its files serve wherever a model's file does.
    """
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
    names_a_class = str(model).partition(":")[0] in _loaders()
    if not (Path(model).exists() or _pretrained_path(model).exists() or names_a_class):
        names = ", ".join([*MODELS, *ESTIMATORS, "pretrained-cpu", "pretrained-gpu"])
        raise InputError(f"{model} is neither a model's file nor one of {names}")
    return load_model(model)


def default_model(target: Target) -> FeatureModel:
    return load_model(f"pretrained-{'gpu' if target.is_gpu else 'cpu'}")


def _pretrained_path(name: str | Path) -> Path:
    return PRETRAINED / f"{name}.ubj.xz"


def load_model(path: str | Path) -> Any:
    """A saved model, or "pretrained-cpu" or "pretrained-gpu". It finds its features by name.

    A file that is not ours goes to the registered class that has `load(path)`. If several have,
    write NAME:FILE.
    """
    if not Path(path).exists():
        name, _, file = str(path).partition(":")
        if name in _loaders():
            return _load_users(name, file)
        path = _pretrained_path(path) if _pretrained_path(path).exists() else path
    elif _loaders() and not storage.MODEL_FILE.recognises(Path(path)):
        first, *others = _loaders()
        if others:
            raise InputError(f"several models could load {path}; name one, as in {first}:{path}")
        return _load_users(first, path)
    saved = storage.read(path)
    try:
        if "model" in saved.about:
            return NEURAL_MODELS[saved.about["model"]].from_saved(saved.about)
        return feature_model_from(saved, path)
    except InputError:
        raise
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a cinnpy model: its description is damaged: {cause_of(error)}"
        ) from None


def _loaders() -> list[str]:
    """The names of the registered models that can load themselves."""
    return [name for name, kind in MODELS.items() if callable(getattr(kind, "load", None))]


def _load_users(name: str, path: str | Path) -> Any:
    """`load` may be a class method that returns the model, or a method that fills one in."""
    kind: Any = MODELS[name]
    makes_one = isinstance(inspect.getattr_static(kind, "load"), classmethod | staticmethod)
    owner = kind if makes_one else kind()
    try:
        loaded = owner.load(Path(path))
    except Exception as error:  # It is the user's code, on a file that may not be its own.
        raise InputError(f"{name}.load cannot read {path}: {cause_of(error)}") from error
    return get_model(owner if loaded is None else loaded)
