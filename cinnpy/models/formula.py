"""The roofline formula's time for a kernel, which every learner starts from.

It comes from the candidate and not from a model's features, so feature sets compare on equal terms.

The formula ranks less well than a learner does. So the *baseline* that is learned from takes only
half of the formula's slowdown over the workload's bound, on a log scale. With a bound of 1 ms and
a formula that says 9 ms, the baseline is 3 ms.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cinnpy.features.extraction import extract_columns
from cinnpy.features.library import Calls
from cinnpy.models.estimates import Estimate
from cinnpy.space import Candidates
from cinnpy.space.described import sketch_of
from cinnpy.space.routines import are_calls, routines_of

ESTIMATE, OVER_BOUND, TENSOR_SHARE = "estimated_seconds", "estimate_over_bound", "tensor_share"
CANDIDATE_STD, TASK_STD = 0.5, 0.8  # The formula's errors, in log seconds.
GUESS_SECONDS, GUESS_STD = np.exp(-7), 1.0  # For a table of knobs, which has no program.


@dataclass(frozen=True)
class Formula:
    """Some kernels' roofline times and baselines. Each array has one number for each kernel."""

    seconds: np.ndarray
    baseline: np.ndarray
    on_tensor_cores: np.ndarray
    is_missing: bool = False
    overhead: np.ndarray | None = None  # Of a library's calls: what their clock added to each time.

    UNKNOWN_STD: ClassVar[float] = 10.0  # The error of a task's level if there is no formula.

    @staticmethod
    def of(kernels: Candidates) -> Formula:
        """Work out the formula. For configs that have no description, it is a constant."""
        if are_calls(kernels):
            return Formula._of_calls(kernels)
        if not all(sketch_of(template) for template, _, _ in kernels.groups()):
            guess = np.full(len(kernels), GUESS_SECONDS)
            return Formula(guess, guess, np.zeros(len(kernels), bool), is_missing=True)
        columns = extract_columns(kernels, [ESTIMATE, OVER_BOUND, TENSOR_SHARE])
        seconds, over_bound, tensor_share = columns.to_numpy().T
        seconds = np.maximum(seconds, 1e-12)
        return Formula(seconds, seconds / np.sqrt(np.maximum(over_bound, 1)), tensor_share > 0)

    @staticmethod
    def _of_calls(calls: Candidates) -> Formula:
        seconds, overhead = np.zeros((2, len(calls)))
        for routine, rows, values in routines_of(calls):
            seconds[rows], overhead[rows] = Calls(routine, values).seconds, routine.overhead_seconds
        # A call has no schedule, so the formula's own model of tensor cores never stands in.
        return Formula(seconds, seconds, np.zeros(len(calls), bool), overhead=overhead)

    def outlasts_overhead(self, seconds: np.ndarray) -> np.ndarray:
        """Return a mask of the calls whose measured times say enough of the GPU's own work.

        It goes by the formula. Going by the measured time would keep only the unlucky small calls.
        """
        return (self.seconds > self.overhead) & (seconds > self.overhead)

    def estimate(self) -> Estimate:
        """Return the formula's own times, with their usual errors."""
        own, shared = (
            (GUESS_STD, self.UNKNOWN_STD) if self.is_missing else (CANDIDATE_STD, TASK_STD)
        )
        ones = np.ones(len(self.seconds))
        return Estimate(np.log(self.seconds), own * ones, shared * ones)
