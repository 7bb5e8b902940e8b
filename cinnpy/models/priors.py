"""What a kernel's configs did elsewhere: on other devices, or at other sizes.

A description leaves things out, such as a knob that picks a cache. Other tables of the same kernel
still show what that knob is worth, so these priors read the raw knobs and no features.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cinnpy.data import Dataset
from cinnpy.errors import InputError
from cinnpy.features.extraction import extract_features
from cinnpy.features.sets import KNOBS
from cinnpy.models.boosting import XGBoostEstimator
from cinnpy.models.histories import SPEED_POWER, speed_scores
from cinnpy.space import Candidates, Table
from cinnpy.space.described import DescribedTable

PriorScores = Callable[[Candidates], np.ndarray]  # From elsewhere: 1 for the best, less for others.

SAME_KNOBS = 0.75  # Two tables are of one kernel if they share this much of their knobs' names.
OTHER_VENDORS_WEIGHT = 0.25  # Another vendor's GPU has another compiler too.
FEWEST_CONFIGS = 100  # A shorter table is mostly one search's path, and says little of the space.


@dataclass(frozen=True)
class KnobTrees:
    """Trees that predict a config's speed score in one task, from its knobs."""

    trees: XGBoostEstimator
    best: dict[str, float]  # The fastest config's columns. They fill in for a knob that is absent.

    @staticmethod
    def fit(data: Dataset) -> KnobTrees:
        """Learn from one task's records. The fast ones matter most."""
        frame, scores = extract_features(data.candidates.configs, KNOBS), speed_scores(data.seconds)
        trees = XGBoostEstimator(
            "regression", rounds=30, depth=6, rate=0.3, rows=1, columns=1, leaf_size=1
        )
        trees.fit(frame, scores, sample_weight=scores**2 + 0.05)
        return KnobTrees(trees, frame.iloc[int(scores.argmax())].to_dict())

    def __call__(self, candidates: Candidates) -> np.ndarray:
        frame = extract_features(candidates.configs, KNOBS)
        # A column such as "order=row" is absent if no candidate has that value.
        absent = {name: 0 if "=" in name else best for name, best in self.best.items()}
        columns = [frame.get(name, np.full(len(frame), absent[name])) for name in self.best]
        return self.trees.predict(np.column_stack(columns))


@dataclass(frozen=True)
class LearnedTable:
    """What a fitted model keeps of a described table that it was trained on."""

    knobs: Sequence[str]
    kind: str  # Its target's, such as "cuda".
    scores: KnobTrees


def learn_tables(data: Dataset) -> list[LearnedTable]:
    """Fit trees to the knobs of each of the data's described tables."""
    found = []
    is_described = np.array([isinstance(t, DescribedTable) for t in data.candidates.templates])
    data = data[is_described[data.candidates.which]]
    for task in dict.fromkeys(data.ok.tasks):
        if len(own := data[data.tasks == task]) >= FEWEST_CONFIGS:
            first = own.candidates[0]
            kind = first.sketch.target.kind
            found.append(LearnedTable(first.table.knobs, kind, KnobTrees.fit(own)))
    return found


def speeds_elsewhere(tables: Sequence[LearnedTable], configs: Candidates) -> np.ndarray | None:
    """Return each config's mean share of the best speed, in the tables of its kernel if any."""
    knobs, kind = set(configs[0].table.knobs), configs[0].sketch.target.kind
    same = [t for t in tables if len(knobs & {*t.knobs}) >= SAME_KNOBS * len(knobs | {*t.knobs})]
    if not same:
        return None
    shares = [table.scores(configs).clip(0, 1) ** (1 / SPEED_POWER) for table in same]
    weights = [1 if table.kind == kind else OTHER_VENDORS_WEIGHT for table in same]
    return np.average(shares, axis=0, weights=weights)


class TaskPrior:
    """Scores configs by another task's records: by their speed there, or else by a prediction."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        measured = pd.Series(speed_scores(data.seconds), _config_keys(data.candidates))
        self._measured = measured[~measured.index.duplicated(keep="last")]

    @cached_property
    def _predicted(self) -> KnobTrees:
        return KnobTrees.fit(self._data)

    def __call__(self, population: Candidates) -> np.ndarray:
        scores = self._measured.reindex(_config_keys(population)).to_numpy(copy=True)
        if (missing := np.isnan(scores)).any():
            scores[missing] = self._predicted(population[missing])
        return scores


def task_priors(data: Dataset, table: Table) -> list[PriorScores]:
    """Return a prior for each of the data's tasks that has the table's knobs, and some time."""
    configs = data.candidates.configs
    alike = np.array([set(t.knobs) == set(table.knobs) for t in configs.templates], bool)
    if len(data) and not alike.any():
        raise InputError(f"a prior must have the same knobs: {', '.join(sorted(table.knobs))}")
    data = data[alike[configs.which]]
    return [TaskPrior(data[data.tasks == task]) for task in dict.fromkeys(data.ok.tasks)]


def _config_keys(population: Candidates) -> np.ndarray:
    keys = np.zeros(len(population), np.uint64)
    for table, rows, values in population.configs.groups():
        if not isinstance(table, Table):
            raise InputError("a table of knobs takes only tables as priors, and not programs")
        keys[rows] = table.config_keys(values)
    return keys
