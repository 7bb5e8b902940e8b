"""The search's model for tables of knobs, which have no program to take features from."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.data import Dataset
from cinnpy.errors import InputError
from cinnpy.features.extraction import extract_features
from cinnpy.features.sets import KNOBS
from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.gaussian_process import GaussianProcess
from cinnpy.models.task import fit_correction, speed_labels
from cinnpy.space import Candidate, Candidates, Table

TRUSTING_TRIALS, HEEDED_EVERY = 24, 3
HINT_SCALE = 4  # As inputs, the priors' labels should vary by about 1, like the knobs.


class TablePrior:
    """Another device's table as an opinion: its own time where it has one, else a prediction."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self._labels = labels = speed_labels(data.seconds, np.fmin.reduce(data.seconds))
        self._known = {
            frozenset(c.knobs.items()): label
            for c, label in zip(data.candidates, labels, strict=True)
        }
        self._by_key: dict[int, float] = {}

    @cached_property
    def _frame(self) -> pd.DataFrame:
        return extract_features(self.data, KNOBS)

    @cached_property
    def _trees(self) -> XGBoostEstimator:
        trees = XGBoostEstimator("regression", rounds=150, columns=1, group_size=None)
        return trees.fit(self._frame, self._labels)

    def scores(self, population: Candidates) -> np.ndarray:
        keys = population.keys.tolist()
        new = [row for row, key in enumerate(keys) if key not in self._by_key]
        found = np.array(
            [self._known.get(frozenset(population[row].knobs.items()), np.nan) for row in new]
        )
        if (missing := np.isnan(found)).any():
            frame = extract_features(population[new][missing], KNOBS)
            found[missing] = self._trees.predict(
                frame.reindex(columns=self._frame.columns, fill_value=0)
            )
        self._by_key |= zip((keys[row] for row in new), found, strict=True)
        return np.array([self._by_key[key] for key in keys])


class TableModel:
    """A Gaussian process over one table's knobs, which learns how far to trust each prior.

    Priors find their own favourites soon, and then hide a peak that only this device has. So
    after a while, most rounds do without them.
    """

    def __init__(self, priors: Sequence[TablePrior] = ()) -> None:
        self.priors, self._heeded = priors, priors
        self._measured, self._seconds, self._rounds = Candidates.of([]), np.zeros(0), 0
        self._process: GaussianProcess | None = None

    def update(
        self, candidates: Iterable[Candidate], seconds: Sequence[float] | np.ndarray
    ) -> None:
        self._measured = Candidates.concat([self._measured, Candidates.of(candidates)])
        self._seconds, self._rounds = np.append(self._seconds, seconds), self._rounds + 1
        heed = len(self._seconds) < TRUSTING_TRIALS or self._rounds % HEEDED_EVERY == 0
        self._heeded = self.priors if heed else ()
        labels = speed_labels(self._seconds, np.fmin.reduce(self._seconds))
        self._process = fit_correction(*self._encode(self._measured), labels)

    def predict(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        return self._assess(Candidates.of(candidates))[0]

    def uncertainty(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        return self._assess(Candidates.of(candidates))[1]

    def _assess(self, population: Candidates) -> tuple[np.ndarray, np.ndarray]:
        inputs, hints = self._encode(population)
        if self._process is None:
            return hints.sum(axis=1), np.zeros(len(population))
        return self._process.predict(inputs, hints)

    def _encode(self, population: Candidates) -> tuple[np.ndarray, np.ndarray]:
        (table, _, values), *others = population.groups()
        if others or not isinstance(table, Table):
            raise InputError("a TableModel takes the candidates of one table")
        knobs = [
            _coordinates(levels)[codes]
            for levels, codes in zip(table.levels, values.T, strict=True)
        ]
        hints = (
            np.array([prior.scores(population) for prior in self._heeded])
            .reshape(-1, len(population))
            .T
        )
        return np.hstack([*knobs, hints * HINT_SCALE]), hints


@cache
def _coordinates(levels: tuple[int | float | str, ...]) -> np.ndarray:
    """A row for each level: its rank, and whether it is a power of two, as hardware likes."""
    if any(isinstance(level, str) for level in levels):
        return np.eye(len(levels)) * 1.5
    ranks = np.arange(len(levels))
    round_ = np.array([isinstance(n, int) and n & (n - 1) == 0 for n in levels], float)
    columns = [column / column.std() for column in (ranks, round_) if column.std() > 0]
    return np.array(columns).reshape(-1, len(levels)).T
