"""Cost models. Start with `cinn_model.py`, the simplest, and then read `feature_model.py`."""

from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.feature_model import FeatureModel
from cinnpy.models.protocol import AnalyticalModel, CostModel, RandomModel
from cinnpy.models.registry import get_model, load_model, register_estimator, register_model

__all__ = [
    "AnalyticalModel",
    "CostModel",
    "FeatureModel",
    "RandomModel",
    "XGBoostEstimator",
    "get_model",
    "load_model",
    "register_estimator",
    "register_model",
]
