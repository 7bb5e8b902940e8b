"""Arithmetic on columns, which hold one number for each candidate."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from cinnpy.features.walk import Column

UNIT: Column = 1.0


def product(columns: Iterable[Column]) -> Column:
    """1 if there are none."""
    return reduce(np.multiply, columns, 1.0)


def largest(columns: Iterable[Column], default: float = 0.0) -> Column:
    """Never less than `default`."""
    return reduce(np.maximum, columns, default)


def smallest(columns: Iterable[Column], default: float = 0.0) -> Column:
    """`default` if there are none."""
    items = list(columns)
    return reduce(np.minimum, items) if items else default


def share(part: Column, whole: Column) -> Column:
    """The quotient, which is 0 where both are."""
    return part / np.maximum(whole, 1e-30)


def alignment(*columns: Column, most: int) -> Column:
    """The largest power of two, up to `most`, that divides them all."""
    bits: Column = most
    for column in columns:
        bits = bits | np.asarray(column).astype(np.int64)
    return (bits & -bits) * 1.0  # The lowest bit that is set.
