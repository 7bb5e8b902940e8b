"""The search's model for tables of knobs, which have no program to take features from."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from cinnpy.data import Dataset
from cinnpy.errors import InputError
from cinnpy.features.extraction import extract_features
from cinnpy.features.sets import KNOBS
from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.correction import CorrectedModel, Scorer, TaskHistory, corrected, speed_labels
from cinnpy.space import Candidates, Table
from cinnpy.space.table import Level, are_numbers

Prior = Callable[[Candidates], np.ndarray]  # An opinion of each: 1 for the best, less for others.
TRUSTING_TRIALS, HEEDED_EVERY = 24, 3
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
        self._rounds = 0

    def _rows(self, population: Candidates) -> np.ndarray:
        """The knobs' coordinates, and then each prior's opinion."""
        columns = zip(self._coordinates, population.values.T, strict=True)
        knobs = [coordinates[values] for coordinates, values in columns]
        return np.column_stack([*knobs, *(prior(population) for prior in self.priors)])

    def _first_scores(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, rows.shape[1] - len(self.priors) :].sum(axis=1)

    def _learn(self, history: TaskHistory) -> Scorer:
        self._rounds += 1
        heeds = len(history.rows) < TRUSTING_TRIALS or self._rounds % HEEDED_EVERY == 0

        def encode(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            knobs, opinions = np.hsplit(rows, [rows.shape[1] - len(self.priors)])
            opinions = opinions if heeds else opinions[:, :0]
            return np.hstack([knobs, OPINION_SCALE * opinions]), opinions

        return corrected(history, encode)


def _coordinates(levels: Sequence[Level]) -> np.ndarray:
    """A row for each level: its rank, and whether it is a power of two, as hardware likes."""
    if not are_numbers(levels):
        return np.eye(len(levels)) * 1.5
    ranks = np.arange(len(levels))
    is_round = np.array([isinstance(n, int) and n & (n - 1) == 0 for n in levels], float)
    columns = [column / column.std() for column in (ranks, is_round) if column.std() > 0]
    return np.array(columns).reshape(-1, len(levels)).T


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
