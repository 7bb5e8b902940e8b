"""What an evaluation found: its tables, and paired comparisons between their rows."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.data import Dataset
from cinnpy.errors import InputError
from cinnpy.evaluation.metrics import (
    METRICS,
    RANKING_METRICS,
    WEIGHTED_METRICS,
    mean_over_tasks,
    task_metrics,
    top_k,
)
from cinnpy.evaluation.splits import cold_records, groups_of, rows_by_task

RANDOM = "random"
BOOTSTRAP_DRAWS = 2000
TABLE_GROUPS = ("operator", "device", "family")


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Models' scores on held-out records, and the metrics of those scores."""

    data: Dataset  # The ok records that were held out.
    scores: Mapping[str, np.ndarray]  # Each model's scores for them, from its first seed.
    by_task: pd.DataFrame  # The metrics for each model and task, as means over the seeds.
    by_seed: pd.DataFrame | None = None  # The same, for each seed.
    runs: Mapping[str, Sequence[np.ndarray]] = field(default_factory=dict)  # Every seed's scores.
    sizes: Mapping[str, tuple[str, int]] = field(default_factory=dict)  # On a learning curve.
    method: str = ""  # What was held out, if not workloads in folds.

    @staticmethod
    def of(
        data: Dataset,
        runs: Mapping[str, Sequence[np.ndarray]],
        estimates: Mapping[str, Sequence[np.ndarray]] | None = None,
    ) -> Evaluation:
        """Work out the metrics from each model's scores and estimated seconds, for each seed.

        NaN marks the records that were not held out.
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
        index = pd.MultiIndex.from_tuples(rows, names=["model", "seed", "task", "workload"])
        by_seed = pd.DataFrame(list(rows.values()), index)
        by_task = by_seed.groupby(["model", "task", "workload"], sort=False).mean()
        shown = {name: seeds[0] for name, seeds in runs.items()}
        shown[RANDOM] = np.random.default_rng(0).random(len(held))
        return Evaluation(held, shown, by_task, by_seed, runs)

    @cached_property
    def _tasks(self) -> pd.DataFrame:
        """Each task's first record and its best time, in the order of `by_task`."""
        rows = rows_by_task(self.data)
        return pd.DataFrame(
            {
                "record": [own[0] for own in rows.values()],
                "best": [self.data.seconds[own].min() for own in rows.values()],
            }
        )

    def _table(self, tasks: np.ndarray) -> pd.DataFrame:
        """Return each model's metrics over the tasks at these positions."""
        best, rows = self._tasks["best"].to_numpy()[tasks], []
        for model in self.scores:
            values = self.by_task.xs(model).iloc[tasks]
            rows.append({m: mean_over_tasks(m, values[m].to_numpy(), best) for m in METRICS})
        return pd.DataFrame(rows, pd.Index(self.scores, name="model"), dtype=float)

    def _resampled(self, model: str) -> pd.DataFrame:
        """Return the metrics for each bootstrap draw of tasks and of seeds.

        All models get the same draws, which pairs them.
        """
        if model not in self.scores:
            raise InputError(f"there is no row {model!r}; choose from {list(self.scores)}")
        values = (self.by_task if self.by_seed is None else self.by_seed).xs(model)
        task_count = len(self._tasks)
        seed_count = len(values) // task_count
        rng = np.random.default_rng(0)
        tasks = rng.integers(task_count, size=(BOOTSTRAP_DRAWS, task_count))
        seeds = rng.integers(seed_count, size=(seed_count, BOOTSTRAP_DRAWS, 1))
        best, found = self._tasks["best"].to_numpy()[tasks], {}
        for metric in METRICS:
            by_seed_and_task = values[metric].to_numpy().reshape(seed_count, task_count)
            drawn = by_seed_and_task[seeds, tasks].mean(axis=0)
            found[metric] = mean_over_tasks(metric, drawn, best)
        return pd.DataFrame(found)

    @property
    def means(self) -> pd.DataFrame:
        """The mean metrics, with a row for each model and a column for each metric."""
        return self._table(np.arange(len(self._tasks)))

    @property
    def errors(self) -> pd.DataFrame:
        """The standard errors of the means, over workloads."""
        errors = self.by_task.groupby("model", sort=False).sem()
        weighted = list(WEIGHTED_METRICS)  # Ratios of sums, for which there is no simple formula.
        for model in errors.index if len(self._tasks) > 1 else ():
            errors.loc[model, weighted] = self._resampled(model)[weighted].std()
        return errors

    @property
    def table(self) -> pd.DataFrame:
        """The means with their standard errors, as text."""
        means, digits = self.means, "{:.3f}".format
        return (means.map(digits) + " ± " + self.errors.fillna(0).map(digits)).mask(
            means.isna(), ""
        )

    def by(self, group: str) -> pd.DataFrame:
        """Return the means for each "operator", "device" or "family" of shapes."""
        if group not in TABLE_GROUPS:
            raise InputError(f"tables go by {', '.join(TABLE_GROUPS)}, and not by {group!r}")
        labels = groups_of(self.data, group)[self._tasks["record"]]
        tables = {}
        for label in sorted(set(labels)):
            tasks = np.flatnonzero(labels == label)
            tables[label] = self._table(tasks)
            tables[label].insert(0, "workloads", len(tasks))
        return pd.concat(tables, names=[group])

    def difference(self, model: str, baseline: str) -> pd.DataFrame:
        """Return the model's lead in each metric, with a 95% paired bootstrap interval.

        The interval is over workloads and seeds. With one seed it misses the luck of training.
        """
        leads = self._resampled(model) - self._resampled(baseline)
        means = self.means
        found = {"lead": means.loc[model] - means.loc[baseline]}
        found |= {"low": leads.quantile(0.025), "high": leads.quantile(0.975)}
        if len(self._tasks) < 2:  # One workload says nothing of how they vary.
            found |= {"low": np.nan, "high": np.nan}
        return pd.DataFrame(found)

    def against(self, baseline: str) -> pd.DataFrame:
        """Return every other row's `difference` from the baseline, by model and metric."""
        others = [model for model in self.scores if model != baseline]
        leads = {model: self.difference(model, baseline) for model in others or [baseline]}
        return pd.concat(leads, names=["model", "metric"])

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

    def summary(self) -> dict[str, Any]:
        """Return the sizes, the means and the standard errors, as JSON data."""
        sizes = {"records": len(self.data), "workloads": len(self._tasks)}
        return sizes | {"models": as_data(self.means), "standard_errors": as_data(self.errors)}

    @property
    def caption(self) -> str:
        """A line that says what was held out."""
        sizes = f"{len(self._tasks)} held-out workloads, {len(self.data)} ok records"
        return "; ".join(filter(None, [sizes, self.method, "mean ± standard error"]))

    def __repr__(self) -> str:
        return f"{self.caption}\n{as_text(self.table.rename_axis(None))}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self.caption)}</p>{self.table.rename_axis(None).to_html()}"


def as_text(table: pd.DataFrame) -> str:
    """Return a table of all metrics as text, in two blocks, which each fit a terminal."""
    later = [metric for metric in METRICS if metric not in RANKING_METRICS]
    blocks = (table.drop(columns=later), table[later])
    return "\n\n".join(b.to_string(float_format="{:.3f}".format, na_rep="") for b in blocks)


def as_data(table: pd.DataFrame) -> dict[str, Any]:
    """Return a table's rows as JSON data. "cold top-1" becomes cold_top1, and NaN null."""
    named = table.rename(columns=lambda name: name.replace("-", "").replace(" ", "_"))
    return named.astype(object).where(named.notna(), None).to_dict("index")
