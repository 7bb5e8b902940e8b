"""Estimates of time, with their errors. All are logarithms of seconds, so errors are ratios."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cinnpy.space.kernels import Kernels


class Estimate(NamedTuple):
    """Some candidates' estimated times. Each array has one number for each candidate."""

    log_seconds: np.ndarray
    candidate_std: np.ndarray  # The error that can reorder a task's candidates.
    task_std: np.ndarray  # The error that cannot: what they share, and the noise of timing.


@dataclass(frozen=True)
class Prior:
    """An estimate before any correction, with the features that a correction learns from."""

    features: np.ndarray  # A row for each candidate.
    log_seconds: np.ndarray
    candidate_std: np.ndarray
    task_std: np.ndarray
    names: Sequence[str] = ()  # The names of the first features.

    def __getitem__(self, rows: np.ndarray) -> Prior:
        arrays = (self.features, self.log_seconds, self.candidate_std, self.task_std)
        features, log_seconds, candidate_std, task_std = (array[rows] for array in arrays)
        return Prior(features, log_seconds, candidate_std, task_std, self.names)

    def plus(self, error: np.ndarray | float = 0.0) -> Estimate:
        """Return the estimate, with this much added to its log seconds."""
        return Estimate(self.log_seconds + error, self.candidate_std, self.task_std)

    def as_rows(self) -> np.ndarray:
        """Return one row of numbers for each candidate, as histories and model files hold it."""
        return np.column_stack([self.features, self.log_seconds, self.candidate_std, self.task_std])

    @staticmethod
    def from_rows(rows: np.ndarray, names: Sequence[str] = ()) -> Prior:
        """Return the prior that `as_rows` gave these rows for."""
        features, estimate = np.hsplit(rows, [-len(Estimate._fields)])
        log_seconds, candidate_std, task_std = estimate.T
        return Prior(features, log_seconds, candidate_std, task_std, names)

    def summed(self, kernels: Kernels) -> Prior:
        """Turn kernels' priors into their programs'.

        The seconds add up. Features and errors are averaged, weighted by each kernel's seconds.
        """
        if not kernels.numbers.any():
            return self
        seconds = np.exp(self.log_seconds)
        totals = kernels.total(seconds)
        means = Prior.from_rows(kernels.total(self.as_rows() * seconds[:, None]) / totals[:, None])
        return Prior(
            means.features, np.log(totals), means.candidate_std, means.task_std, self.names
        )
