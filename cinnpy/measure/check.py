"""The inputs that candidates are run on, and the check of what they return."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cinnpy.ir.dtypes import BYTES, is_float, numpy_dtype
from cinnpy.ir.nodes import Buffer
from cinnpy.workloads import Workload, static_shape
from cinnpy.workloads.reference import Reference, terms_per_cell

SAFETY = 4  # Times the reference's error estimate.
TERM_BUDGET = 1 << 22  # Beyond this much work, outputs are checked at a sample of their cells.
FEWEST_CELLS, MOST_CELLS = 64, 1 << 15


def make_inputs(workload: Workload, signed: bool = True) -> list[np.ndarray]:
    """No value is near zero, so that a term that is dropped or doubled always shows."""
    rng, arrays = np.random.default_rng(0), []
    for buffer in workload.inputs:
        values: Any = rng.random(
            static_shape(buffer), np.float64 if buffer.dtype == "float64" else np.float32
        )
        values = np.asarray(values - 0.5 + np.copysign(values.dtype.type(0.5), values - 0.5))
        values = values if signed else np.abs(values)
        if not is_float(buffer.dtype):
            values = values > 0 if buffer.dtype == "bool" else values * 10
        arrays.append(np.asarray(values).astype(numpy_dtype(buffer.dtype), copy=False))
    return arrays


def bits_of(dtype: str) -> np.dtype:
    """Arrays travel as unsigned integers of their width, which every array library has."""
    return np.dtype(f"uint{8 * BYTES[dtype]}")


def poison(dtype: str) -> int:
    """The bits that fill an output before a run. For floats, a NaN that arithmetic never makes."""
    return int.from_bytes((b"\xff" if is_float(dtype) else b"\xa5") * BYTES[dtype])


@dataclass(frozen=True)
class Answer:
    """The right values of one output, at the cells that are checked."""

    buffer: Buffer
    cells: np.ndarray
    values: np.ndarray
    tolerances: np.ndarray

    def fault(self, bits: Any) -> str | None:
        """What is wrong with this output, given as a flat array of bits; None if nothing."""
        buffer = self.buffer
        if unwritten := int((bits == bits.dtype.type(poison(buffer.dtype))).sum()):
            return f"{unwritten} cells of {buffer.name} were never written"
        picked = bits[self.cells]
        on_host = picked.get() if hasattr(picked, "get") else picked
        got = on_host.view(numpy_dtype(buffer.dtype))
        with np.errstate(all="ignore"):
            wanted = self.values.astype(got.dtype)
            same = (got == wanted) | ((got != got) & (wanted != wanted))
            off = np.abs(got.astype(float) - self.values)
            wrong = np.flatnonzero(~same & ~(off < self.tolerances))
        if not len(wrong):
            return None
        place = np.unravel_index(self.cells[wrong[0]], static_shape(buffer))
        return (
            f"{buffer.name}{list(map(int, place))} is {got[wrong[0]]}, "
            f"not {self.values[wrong[0]]}; "
            f"{len(wrong)} of {len(got)} checked cells are wrong"
        )


@dataclass(frozen=True)
class Expected:
    """The right outputs for `make_inputs(workload, signed)`."""

    signed: bool
    answers: tuple[Answer, ...]

    @staticmethod
    def of(workload: Workload) -> Expected:
        expected = _expect(workload, signed=True)
        # Logarithms and roots of negative inputs would leave nothing to compare.
        defined = all(np.isfinite(answer.values).all() for answer in expected.answers)
        return expected if defined else _expect(workload, signed=False)

    def fault(self, outputs: Sequence[Any]) -> str | None:
        """What is wrong with flat arrays of bits, on the host or on a device; None if nothing."""
        for answer, bits in zip(self.answers, outputs, strict=True):
            if fault := answer.fault(bits):
                return fault
        return None


def _expect(workload: Workload, signed: bool) -> Expected:
    reference, answers = Reference(workload, make_inputs(workload, signed)), []
    work = sum(math.prod(static_shape(s.buffer)) * terms_per_cell(s) for s in workload.stages)
    for buffer in workload.outputs:
        shape = static_shape(buffer)
        size = math.prod(shape)
        count = min(max(size * TERM_BUDGET // work, FEWEST_CELLS), MOST_CELLS)
        cells = np.arange(size) if count >= size else _sample_cells(shape, count)
        values, errors = reference.at(buffer.name, cells)
        answers.append(Answer(buffer, cells, values, SAFETY * errors))
    return Expected(signed, tuple(answers))


def _sample_cells(shape: tuple[int, ...], count: int) -> np.ndarray:
    """Random cells, cells on each face, and the corners: guards go wrong at the edges."""
    rng = np.random.default_rng(0)
    points = rng.integers(shape, size=(count, len(shape)))
    on_face = rng.random(points.shape) < 0.5 / len(shape)
    points = np.where(on_face, rng.integers(2, size=points.shape) * (np.array(shape) - 1), points)
    corners = list(itertools.islice(itertools.product(*({0, n - 1} for n in shape)), 64))
    return np.unique(np.ravel_multi_index(tuple(np.concatenate([points, corners]).T), shape))
