"""What a user says of an input's values, so that kernels are checked on inputs that suit them."""

from __future__ import annotations

import base64
import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.ir.dtypes import is_float, numpy_dtype


@dataclass(frozen=True)
class Range:
    """Any values from `low` to `high` inclusive."""

    low: float
    high: float

    @staticmethod
    def of(ends: Any, dtype: str) -> Range:
        """From the pair that a user gave."""
        match ends:
            case [Real() as low, Real() as high] if -math.inf < low <= high < math.inf:  # type: ignore[operator]
                _exactly([low, high], dtype)
                number: Any = float if is_float(dtype) else int
                return Range(number(low), number(high))
        raise InputError(f"a range is two finite numbers, the lower one first, and not {ends!r}")

    def encoded(self) -> dict[str, Any]:
        """As a stored definition holds it."""
        return {"range": [self.low, self.high]}


@dataclass(frozen=True)
class Example:
    """These very values, repeated or cut to fill the input. As bytes, which cannot change."""

    shape: tuple[int, ...]
    data: bytes

    @staticmethod
    def of(values: Any, dtype: str, dimensions: int) -> Example:
        """From the array that a user gave. As in broadcasting, it may lack the first dimensions."""
        array = _exactly(values, dtype)
        if array.ndim > dimensions or array.size == 0:
            raise InputError(
                f"an example of shape {array.shape} cannot fill {dimensions} dimensions"
            )
        return Example((1,) * (dimensions - array.ndim) + array.shape, array.tobytes())

    def filling(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        """An array of this shape."""
        array = np.frombuffer(self.data, numpy_dtype(dtype)).reshape(self.shape)
        positions = [np.arange(wanted) % own for wanted, own in zip(shape, self.shape, strict=True)]
        return np.array(array[np.ix_(*positions)])

    def encoded(self) -> dict[str, Any]:
        """As a stored definition holds it."""
        return {"example": {"shape": self.shape, "base64": base64.b64encode(self.data).decode()}}


Domain = Range | Example


def decode_domain(stored_input: dict[str, Any]) -> Domain | None:
    """The domain of an input in a stored definition, if it has one."""
    dtype = stored_input["dtype"]
    match stored_input:
        case {"range": ends}:
            return Range.of(ends, dtype)
        case {"example": {"shape": shape, "base64": text}}:
            values = np.frombuffer(base64.b64decode(text), numpy_dtype(dtype)).reshape(shape)
            return Example.of(values, dtype, len(stored_input["shape"]))
    return None


def _exactly(values: Any, dtype: str) -> np.ndarray:
    """The values as an array. A float may be rounded, but nothing else may change."""
    try:
        given = np.asarray(values)
        with np.errstate(all="ignore"):
            array = given.astype(numpy_dtype(dtype))
        kept = np.isfinite(array) == np.isfinite(given) if is_float(dtype) else array == given
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"these are not {dtype} values: {error}") from None
    if not kept.all():
        raise InputError(f"{dtype} cannot hold the value {given[~kept].flat[0]}")
    return array
