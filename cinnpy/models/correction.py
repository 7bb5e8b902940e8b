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
from cinnpy.models.gaussian_process import GaussianProcess, Points
from cinnpy.space import Candidate, Candidates
from cinnpy.space.template import Subject, task_of

LABEL_POWER = 0.5  # Between speed, which ignores the slow, and its logarithm, which dwells on them.
MOST_REMEMBERED = 400  # A Gaussian process costs the cube of this.
CORRECTED_FEATURES = 32  # A task's few measurements cannot weigh more.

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
    def seconds(self) -> np.ndarray:
        return np.array(list(self.times.values()))

    @property
    def labels(self) -> np.ndarray:
        return speed_labels(self.seconds)


class CorrectedModel(ABC):
    """A cost model that describes each candidate by a row of numbers."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Drop every task's updates."""
        self.histories: dict[str, TaskHistory] = {}
        self._learned: dict[tuple[str, str], Any] = {}  # By task and purpose, until an update.
        # A search asks for a population's scores and then for their spread.
        self._last_rows: tuple[Candidates, np.ndarray] | None = None
        self._last_scores: tuple[Candidates, np.ndarray] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """What was learned from the updates is learned again when it is needed."""
        return {**vars(self), "_learned": {}, "_last_rows": None, "_last_scores": None}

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
        self._learned, self._last_rows, self._last_scores = {}, None, None

    def predict(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """A score for each; higher is faster. Scores compare within one task only."""
        return self._assess(Candidates.of(candidates))[0].copy()

    def uncertainty(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """Each score's standard deviation."""
        return self._assess(Candidates.of(candidates))[1].copy()

    @abstractmethod
    def _rows(self, population: Candidates) -> np.ndarray:
        """A row of numbers for each."""

    @abstractmethod
    def _scorer(self, task: str) -> Scorer:
        """How it scores a task's rows, after the results so far."""

    def _rows_once(self, population: Candidates) -> np.ndarray:
        if self._last_rows is None or self._last_rows[0] is not population:
            self._last_rows = population, self._rows(population) if population else np.zeros(0)
        return self._last_rows[1]

    def _assess(self, population: Candidates) -> np.ndarray:
        """A row of scores, and a row of their spreads."""
        if self._last_scores is None or self._last_scores[0] is not population:
            found, rows = np.zeros((2, len(population))), self._rows_once(population)
            for task, part in by_task(population):
                if (task, "scores") not in self._learned:
                    self._learned[task, "scores"] = self._scorer(task)
                found[:, part] = self._learned[task, "scores"](rows if part.all() else rows[part])
            self._last_scores = population, found
        return self._last_scores[1]


def uncorrected(first_scores: Callable[[np.ndarray], np.ndarray]) -> Scorer:
    """For a task with no result. Scores on no known scale have no known spread, so that is 0."""
    return lambda rows: (first_scores(rows), np.zeros(len(rows)))


def corrected(history: TaskHistory, encode: Encoder, floor: float = 0) -> Scorer:
    """Fit the process to what the priors' mean misses of the labels, raised to the `floor`."""
    labels = np.maximum(history.labels, floor)
    kept = most_telling(labels)
    inputs, opinions = encode(history.matrix[kept])
    missed = labels[kept] - _mean_opinion(opinions)
    offset, scale, centre = missed.mean(), max(missed.std(), 0.05), opinions.mean(axis=0)

    def points(inputs: np.ndarray, opinions: np.ndarray) -> Points:
        return Points(inputs, (opinions - centre) / scale, np.ones(len(inputs)))

    process = GaussianProcess.fit(points(inputs, opinions), (missed - offset) / scale)

    def score(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inputs, opinions = encode(rows)
        mean, deviation = process.predict(points(inputs, opinions))
        return _mean_opinion(opinions) + offset + scale * mean, scale * deviation

    return score


def _mean_opinion(opinions: np.ndarray) -> np.ndarray:
    return opinions.sum(axis=1) / max(opinions.shape[1], 1)


def most_telling(labels: np.ndarray) -> np.ndarray:
    """The results to remember. Past the limit, half are the best, and the rest are spread."""
    kept = np.argsort(-labels, kind="stable")
    if len(kept) <= MOST_REMEMBERED:
        return kept
    half = MOST_REMEMBERED // 2
    return np.append(kept[:half], kept[np.linspace(half, len(kept) - 1, half).astype(int)])


def squashed_columns(
    seen: np.ndarray, weights: np.ndarray | None, missed: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from rows to a process's inputs, which are some of their features.

    Half are those with the most weight in the prior, and half those that follow what it missed.
    """
    varied = np.flatnonzero(np.ptp(seen, axis=0) > 0)
    ranks = pd.DataFrame(seen[:, varied]).rank().to_numpy()
    follows = np.abs((missed - missed.mean()) @ ranks) / ranks.std(axis=0)
    merits = [follows] if weights is None else [weights[varied], follows]
    orders = [np.argsort(-each, kind="stable") for each in merits]
    chosen = varied[pd.unique(np.column_stack(orders).ravel())[:CORRECTED_FEATURES]]
    # Features span orders of magnitude, each around a size of its own.
    sizes = np.abs(seen[:, chosen])
    unit = np.maximum(np.median(sizes, axis=0), 0.1 * sizes.mean(axis=0))
    spread = np.maximum(np.arcsinh(seen[:, chosen] / unit).std(axis=0), 0.2)
    return lambda rows: np.nan_to_num(np.arcsinh(rows[:, chosen] / unit) / spread)


def by_task(population: Candidates) -> list[tuple[str, np.ndarray]]:
    """Each task, and a mask of its candidates."""
    tasks = [task_of(template) for template in population.templates]
    names, numbers = np.unique(tasks, return_inverse=True)
    rows = numbers[population.which]
    return [(str(names[number]), rows == number) for number in np.unique(rows)]
