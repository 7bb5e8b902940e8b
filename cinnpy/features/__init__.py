"""Named, versioned feature sets, computed from one walk of each sketch."""

from cinnpy.features.extraction import extract_features
from cinnpy.features.loops import LOOP_COLUMNS, loop_records, loop_tensors
from cinnpy.features.sets import describe_features, register_features
from cinnpy.features.tensors import extract_tensors

__all__ = [
    "LOOP_COLUMNS",
    "describe_features",
    "extract_features",
    "extract_tensors",
    "loop_records",
    "loop_tensors",
    "register_features",
]
