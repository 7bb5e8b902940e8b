"""How many times a kernel is run, and which number stands for its samples."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cinnpy.errors import InputError

SAMPLE_SECONDS = 5e-4  # Short kernels are repeated until one sample is this long.
MOST_REPEATS = 200
FEWEST_SAMPLES, MOST_SAMPLES = 5, 200
SETTLED = 1.02  # Sampling stops once the fastest half of the samples are this close.
HOPELESS = 3.0  # A candidate this many times slower than the best gets two samples.


@dataclass(frozen=True)
class Timing:
    """How a kernel is timed.

    cache: "warm", or "cold" to flush the caches before each single call.
    budget: wall-clock seconds of sampling for one candidate, flushing included.
    timeout: seconds for its check and timing together; by default 10 and up.
    """

    cache: str = "warm"
    budget: float = 0.04
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.cache not in ("warm", "cold"):
            raise InputError(f"cache must be warm or cold, not {self.cache!r}")
        if not (self.budget > 0 and (self.timeout is None or self.timeout > 0)):
            raise InputError("the budget and the timeout must be positive")

    def describe(self, clock: str) -> str:
        """In words, for a record."""
        return f"{clock}, lower quartile, {self.cache} cache"


def typical(samples: Sequence[float]) -> float:
    """The lower quartile: other work on the machine only ever adds time."""
    return float(np.quantile(samples, 0.25, method="lower"))


def repeats_for(seconds: float) -> int:
    return min(math.ceil(SAMPLE_SECONDS / max(seconds, 1e-9)), MOST_REPEATS)


def take_samples(
    samplers: Sequence[Callable[[], float]], budget: float, best: float
) -> list[list[float]]:
    """Samples of each kernel, for about `budget` seconds each.

    A shared machine stays fast or slow for a second at a time, so the kernels take turns.
    """
    samples: list[list[float]] = [[] for _ in samplers]
    spent, running = [0.0] * len(samplers), list(range(len(samplers)))
    for count in range(1, MOST_SAMPLES + 1):
        for n in running:
            start = time.perf_counter()
            samples[n].append(samplers[n]())
            spent[n] += time.perf_counter() - start
        limit = HOPELESS * min(best, *(min(samples[n]) for n in running))
        running = [
            n for n in running if min(samples[n]) <= limit or (count < 2 and spent[n] <= budget)
        ]
        used = np.mean([spent[n] for n in running]) / budget if running else math.inf
        if used > (1 if count >= FEWEST_SAMPLES else 4):
            break
        if used > 1 / 3 and count >= FEWEST_SAMPLES and all(_settled(samples[n]) for n in running):
            break
    return samples


def _settled(samples: Sequence[float]) -> bool:
    return statistics.median(samples) < SETTLED * min(samples)
