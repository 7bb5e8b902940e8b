"""What a model of time learns from: kernels, and how much faster they were than a first guess.

The first guess is the *anchor*. The formula ranks less well than the trees that correct it, so the
anchor takes only half of its slowdown over the workload's bound, on a log scale. With a bound of
1 ms and a formula that says 9 ms, it is 3 ms. If the kernel took 2 ms, its label is log(3 / 2).

Only whole programs are timed. So each kernel gets its program's label, and its share of the weight.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cinnpy.models.boosting import sample_groups
from cinnpy.models.correction import relative_speed
from cinnpy.space.kernels import Kernels

ESTIMATE, OVER_BOUND = "estimated_seconds", "estimate_over_bound"
# A task's level, the error that all of its candidates share, counts this much beside their order.
LEVEL_WEIGHT = 0.3
FAILURE_OVER_SLOWEST = 1.1


def anchor_seconds(frame: pd.DataFrame) -> np.ndarray:
    """Of each row of features."""
    return frame[ESTIMATE].to_numpy() / np.sqrt(np.maximum(frame[OVER_BOUND].to_numpy(), 1))


def record_weights(seconds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    """Search logs are short of slow candidates, and some failures are the machine's fault."""
    speed = relative_speed(seconds, tasks)
    return np.where(np.isnan(speed), 0.3, np.where(speed < 0.5, 4.0, 1.0))


@dataclass(frozen=True)
class Examples:
    """One number in each array for each kernel."""

    labels: np.ndarray
    tasks: np.ndarray  # Numbered from 0.
    weights: np.ndarray
    level_weights: np.ndarray  # Times `weights`. It is 0 for a failure, which has no true time.

    @staticmethod
    def of(
        anchors: np.ndarray,
        kernels: Kernels,
        seconds: np.ndarray,
        tasks: np.ndarray,
        weights: np.ndarray,
    ) -> Examples:
        """From the kernels' anchors, and their programs' times, tasks and weights.

        A failure counts as a little slower than its task's slowest, and no better than is usual.
        """
        totals, failed, owners = kernels.total(anchors), np.isnan(seconds), kernels.owners
        labels = np.log(totals / seconds)
        slowest = pd.Series(seconds).groupby(tasks).transform("max").to_numpy()
        at_best = np.fmin(np.log(totals / slowest / FAILURE_OVER_SLOWEST), np.nanmedian(labels))
        # The level is that of the records as they are, so their weights are taken out of it.
        level_weights = np.where(failed, 0, LEVEL_WEIGHT / np.maximum(weights, 1))
        return Examples(
            np.where(failed, at_best, labels)[owners],
            pd.factorize(np.asarray(tasks))[0][owners],
            weights[owners] * anchors / totals[owners],
            level_weights[owners],
        )

    @property
    def is_timed(self) -> np.ndarray:
        """Which are of programs that did not fail."""
        return self.level_weights > 0

    def thinned(self, size: int, seed: int) -> tuple[np.ndarray, Examples]:
        """The positions of about `size` of each task, if there are many, and those examples."""
        kept, weights = sample_groups(self.tasks, self.labels, self.weights, size, seed)
        return kept, Examples(
            self.labels[kept], self.tasks[kept], weights, self.level_weights[kept]
        )

    def folds(self, count: int) -> np.ndarray:
        """Each one's fold. With too few tasks to spare any, all are -1."""
        if count < 2 or len(set(self.tasks[self.is_timed])) < count:
            return np.full(len(self.tasks), -1)
        return np.searchsorted(np.unique(self.tasks[self.is_timed]), self.tasks) % count

    def draw(
        self, allowed: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator
    ) -> np.ndarray:
        """Random positions, by weight. Those along the last axis are of one task.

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
