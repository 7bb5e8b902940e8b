"""The search's model for tables of knobs, which have no program to take features from."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.data import Dataset
from cinnpy.errors import InputError
from cinnpy.features.extraction import extract_features
from cinnpy.features.sets import KNOBS
from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.correction import CorrectedModel, Scorer, corrected, speed_labels, uncorrected
from cinnpy.space import Candidates, Table
from cinnpy.space.table import Level, are_numbers

Prior = Callable[[Candidates], np.ndarray]  # An opinion of each: 1 for the best, less for others.
TRUSTING_TRIALS, HEEDED_EVERY = 24, 3
SLOW_SHARE = 0.3  # How slow the slowest are says little about the fastest, so they count as equal.
OPINION_SCALE = 4  # As inputs, the priors' opinions should vary by about 1, like the knobs.


class KnobModel(CorrectedModel):
    """A Gaussian process over one table's knobs, which learns how far to trust each prior.

    Priors find their own favourites soon, and then hide a peak that only this task has. So after a
    while, most rounds do without them.
    """

    def __init__(self, table: Table, priors: Sequence[Prior] = ()) -> None:
        super().__init__()
        self.priors = priors
        self._coordinates = [_coordinates(levels) for levels in table.levels]
        self._size_terms = _size_terms(table)
        self._rounds = 0

    def _rows(self, population: Candidates) -> np.ndarray:
        """The knobs' coordinates, the config's size, and then each prior's opinion."""
        columns = population.values.T
        knobs = [each[values] for each, values in zip(self._coordinates, columns, strict=True)]
        size = sum(each[values] for each, values in zip(self._size_terms, columns, strict=True))
        return np.column_stack([*knobs, size, *(prior(population) for prior in self.priors)])

    def _scorer(self, task: str) -> Scorer:
        if (history := self.histories.get(task)) is None:
            return uncorrected(lambda rows: rows[:, rows.shape[1] - len(self.priors) :].sum(axis=1))
        self._rounds += 1
        heeds = len(history.rows) < TRUSTING_TRIALS or self._rounds % HEEDED_EVERY == 0

        def encode(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            knobs, opinions = np.hsplit(rows, [rows.shape[1] - len(self.priors)])
            opinions = opinions if heeds else opinions[:, :0]
            return np.hstack([knobs, OPINION_SCALE * opinions]), opinions

        return corrected(history, encode, floor=np.quantile(history.labels, SLOW_SHARE))


def _coordinates(levels: Sequence[Level]) -> np.ndarray:
    """A row for each level: its rank, and whether it is a power of two, as hardware likes."""
    if not are_numbers(levels):
        return np.eye(len(levels)) * 1.5
    ranks = np.arange(len(levels))
    is_round = np.array([isinstance(n, int) and n & (n - 1) == 0 for n in levels], float)
    columns = [column / column.std() for column in (ranks, is_round) if column.std() > 0]
    return np.array(columns).reshape(-1, len(levels)).T


def _size_terms(table: Table) -> list[np.ndarray]:
    """What each level of each knob adds to a config's *size*, which varies by about 1.

    The size is the logarithm of the product of the knobs that look like counts. Threads, tiles and
    unrolling multiply up to what a kernel asks of the device, and no one knob shows that.
    """

    def terms(levels: Sequence[Any]) -> np.ndarray:
        is_count = len(levels) > 2 and are_numbers(levels) and min(levels) > 0
        return np.log(np.array(levels, float)) if is_count else np.zeros(len(levels))

    logarithms = [terms(levels) for levels in table.levels]
    spread = np.sqrt(sum(each.var() for each in logarithms))
    return [each / (spread or 1) for each in logarithms]


class TaskPrior:
    """Another task's records as an opinion: a config's own time there, or else a prediction."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._labels = speed_labels(data.seconds)
        measured = pd.Series(self._labels, _config_keys(data.candidates))
        self._measured = measured[~measured.index.duplicated(keep="last")]

    @cached_property
    def _frame(self) -> pd.DataFrame:
        return extract_features(self._data, KNOBS)

    @cached_property
    def _trees(self) -> XGBoostEstimator:
        trees = XGBoostEstimator("regression", rounds=150, columns=1, group_size=None)
        return trees.fit(self._frame, self._labels)

    def __call__(self, population: Candidates) -> np.ndarray:
        opinions = self._measured.reindex(_config_keys(population)).to_numpy(copy=True)
        if (missing := np.isnan(opinions)).any():
            frame = extract_features(population[missing], KNOBS)
            frame = frame.reindex(columns=self._frame.columns, fill_value=0)
            opinions[missing] = self._trees.predict(frame)
        return opinions


def task_priors(data: Dataset, table: Table) -> list[Prior]:
    """One for each of the data's tasks that has the table's knobs, and some time."""
    alike = np.array([set(t.knobs) == set(table.knobs) for t in data.candidates.templates], bool)
    if len(data) and not alike.any():
        raise InputError(f"a prior must have the same knobs: {', '.join(sorted(table.knobs))}")
    data = data[alike[data.candidates.which]]
    return [TaskPrior(data[data.tasks == task]) for task in dict.fromkeys(data.ok.tasks)]


def _config_keys(population: Candidates) -> np.ndarray:
    keys = np.zeros(len(population), np.uint64)
    for table, rows, values in population.groups():
        if not isinstance(table, Table):
            raise InputError("a table of knobs takes only tables as priors, and not programs")
        keys[rows] = table.config_keys(values)
    return keys
