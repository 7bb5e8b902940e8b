"""The right outputs for one pattern of inputs, and the check of what a kernel returned."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cinnpy.ir.dtypes import BYTES, arithmetic_type, is_float, numpy_dtype
from cinnpy.ir.nodes import Buffer
from cinnpy.measure.inputs import FOR_TIMING, make_inputs
from cinnpy.workloads import Workload, static_shape
from cinnpy.workloads.reference import Reference, all_terms, cost_of_whole

SAFETY = 4  # Times the reference's error estimate.
# Budgets, in terms for the reference to evaluate. Beyond one, a sample of the cells is checked.
SMALL_BUDGET, USUAL_BUDGET, FINAL_BUDGET = 1 << 17, 1 << 22, 1 << 24
FEWEST_CELLS, MOST_CELLS = 16, 1 << 15
FEWEST_ROWS = 64
ENOUGH_DECIDED = 0.9  # The share of cells that a pattern must decide, to be timed on.


def bits_of(dtype: str) -> np.dtype:
    """Arrays travel as unsigned integers of their width, which every array library has."""
    return np.dtype(f"uint{8 * BYTES[dtype]}")


def poison(dtype: str) -> int:
    """The bits that fill an output before a run. For floats, a NaN that arithmetic never makes."""
    return int.from_bytes((b"\xff" if is_float(dtype) else b"\xa5") * (BYTES[dtype] - 1) + b"\xa5")


def on_host(array: Any) -> np.ndarray:
    """A NumPy array as it is, or a copy of a CuPy one."""
    return array if type(array) is np.ndarray else array.get()


def count_equal(bits: Any, other: Any) -> int:
    """Count the equal cells. The host adds up, as CuPy's sums are slow to compile."""
    return int(np.count_nonzero(on_host(bits == other)))


@dataclass(frozen=True)
class Answer:
    """The right values of one output. Where they are undecided, the tolerance is infinite."""

    buffer: Buffer
    cells: np.ndarray | slice  # The row-major positions that are checked.
    values: np.ndarray
    tolerances: np.ndarray

    @staticmethod
    def of(buffer: Buffer, cells: np.ndarray | slice, values: np.ndarray, errors: Any) -> Answer:
        """In the type that the kernel computes in, which is quicker to send and to compare."""
        with np.errstate(all="ignore"):
            short = values.astype(arithmetic_type(buffer.dtype)).ravel()
            rounded_by = np.where(short == values.ravel(), 0, np.abs(short * 1.0 - values.ravel()))
            tolerances = np.nan_to_num(
                SAFETY * errors.ravel() + rounded_by, nan=np.inf, posinf=np.inf
            )
            kind = np.float64 if buffer.dtype == "float64" else np.float32
            return Answer(buffer, cells, short, tolerances.astype(kind))

    def fault(self, bits: Any) -> str | None:
        """What is wrong with this output, given as a flat array of bits; None if nothing."""
        buffer, marker = self.buffer, bits_of(self.buffer.dtype).type(poison(self.buffer.dtype))
        unwritten = count_equal(bits, marker)
        if unwritten and not is_float(buffer.dtype):  # An integer may be the poison by right.
            unwritten -= int((self.values.view(marker.dtype) == marker).sum())
        if unwritten > 0:
            return f"{unwritten} cells of {buffer.name} were never written"
        got = on_host(bits[self.cells]).view(numpy_dtype(buffer.dtype))
        wrong = self._wrong(got.astype(self.values.dtype, copy=False))
        if not len(wrong):
            return None
        cell = wrong[0] if isinstance(self.cells, slice) else self.cells[wrong[0]]
        place = np.unravel_index(cell, static_shape(buffer))
        return (
            f"{buffer.name}{list(map(int, place))} is {got[wrong[0]]!s}, "
            f"not {self.values[wrong[0]]!s}; {len(wrong)} of {len(got)} checked cells are wrong"
        )

    def _wrong(self, got: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            if is_float(self.buffer.dtype):
                close = np.abs(got - self.values) <= self.tolerances
            else:  # As floats, two large integers could pass for equal.
                close = np.abs(got * 1.0 - self.values) < self.tolerances
        return np.flatnonzero(~close & (got != self.values) & (self.tolerances < np.inf))


@dataclass(frozen=True)
class Expected:
    """The right outputs for `make_inputs(workload, pattern)`."""

    pattern: str
    answers: tuple[Answer, ...]

    @staticmethod
    def of(workload: Workload, pattern: str = "", budget: int = USUAL_BUDGET) -> Expected:
        """For a static workload. With no pattern, for the one that it is timed on."""
        if not pattern:
            return _for_timing(workload, budget)
        reference = Reference(workload, make_inputs(workload, pattern))
        is_affordable, answers = cost_of_whole(workload) <= budget, []
        for buffer in workload.outputs:
            if is_affordable:
                answers.append(Answer.of(buffer, slice(None), *reference.whole(buffer.name)))
                continue
            share = min(budget, USUAL_BUDGET) / all_terms(workload)
            cells = _sample_cells(static_shape(buffer), share)
            answers.append(Answer.of(buffer, cells, *reference.at(buffer.name, cells)))
        return Expected(pattern, tuple(answers))

    @property
    def decided(self) -> float:
        """The share of checked cells that have a right value, in the output with the fewest."""
        return min(float(np.isfinite(answer.tolerances).mean()) for answer in self.answers)

    @property
    def is_sampled(self) -> bool:
        """Whether it leaves out cells."""
        return any(len(a.values) < math.prod(static_shape(a.buffer)) for a in self.answers)

    def fault(self, outputs: Sequence[Any]) -> str | None:
        """What is wrong with flat arrays of bits, on the host or on a device; None if nothing."""
        for answer, bits in zip(self.answers, outputs, strict=True):
            if fault := answer.fault(bits):
                return fault
        return None


def _for_timing(workload: Workload, budget: int) -> Expected:
    """The first pattern that decides nearly every cell, or else the one that decides the most."""
    tried = []
    for pattern in FOR_TIMING:
        tried.append(Expected.of(workload, pattern, budget))
        if tried[-1].decided >= ENOUGH_DECIDED:
            break
    return max(tried, key=lambda expected: expected.decided)


def _sample_cells(shape: tuple[int, ...], share: float) -> np.ndarray:
    """Random cells, cells on each face, and the corners: guards go wrong at the edges.

    They lie in about that share of the rows, since one cell of a softmax costs its whole row.
    """
    count = min(max(int(share * math.prod(shape)), FEWEST_CELLS), MOST_CELLS)
    if count >= math.prod(shape):
        return np.arange(math.prod(shape))
    rng = np.random.default_rng(0)
    points = rng.integers(shape, size=(count, len(shape)))
    on_face = rng.random(points.shape) < 0.5 / len(shape)
    points = np.where(on_face, rng.integers(2, size=points.shape) * (np.array(shape) - 1), points)
    rows = max(int(share * math.prod(shape[:-1])), FEWEST_ROWS)
    points[:, :-1] = points[np.arange(count) % rows, :-1]
    corners = list(itertools.islice(itertools.product(*({0, n - 1} for n in shape)), 64))
    return np.unique(np.ravel_multi_index(tuple(np.concatenate([points, corners]).T), shape))
