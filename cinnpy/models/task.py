"""One task's own measurements, and the correction that they make to a prior belief."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cinnpy.models.gaussian_process import GaussianProcess
from cinnpy.space import Candidates

LABEL_POWER = 0.5  # Between speed, which ignores the slow, and its logarithm, which dwells on them.
MOST_REMEMBERED = 400  # A Gaussian process costs the cube of this.


def relative_speed(seconds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    """Each task's best time over each of its times; NaN for failures."""
    return pd.Series(seconds).groupby(tasks).transform("min").to_numpy() / seconds


def speed_labels(seconds: np.ndarray, best: np.ndarray | float) -> np.ndarray:
    """1 for a task's best candidate, less for slower ones, and 0 for failures."""
    return np.nan_to_num((best / seconds) ** LABEL_POWER)


@dataclass
class TaskHistory:
    """A candidate that is told twice counts once, with its later time."""

    rows: dict[int, np.ndarray] = field(default_factory=dict)
    times: dict[int, float] = field(default_factory=dict)

    def add(self, candidates: Candidates, rows: np.ndarray, seconds: np.ndarray) -> None:
        keys = candidates.keys.tolist()
        self.rows |= zip(keys, rows, strict=True)
        self.times |= zip(keys, seconds.tolist(), strict=True)

    @property
    def matrix(self) -> np.ndarray:
        return np.array(list(self.rows.values()))

    @property
    def best(self) -> float:
        return min((time for time in self.times.values() if time > 0), default=np.nan)

    @property
    def labels(self) -> np.ndarray:
        return speed_labels(np.array(list(self.times.values())), self.best)


def fit_correction(inputs: np.ndarray, hints: np.ndarray, labels: np.ndarray) -> GaussianProcess:
    """Past the limit, it keeps the best half of its room and spreads the rest evenly."""
    order = np.argsort(-labels, kind="stable")
    if len(order) > MOST_REMEMBERED:
        half = MOST_REMEMBERED // 2
        order = np.append(order[:half], order[np.linspace(half, len(order) - 1, half).astype(int)])
    return GaussianProcess.fit(inputs[order], hints[order], labels[order])
