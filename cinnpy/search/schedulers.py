"""Schedulers choose which task gets the next batch: the one with the highest priority."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

LOOK_BACK = 16  # Trials over which a task's recent progress is taken.


@dataclass(frozen=True)
class Standing:
    """What a scheduler knows of a task."""

    weight: float
    curve: np.ndarray  # The best time after each trial; NaN until something works.
    bound: float  # The time at the device's peak, which no schedule beats.


Scheduler = Callable[[Standing], float]


def round_robin(standing: Standing) -> float:
    """Prefer the task with the fewest trials."""
    return -len(standing.curve)


def expected_gain(standing: Standing) -> float:
    """Return the weighted seconds that one more trial should save, by progress and headroom."""
    if not len(standing.curve):
        return math.inf
    trials, best = len(standing.curve), standing.curve[-1]
    if math.isnan(best):
        return math.inf if trials < 2 * LOOK_BACK else 0.0
    recent = standing.curve[max(trials - LOOK_BACK, trials // 2) :]
    progress = (np.nanmax(recent) - best) / len(recent)
    headroom = max(best - standing.bound, 0.1 * best) / trials
    return standing.weight * (0.5 * progress + 0.5 * headroom)


SCHEDULERS = {"gain": expected_gain, "round_robin": round_robin}
