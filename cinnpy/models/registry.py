"""Models by name or by file."""

import inspect
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

import numpy as np
import xgboost
from sklearn.base import BaseEstimator

from cinnpy.cache import key_of
from cinnpy.errors import InputError
from cinnpy.files import cause_of
from cinnpy.models import storage
from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.cinn_model import CinnModel
from cinnpy.models.feature_model import FeatureModel
from cinnpy.models.protocol import AnalyticalModel, CommonKnobsModel, CostModel, RandomModel
from cinnpy.models.saving import feature_model_from
from cinnpy.targets import Target

Factory = TypeVar("Factory", bound=Callable[[], Any])
PRETRAINED = Path(__file__).parent / "pretrained"
PRETRAINED_KINDS = ("cpu", "gpu", "library")
# The classes that have a `from_saved`. They are imported only on demand: two of them need PyTorch.
SAVED_CLASSES = {
    "cinn": "cinnpy.models.cinn_model:CinnModel",
    "network": "cinnpy.neural.models:NetworkModel",
    "tenset-mlp": "cinnpy.neural.models:TensetModel",
}


def _forest() -> Any:
    from sklearn.ensemble import ExtraTreesRegressor

    return ExtraTreesRegressor(60, min_samples_leaf=3, max_features=0.3, n_jobs=-1, random_state=0)


ESTIMATORS: dict[str, Callable[[], Any]] = {
    "xgboost": XGBoostEstimator,
    "xgboost-regression": lambda: XGBoostEstimator("regression"),
    "xgboost-ranking": lambda: xgboost.XGBRanker(
        objective="rank:pairwise", lambdarank_pair_method="mean", max_bin=64
    ),
    "forest": _forest,
}
MODELS: dict[str, Callable[..., Any]] = {
    "random": RandomModel,
    "analytical": AnalyticalModel,
    "common-knobs": CommonKnobsModel,
    "cinn": CinnModel,
    "network": lambda seed=0: resolve_name(SAVED_CLASSES["network"])(seed),
    "tenset-mlp": lambda seed=0: resolve_name(SAVED_CLASSES["tenset-mlp"])(seed),
}


def register_model(factory: Factory) -> Factory:
    """Make a model's class, or a function that gives a model, available by its name.

    If the class has `save(path)` and `load(path)`, its files serve wherever a model's file does.
    """
    MODELS[factory.__name__] = factory
    return factory


def register_estimator(factory: Factory) -> Factory:
    """Make a scikit-learn estimator available by its name, and trusted in saved models."""
    ESTIMATORS[factory.__name__] = factory
    storage.trusted_types.add(f"{factory.__module__}.{factory.__name__}")
    return factory


def is_built_in(name: str) -> bool:
    """Return whether a name stands for one of our own models, and not for a user's or a file."""
    if maker := MODELS.get(name) or ESTIMATORS.get(name):
        return maker.__module__.startswith("cinnpy.") and name not in ("network", "tenset-mlp")
    return _pretrained_path(name).exists() and not Path(name).exists()


def is_estimator(value: object) -> bool:
    """Return whether it is a scikit-learn estimator, which needs a `FeatureModel` around it."""
    return isinstance(value, BaseEstimator) and not hasattr(value, "update")


def get_model(model: str | Path | CostModel, features: str = "full") -> Any:
    """Return the model that a name, a file or an estimator stands for, or the given model."""
    if is_estimator(model):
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
        names = ", ".join(
            [*MODELS, *ESTIMATORS, *(f"pretrained-{kind}" for kind in PRETRAINED_KINDS)]
        )
        raise InputError(f"{model} is neither a model's file nor one of {names}")
    return load_model(model)


def default_model(target: Target) -> FeatureModel:
    """Return the pretrained model for this kind of target."""
    return load_model(f"pretrained-{'gpu' if target.is_gpu else 'cpu'}")


def pretrained_digest() -> str:
    """Return a digest of the pretrained models' files."""
    return key_of(*(np.fromfile(file, np.uint8) for file in sorted(PRETRAINED.glob("*.xz"))))


def _pretrained_path(name: str | Path) -> Path:
    return PRETRAINED / f"{name}.ubj.xz"


def load_model(path: str | Path) -> Any:
    """Open a saved model, or "pretrained-cpu", "pretrained-gpu" or "pretrained-library".

    It finds its features by name. A file that is not ours goes to the registered class that has
    `load(path)`. If several have, write NAME:FILE.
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
    about, estimator = storage.read(path)
    try:
        if "model" in about:
            return resolve_name(SAVED_CLASSES[about["model"]]).from_saved(about)
        return feature_model_from(about, estimator, path)
    except InputError:
        raise
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a cinnpy model: its description is damaged: {cause_of(error)}"
        ) from None


def _loaders() -> list[str]:
    """Return the names of the registered models that can load themselves."""
    return [name for name, kind in MODELS.items() if callable(getattr(kind, "load", None))]


def _load_users(name: str, path: str | Path) -> Any:
    """Call a user's `load`: a class method that returns the model, or one that fills it in."""
    kind: Any = MODELS[name]
    makes_one = isinstance(inspect.getattr_static(kind, "load"), classmethod | staticmethod)
    owner = kind if makes_one else kind()
    try:
        loaded = owner.load(Path(path))
    except Exception as error:  # It is the user's code, on a file that may not be its own.
        raise InputError(f"{name}.load cannot read {path}: {cause_of(error)}") from error
    return get_model(owner if loaded is None else loaded)
