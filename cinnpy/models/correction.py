"""A prior belief about candidates, corrected for each task by that task's own measurements.

The correction is a Gaussian process. It starts from what the priors say, learns how far each is to
be trusted, and knows where it is unsure.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.errors import InputError
from cinnpy.models.gaussian_process import GaussianProcess
from cinnpy.space import Candidate, Candidates
from cinnpy.space.template import Subject, task_of

LABEL_POWER = 0.5  # Between speed, which ignores the slow, and its logarithm, which dwells on them.
MOST_REMEMBERED = 400  # A Gaussian process costs the cube of this.

# From a model's rows to the process's inputs, which vary by about 1, and the priors' opinions.
Encoder = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
Scorer = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # Rows to scores and their spread.


def relative_speed(seconds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    """Each task's best time over each of its times; NaN for failures."""
    return pd.Series(seconds).groupby(tasks).transform("min").to_numpy() / seconds


def speed_labels(seconds: np.ndarray) -> np.ndarray:
    """1 for a task's best candidate, less for slower ones, and 0 for failures."""
    return np.nan_to_num((np.fmin.reduce(seconds) / seconds) ** LABEL_POWER)


@dataclass
class TaskHistory:
    """What a model was told of one task. A candidate that is told twice has its later time."""

    rows: dict[int, np.ndarray] = field(default_factory=dict)
    times: dict[int, float] = field(default_factory=dict)

    @property
    def matrix(self) -> np.ndarray:
        return np.array(list(self.rows.values()))

    @property
    def best(self) -> float:
        return min((time for time in self.times.values() if time > 0), default=np.nan)

    @property
    def labels(self) -> np.ndarray:
        return speed_labels(np.array(list(self.times.values())))


class CorrectedModel(ABC):
    """A cost model that describes each candidate by a row of numbers."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Drop every task's updates."""
        self.histories: dict[str, TaskHistory] = {}
        self._scorers: dict[str, Scorer] = {}
        self._last: tuple[Candidates, np.ndarray, np.ndarray] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A scorer is made again when it is needed."""
        return {**vars(self), "_scorers": {}, "_last": None}

    def update(
        self, candidates: Iterable[Candidate], seconds: Sequence[float] | np.ndarray
    ) -> None:
        """Learn from new results, each for its own task. NaN stands for a failure."""
        population, times = Candidates.of(candidates), np.asarray(seconds, float)
        if times.shape != (len(population),) or (times <= 0).any():
            raise InputError(
                "update takes one positive time for each candidate, or NaN for a failure"
            )
        is_own = np.array([t.subject == Subject.CANDIDATE for t in population.templates], bool)
        own = is_own[population.which]
        population, times = population[own], np.where(np.isinf(times), np.nan, times)[own]
        for task, part in by_task(population):
            keys, rows = population.keys[part].tolist(), self._rows(population[part])
            history = self.histories.setdefault(task, TaskHistory())
            history.rows |= zip(keys, rows, strict=True)
            history.times |= zip(keys, times[part].tolist(), strict=True)
            self._scorers.pop(task, None)
        self._last = None

    def predict(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """A score for each; higher is faster. Scores compare within one task only."""
        return self._assess(Candidates.of(candidates))[0]

    def uncertainty(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """Each score's standard deviation, once the task has measurements; 0 before."""
        return self._assess(Candidates.of(candidates))[1]

    @abstractmethod
    def _rows(self, population: Candidates) -> np.ndarray:
        """A row of numbers for each."""

    @abstractmethod
    def _first_scores(self, rows: np.ndarray) -> np.ndarray:
        """What it believes before a task has any result."""

    @abstractmethod
    def _learn(self, history: TaskHistory) -> Scorer:
        """How it scores after these results: `corrected`, with an encoder of its choice."""

    def _assess(self, population: Candidates) -> tuple[np.ndarray, np.ndarray]:
        # A search asks for the scores and then for their spread, which are worked out together.
        if self._last is None or self._last[0] is not population:
            scores, spreads = np.zeros((2, len(population)))
            rows = self._rows(population) if population else np.zeros(0)
            for task, part in by_task(population):
                some = rows if part.all() else rows[part]
                if task not in self.histories:
                    scores[part] = self._first_scores(some)
                    continue
                if task not in self._scorers:
                    self._scorers[task] = self._learn(self.histories[task])
                scores[part], spreads[part] = self._scorers[task](some)
            self._last = population, scores, spreads
        return self._last[1].copy(), self._last[2].copy()


def corrected(history: TaskHistory, encode: Encoder, floor: float = 0) -> Scorer:
    """Fit the process, to labels that are raised to the `floor`.

    Past its limit, half its room goes to the best and the rest is spread.
    """
    labels = np.maximum(history.labels, floor)
    kept = np.argsort(-labels, kind="stable")
    if len(kept) > MOST_REMEMBERED:
        half = MOST_REMEMBERED // 2
        kept = np.append(kept[:half], kept[np.linspace(half, len(kept) - 1, half).astype(int)])
    process = GaussianProcess.fit(*encode(history.matrix[kept]), labels[kept])
    return lambda rows: process.predict(*encode(rows))


def by_task(population: Candidates) -> list[tuple[str, np.ndarray]]:
    """Each task, and a mask of its candidates."""
    tasks = [task_of(template) for template in population.templates]
    names, numbers = np.unique(tasks, return_inverse=True)
    rows = numbers[population.which]
    return [(str(names[number]), rows == number) for number in np.unique(rows)]
