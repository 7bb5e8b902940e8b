"""The inputs that kernels are checked on. No one pattern of values shows every fault.

| Pattern  | Floats                       | What it is for                                      |
|----------|------------------------------|-----------------------------------------------------|
| signed   | ±0.5 to 1                    | None is near zero, so a dropped term shows          |
| positive | 0.5 to 1                     | Logarithms and roots                                |
| gentle   | Within 2% of 1               | Long products; its integers are 0 and 1, as masks   |
| ones     | ±1                           | Sums and products are exact, so tolerances are zero |
| wide     | 0, and ±1/16 to 32           | Thresholds; its integers use all their bits         |
| rising   | Largest at each axis's end   | A max or a min that misses the first or last terms  |
| falling  | The same, negated            | The other ends, and a max that starts from zero     |
"""

import math
from typing import Any

import numpy as np

from cinnpy.ir.dtypes import BYTES, is_float, numpy_dtype
from cinnpy.workloads import Workload, static_shape
from cinnpy.workloads.domains import Example, Range

FOR_TIMING = ("signed", "positive", "gentle", "ones")  # The first that suits the workload is used.
FOR_PROBING = ("ones", "wide", "rising", "falling")
END_FACTOR = 3  # More than the noise spans, so that the last cell of a row is surely its largest.
# A larger input repeats itself after this many cells, since copying is ten times as quick as
# drawing. It is a prime, so that no stride of a tile or a row leads to the same values.
PERIOD = 1_234_547


def make_inputs(workload: Workload, pattern: str = "signed") -> list[np.ndarray]:
    """A static workload's inputs, the same at every call. A range or an example is kept to."""
    rng, arrays, domains = np.random.default_rng(0), [], dict(workload.domains)
    for buffer in workload.inputs:
        shape, dtype, domain = static_shape(buffer), buffer.dtype, domains.get(buffer.name)
        needs_shape = isinstance(domain, Example) or pattern in ("rising", "falling")
        drawn = shape if needs_shape or math.prod(shape) <= PERIOD else (PERIOD,)
        match domain:
            case Example() as example:
                values = example.filling(drawn, dtype)
            case Range() as allowed:
                values = _within(allowed, pattern, _noise(rng, drawn, "float64"), dtype)
            case _ if is_float(dtype):
                values = _floats(pattern, _noise(rng, drawn, dtype))
            case _ if dtype == "bool":
                values = _bools(pattern, _noise(rng, drawn, dtype))
            case _:
                values = _integers(pattern, _noise(rng, drawn, "float64"), dtype)
        array = np.asarray(values).astype(numpy_dtype(dtype), copy=False)
        arrays.append(array if drawn == shape else np.resize(array, shape))
    return arrays


def _noise(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Uniform from -1 to 1."""
    return np.asarray(2 * rng.random(shape, np.float64 if dtype == "float64" else np.float32) - 1)


def _ends(shape: tuple[int, ...]) -> np.ndarray:
    """For each cell, the axes along which it is last, less those along which it is first."""
    level = np.zeros(shape, np.int8)
    for axis in range(len(shape)):
        np.moveaxis(level, axis, 0)[-1:] += 1
        np.moveaxis(level, axis, 0)[:1] -= 1
    return level


def _floats(pattern: str, noise: np.ndarray) -> Any:
    sign, size = np.copysign(noise.dtype.type(1), noise), np.abs(noise)
    match pattern:
        case "signed":
            return sign * (1 + size) / 2
        case "positive":
            return (1 + size) / 2
        case "gentle":
            return np.exp(sign * (1 + size) / 100)
        case "ones":
            return sign
        case "wide":
            return np.where(size < 0.1, 0, sign * np.exp2(10 * size - 5))
        case "rising":
            return (1 + size) / 2 * noise.dtype.type(END_FACTOR) ** _ends(noise.shape)
        case "falling":
            return -_floats("rising", noise)
    raise ValueError(f"unknown pattern {pattern!r}")


def _integers(pattern: str, noise: np.ndarray, dtype: str) -> Any:
    match pattern:
        case "signed" | "positive":
            return 10 * _floats(pattern, noise)
        case "gentle":
            return noise > -0.5
        case "wide":
            # Every number of digits is as likely. The last ones come from the noise's own last.
            digits = np.abs(noise) * (8 * BYTES[dtype] - 1)
            rough = (np.sign(noise) * (np.exp2(digits) - 1)).astype(np.int64)
            return rough ^ np.where(digits > 50, noise.view(np.int64) >> 2 & 0xFFF, 0)
        case "rising" | "falling":
            return 10 * END_FACTOR**noise.ndim * _floats(pattern, noise)
    return _floats(pattern, noise)


def _bools(pattern: str, noise: np.ndarray) -> Any:
    """A long row of random bools always has both values, which hides what `any` and `all` skip."""
    match pattern:
        case "rising":
            return _ends(noise.shape) > 0
        case "falling":
            return _ends(noise.shape) <= 0
        case "wide":
            return noise > 0.99
    return noise > 0


def _within(allowed: Range, pattern: str, noise: np.ndarray, dtype: str) -> Any:
    """The pattern's idea, from the lowest value allowed to the highest."""
    share = (noise + 1) / 2
    if pattern == "ones":
        share = np.rint(share)
    if pattern in ("rising", "falling"):
        share = (_ends(noise.shape) + noise.ndim + share) / (2 * noise.ndim + 1)
        share = share if pattern == "rising" else 1 - share
    values = allowed.low * (1 - share) + allowed.high * share
    if is_float(dtype):
        return values
    top = min(float(allowed.high), np.nextafter(2.0**63, 0))  # As a float, 2**63 - 1 rounds up.
    return np.clip(np.minimum(np.rint(values), top).astype(np.int64), allowed.low, allowed.high)
