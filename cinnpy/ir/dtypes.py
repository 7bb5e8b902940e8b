"""Element types. The narrow ones are for storage: arithmetic on 16-bit floats is done in float32,
and on 8-bit integers in int32."""

from functools import cache
from typing import Any

import numpy as np

from cinnpy.errors import InputError

# In promotion order: an operation on two types takes the later one.
BYTES = {
    "bool": 1,
    "int8": 1,
    "uint8": 1,
    "int32": 4,
    "int64": 8,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
}
INDEX = "int64"


def check_dtype(dtype: object) -> str:
    if not isinstance(dtype, str) or dtype not in BYTES:
        raise InputError(f"unknown dtype {dtype!r}; choose from {', '.join(BYTES)}")
    return dtype


def is_float(dtype: str) -> bool:
    return "float" in dtype


def is_half(dtype: str) -> bool:
    return dtype in ("float16", "bfloat16")


@cache
def arithmetic_type(*dtypes: str) -> str:
    widest = max(dtypes, key=list(BYTES).index)
    return "float32" if is_half(widest) else "int32" if widest in ("int8", "uint8") else widest


def numpy_dtype(dtype: str) -> np.dtype:
    return np.dtype(_ml_dtypes().bfloat16 if dtype == "bfloat16" else dtype)


def float_limits(dtype: str) -> Any:
    """NumPy's `finfo`, for bfloat16 too."""
    return (_ml_dtypes() if dtype == "bfloat16" else np).finfo(numpy_dtype(dtype))


def _ml_dtypes() -> Any:
    import ml_dtypes  # It can take seconds, and every worker process would wait for it.

    return ml_dtypes


def integer_range(dtype: str) -> tuple[int, int]:
    """The lowest and the highest value of an integer type, or of bool."""
    if dtype == "bool":
        return 0, 1
    limits = np.iinfo(dtype)
    return limits.min, limits.max


def wrap_around(number: int, dtype: str) -> int:
    """What is left of a number in an integer type: 2**31 is -2**31 in int32."""
    low, high = integer_range(dtype)
    return (number - low) % (high - low + 1) + low


def rounding_error(dtype: str) -> float:
    """The largest relative error of one rounding to this type."""
    return float(float_limits(dtype).eps) / 2 if is_float(dtype) else 0.0
