"""What a search asks of a cost model, and the baselines that need no training."""

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

import numpy as np

from cinnpy.data import Dataset
from cinnpy.errors import InputError
from cinnpy.features.extraction import extract_columns
from cinnpy.models.formula import Formula
from cinnpy.space import Candidate, Candidates
from cinnpy.space.routines import are_calls


class CostModel(Protocol):
    """A cost model: any class with these two methods. `uncertainty(candidates)` is a third."""

    def update(self, candidates: Candidates, seconds: np.ndarray) -> object:
        """Learn from one task's new results. The seconds are NaN where a candidate failed."""

    def predict(self, candidates: Candidates) -> Any:
        """Return one finite score for each candidate; higher is faster."""


@runtime_checkable
class Trainable(Protocol):
    """A model that learns from many tasks at once."""

    def fit(self, dataset: Dataset) -> object:
        """Learn from all of a dataset's records, the failed ones included."""


@runtime_checkable
class HasUncertainty(Protocol):
    """A model that says how sure it is. A search then also tries what it is unsure of."""

    def uncertainty(self, candidates: Candidates) -> Any:
        """Return the standard deviation of each candidate's score."""


@runtime_checkable
class EstimatesSeconds(Protocol):
    """A model that also says how long a candidate takes."""

    def predict_seconds(self, candidates: Candidates) -> Any:
        """Return each candidate's estimated seconds."""


def checked_scores(model: CostModel, candidates: Candidates) -> np.ndarray:
    """Return the model's scores, or raise an error that says how they break the protocol."""
    return checked_numbers(
        model.predict(candidates), len(candidates), f"{type(model).__name__}.predict"
    )


def checked_numbers(given: Any, count: int, method: str) -> np.ndarray:
    """Check that a model's method returned one finite number for each of `count` candidates."""
    try:
        numbers = np.asarray(given, float)
    except (TypeError, ValueError):
        raise InputError(f"{method} must return numbers, not a {type(given).__name__}") from None
    if numbers.shape not in ((count,), (count, 1)):
        raise InputError(f"{method} gave shape {numbers.shape} for {count} candidates")
    if not np.isfinite(numbers).all():
        raise InputError(f"{method} gave a number that is not finite")
    return numbers.ravel()


class RandomModel:
    """The baseline among cost models. A search with it measures random samples."""

    def __init__(self, seed: int | None = 0) -> None:
        self.seed = seed
        self._rng = np.random.default_rng(seed)

    def update(self, candidates: Candidates, seconds: np.ndarray) -> None:
        """Ignore the results."""

    def predict(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """Return a random score for each candidate."""
        return self._rng.random(len(Candidates.of(candidates)))


class CommonKnobsModel:
    """A baseline that prefers the knob values which are most common among the candidates.

    It sees no time and no program. Yet it does well on a search's log, since the search spent its
    later trials near its best candidate. A model that cannot beat it has shown little.
    """

    def update(self, candidates: Candidates, seconds: np.ndarray) -> None:
        """Ignore the results."""

    def predict(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """Return the mean, over a candidate's knobs, of the share that has the same value."""
        population = Candidates.of(candidates).configs
        scores = np.zeros(len(population))
        for _, rows, values in population.groups():
            shares = []
            for column in values.T:
                _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
                shares.append(counts[which] / len(population))
            scores[rows] = np.mean(shares, axis=0) if shares else len(rows) / len(population)
        return scores


class AnalyticalModel:
    """A cost model that is the roofline formula of the feature `estimated_seconds`."""

    def update(self, candidates: Candidates, seconds: np.ndarray) -> None:
        """Ignore the results."""

    def predict(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """Return minus the logarithm of each candidate's seconds."""
        return -np.log(self.predict_seconds(candidates))

    def predict_seconds(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """Return the formula's estimate for each candidate."""
        population = Candidates.of(candidates)
        if are_calls(population):
            formula = Formula.of(population)
            return formula.seconds + formula.overhead
        return extract_columns(population, ["estimated_seconds"]).to_numpy().ravel()
