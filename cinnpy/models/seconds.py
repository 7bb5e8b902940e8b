"""A cost model in seconds, with intervals. `beliefs` has how results change its estimates."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.models.beliefs import (
    FIRST,
    LEVEL,
    OWN,
    Belief,
    Believer,
    corrected_belief,
    first_belief,
    shared_prior,
)
from cinnpy.models.calibration import half_width
from cinnpy.models.correction import (
    CorrectedModel,
    Scorer,
    TaskHistory,
    by_task,
)
from cinnpy.models.novelty import UNKNOWN_TO_THE_MODEL, WIDENING, new_traits
from cinnpy.space import Candidate, Candidates, Sketch
from cinnpy.space.kernels import Kernels

NO_IDEA = (-7.0, 1.0, 10.0)  # How a row ends if there is no first estimate.


class SecondsModel(CorrectedModel):
    """A cost model whose score is minus the logarithm of its estimate in seconds."""

    card: dict[str, Any]  # What it was trained on.

    def predict_seconds(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """An estimate, never a measurement. It is far better once the task has some updates."""
        return np.exp(self._believe(Candidates.of(candidates)).mean)

    def predict_interval(
        self, candidates: Iterable[Candidate] | Any, coverage: float = 0.9
    ) -> tuple[np.ndarray, np.ndarray]:
        """The low and the high seconds between which this share of measurements should lie."""
        belief = self._believe(Candidates.of(candidates))
        reach = half_width(coverage) * belief.whole
        return np.exp(belief.mean - reach), np.exp(belief.mean + reach)

    def unfamiliar(self, candidates: Iterable[Candidate] | Any) -> list[str]:
        """Their devices, types and kinds of operator that it was not trained on, in words."""
        population = Candidates.of(candidates)
        found = [
            UNKNOWN_TO_THE_MODEL[kind].format(name)
            for template, _, _ in population.groups()
            if isinstance(template, Sketch)
            for kind, names in new_traits(template, self.card).items()
            for name in names
        ]
        return list(dict.fromkeys(found))

    @abstractmethod
    def _first_rows(self, population: Candidates) -> np.ndarray:
        """Rows as FIRST, OWN and LEVEL lay them out, with the spreads of a familiar task."""

    @abstractmethod
    def _feature_weights(self) -> np.ndarray | None:
        """How much it leans on each of a row's features, if it knows."""

    def _rows(self, population: Candidates) -> np.ndarray:
        rows = self._first_rows(population)
        for template, places, _ in population.groups():
            for kind in new_traits(template, self.card) if isinstance(template, Sketch) else ():
                level, own = WIDENING[kind]
                rows[places, LEVEL] = np.hypot(rows[places, LEVEL], level)
                rows[places, OWN] *= own
        return rows

    def _scorer(self, task: str) -> Scorer:
        believe = self._believer(task)

        def score(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            belief = believe(rows)
            return -belief.mean, belief.own

        return score

    def _believe(self, population: Candidates) -> Belief:
        found, rows = np.zeros((3, len(population))), self._rows_once(population)
        for task, part in by_task(population):
            times = self.histories[task].seconds if task in self.histories else np.nan
            if rows[part, LEVEL].max() >= NO_IDEA[LEVEL] and np.isnan(times).all():
                raise InputError(
                    "to estimate seconds, the model needs fit() on programs, or this task's updates"
                )
            found[:, part] = self._believer(task)(rows[part])
        return Belief(*found)

    def _believer(self, task: str) -> Believer:
        if (task, "seconds") not in self._learned:
            self._learned[task, "seconds"] = self._learn_seconds(task)
        return self._learned[task, "seconds"]

    def _others(self, task: str) -> list[TaskHistory]:
        """The updates of the other tasks on its device."""
        return [
            history
            for other, history in self.histories.items()
            if other != task and _device_of(other) == _device_of(task)
        ]

    def _learn_seconds(self, task: str) -> Believer:
        prior = shared_prior(self._others(task))
        if task in self.histories:
            return corrected_belief(self.histories[task], prior, self._feature_weights())
        return lambda rows: first_belief(rows, prior)


def program_rows(rows: np.ndarray, kernels: Kernels) -> np.ndarray:
    """From those of their kernels. Seconds add up, and the rest is a mean, weighted by seconds."""
    if not kernels.numbers.any():
        return rows
    seconds = np.exp(rows[:, FIRST])
    totals = kernels.total(seconds)
    means = kernels.total(rows * seconds[:, None]) / totals[:, None]
    means[:, FIRST] = np.log(totals)
    return means


def _device_of(task: str) -> str:
    return task.partition("@")[2]
