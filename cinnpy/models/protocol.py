"""What a search asks of a cost model, and the two models that need no training."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from cinnpy.errors import InputError
from cinnpy.features.sets import extract_columns
from cinnpy.space import Candidate, Candidates


class CostModel(Protocol):
    """Any class with these two methods. `uncertainty(candidates)` is an optional third."""

    def update(self, candidates: Candidates, seconds: np.ndarray) -> object:
        """One task's new results; NaN where a candidate failed."""

    def predict(self, candidates: Candidates) -> Any:
        """One finite score for each; higher is faster."""


def checked_scores(model: CostModel, candidates: Candidates) -> np.ndarray:
    given, name = model.predict(candidates), type(model).__name__
    try:
        scores = np.asarray(given, float)
    except (TypeError, ValueError):
        raise InputError(
            f"{name}.predict must return numbers, not a {type(given).__name__}"
        ) from None
    if scores.shape not in ((len(candidates),), (len(candidates), 1)):
        raise InputError(
            f"{name}.predict gave shape {scores.shape} for {len(candidates)} candidates"
        )
    if not np.isfinite(scores).all():
        raise InputError(f"{name}.predict gave a score that is not finite")
    return scores.ravel()


class RandomModel:
    """The baseline. A search with it measures random samples."""

    def __init__(self, seed: int | None = 0) -> None:
        self._rng = np.random.default_rng(seed)

    def update(self, candidates: Candidates, seconds: np.ndarray) -> None:
        pass

    def predict(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        return self._rng.random(len(Candidates.of(candidates)))


class AnalyticalModel:
    """The roofline formula of the feature `estimated_seconds`. It learns nothing."""

    def update(self, candidates: Candidates, seconds: np.ndarray) -> None:
        pass

    def predict(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        return -np.log(self.predict_seconds(candidates))

    def predict_seconds(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        return extract_columns(Candidates.of(candidates), ["estimated_seconds"]).to_numpy().ravel()
