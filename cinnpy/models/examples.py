"""What every learner learns from: kernels, and how much faster they were than their baselines.

A kernel whose baseline is 3 ms and that took 2 ms has the target log(3 / 2). Only whole programs
are timed, so each kernel gets its program's speed-up, and its share of the program's weight.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cinnpy.errors import InputError
from cinnpy.models.boosting import sample_groups
from cinnpy.space.kernels import Kernels

# Search logs are short of slow candidates, and some failures are the machine's fault.
SLOW_WEIGHT, FAILURE_WEIGHT = 4.0, 0.3
# A task's level, the error that all of its candidates share, counts this much beside their order.
LEVEL_WEIGHT = 0.3
FAILURE_OVER_SLOWEST = 1.1
# Perceptrons shift their inputs at random for each task of a batch, so that they cannot learn the
# tasks by heart. For a library's calls that would blur the sizes, which are all there is to learn.
TASK_NOISE, TASK_NOISE_OF_CALLS = 0.25, 0.05


def relative_speed(seconds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    """Return each task's best time over each of its times, with NaN for failures."""
    return pd.Series(seconds).groupby(tasks).transform("min").to_numpy() / seconds


@dataclass(frozen=True)
class Examples:
    """Training examples. Each array has one number for each kernel."""

    speedups: np.ndarray  # The target: the logarithm of the baseline over the measured time.
    tasks: np.ndarray  # Numbered from 0.
    weights: np.ndarray
    level_weights: np.ndarray  # Times `weights`. It is 0 for a failure, which has no true time.
    task_noise: float = TASK_NOISE  # In standard deviations of each input.

    @staticmethod
    def of(
        baselines: np.ndarray, kernels: Kernels, seconds: np.ndarray, tasks: np.ndarray
    ) -> Examples:
        """Make the examples from the kernels' baselines, and their programs' times and tasks.

        A failure counts as a little slower than its task's slowest, and no better than the median.
        """
        if not np.isfinite(seconds).any():
            raise InputError("there is no ok record to learn from")
        totals, failed, owners = kernels.total(baselines), np.isnan(seconds), kernels.owners
        speedups = np.log(totals / seconds)
        slowest = pd.Series(seconds).groupby(tasks).transform("max").to_numpy()
        at_best = np.fmin(np.log(totals / slowest / FAILURE_OVER_SLOWEST), np.nanmedian(speedups))
        is_slow = relative_speed(seconds, tasks) < 0.5
        weights = np.where(failed, FAILURE_WEIGHT, np.where(is_slow, SLOW_WEIGHT, 1))
        # The level is that of the records as they are, so their weights are taken out of it.
        level_weights = np.where(failed, 0, LEVEL_WEIGHT / weights)
        return Examples(
            np.where(failed, at_best, speedups)[owners],
            pd.factorize(np.asarray(tasks))[0][owners],
            weights[owners] * baselines / totals[owners],
            level_weights[owners],
        )

    @staticmethod
    def of_calls(formula: np.ndarray, seconds: np.ndarray, tasks: np.ndarray) -> Examples:
        """Make the examples from a library's calls, whose level counts as much as their order."""
        ones, numbers = np.ones(len(seconds)), pd.factorize(np.asarray(tasks))[0]
        return Examples(np.log(formula / seconds), numbers, ones, ones, TASK_NOISE_OF_CALLS)

    @property
    def is_timed(self) -> np.ndarray:
        """A mask of the kernels whose programs did not fail."""
        return self.level_weights > 0

    def thinned(self, size: int, seed: int) -> tuple[np.ndarray, Examples]:
        """Sample about `size` examples of each long task. Returns their positions, and them."""
        kept, weights = sample_groups(self.tasks, self.speedups, self.weights, size, seed)
        return kept, Examples(
            self.speedups[kept], self.tasks[kept], weights, self.level_weights[kept]
        )

    def folds(self, count: int) -> np.ndarray:
        """Return each example's fold. With too few tasks to spare any, all are -1."""
        if count < 2 or len(set(self.tasks[self.is_timed])) < count:
            return np.full(len(self.tasks), -1)
        return np.searchsorted(np.unique(self.tasks[self.is_timed]), self.tasks) % count

    def draw(
        self, allowed: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator
    ) -> np.ndarray:
        """Draw random positions, by weight. Those along the last axis are of one task.

        A task is drawn by the root of its weight, so that long logs do not drown short ones.
        """
        order = np.flatnonzero(allowed)[np.argsort(self.tasks[allowed], kind="stable")]
        totals = np.bincount(self.tasks[order], self.weights[order])
        tasks = rng.choice(len(totals), (*shape[:-1], 1), p=totals**0.5 / np.sum(totals**0.5))
        # Lay all weights end to end, and pick a point in the task's own stretch.
        points = np.cumsum(totals)[tasks] - totals[tasks] * rng.random(shape)
        return order[
            np.searchsorted(np.cumsum(self.weights[order]), points).clip(0, len(order) - 1)
        ]
