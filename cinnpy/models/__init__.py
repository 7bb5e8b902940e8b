"""Cost models: the protocol, and what stands behind it."""

from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.feature_model import FeatureModel
from cinnpy.models.neural import NetworkModel
from cinnpy.models.protocol import AnalyticalModel, CostModel, RandomModel
from cinnpy.models.registry import get_model, load_model, register_estimator, register_model

__all__ = [
    "AnalyticalModel",
    "CostModel",
    "FeatureModel",
    "NetworkModel",
    "RandomModel",
    "XGBoostEstimator",
    "get_model",
    "load_model",
    "register_estimator",
    "register_model",
]
