"""The result of an evaluation: models' scores on held-out records, and their metrics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.data import Dataset
from cinnpy.errors import InputError
from cinnpy.evaluation.metrics import task_metrics, top_k
from cinnpy.evaluation.provenance import provenance
from cinnpy.evaluation.scorecard import LEVELS, RANDOM, Scorecard
from cinnpy.evaluation.splits import cold_records, groups_of, rows_by_task

TABLE_GROUPS = ("operator", "device", "family")


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Scorecard):
    """Models' scores on held-out records, and the metrics of those scores."""

    data: Dataset  # The ok records that were held out.
    scores: Mapping[str, np.ndarray]  # Each model's scores for them, from its first seed.
    estimates: Mapping[str, np.ndarray]  # Likewise their seconds, of the models that give some.
    runs: Mapping[str, Sequence[np.ndarray]]  # Every seed's scores.
    sizes: Mapping[str, tuple[str, int]] = field(default_factory=dict)  # On a learning curve.

    @staticmethod
    def of(
        data: Dataset,
        runs: Mapping[str, Sequence[np.ndarray]],
        estimates: Mapping[str, Sequence[np.ndarray]] | None = None,
        **about: Any,
    ) -> Evaluation:
        """Work out the metrics from each model's scores and estimated seconds, for each seed.

        NaN marks the records that were not held out. `about` says how the others were.
        """
        first = next(iter(runs.values()))[0]
        tested = np.isfinite(data.seconds) & np.isfinite(first)
        if not tested.any():
            raise InputError("no ok record was held out")
        held = data[tested]
        runs = {name: [scores[tested] for scores in seeds] for name, seeds in runs.items()}
        runs[RANDOM] = [np.zeros(len(held))]  # All tie, and ties are broken at random.
        estimates, unknown = estimates or {}, np.full(len(held), np.nan)
        cold = cold_records(held)
        tasks = rows_by_task(held)
        rows = {}
        for name, seeds in runs.items():
            for seed, scores in enumerate(seeds):
                seconds = estimates[name][seed][tested] if name in estimates else unknown
                for task, own in tasks.items():
                    workload = held.candidates[own[0]].template.name
                    metrics = task_metrics(held.seconds[own], scores[own], cold[own], seconds[own])
                    rows[name, seed, task, workload] = metrics
        index = pd.MultiIndex.from_tuples(rows, names=LEVELS)
        by_seed = pd.DataFrame(list(rows.values()), index)
        shown = {name: seeds[0] for name, seeds in runs.items()}
        shown[RANDOM] = np.random.default_rng(0).random(len(held))
        times = pd.Series(held.seconds).groupby(held.tasks).agg(best="min", records="size")
        given = {name: seeds[0][tested] for name, seeds in estimates.items()}
        given = {name: seconds for name, seconds in given.items() if np.isfinite(seconds).any()}
        about = provenance(data) | {"hold_out": None, "method": ""} | about
        return Evaluation(by_seed, times, about, held, shown, given, runs)

    def by(self, group: str) -> pd.DataFrame:
        """Return the means for each "operator", "device" or "family" of shapes."""
        if group not in TABLE_GROUPS:
            raise InputError(f"tables go by {', '.join(TABLE_GROUPS)}, and not by {group!r}")
        firsts = [rows[0] for rows in rows_by_task(self.data).values()]
        labels = groups_of(self.data, group)[firsts]
        tables = {}
        for label in sorted(set(labels)):
            tasks = np.flatnonzero(labels == label)
            tables[label] = self._table(tasks)
            tables[label].insert(0, "workloads", len(tasks))
        return pd.concat(tables, names=[group])

    def top_k(self, most: int) -> pd.DataFrame:
        """Return the mean top-k for k from 1 to `most`, with a column for each model."""
        seconds, tasks = self.data.seconds, rows_by_task(self.data).values()

        def mean(seeds: Sequence[np.ndarray], k: int) -> np.floating:
            return np.mean([top_k(seconds[t], scores[t], k) for scores in seeds for t in tasks])

        ks = pd.RangeIndex(1, most + 1, name="k")
        return pd.DataFrame({m: [mean(seeds, k) for k in ks] for m, seeds in self.runs.items()}, ks)

    @property
    def learning_curve(self) -> pd.DataFrame:
        """The means, by model and by the number of records that it was trained on."""
        if not self.sizes:
            raise InputError("a learning curve needs evaluate(..., train_sizes=[100, 1000])")
        index = pd.MultiIndex.from_tuples(list(self.sizes.values()), names=["model", "records"])
        return self.means.loc[list(self.sizes)].set_axis(index)
