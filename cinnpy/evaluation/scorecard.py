"""Models' metrics on each held-out task, and the tables and intervals that follow from them."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.errors import InputError
from cinnpy.evaluation.metrics import (
    METRICS,
    RANKING_METRICS,
    TELLING_METRICS,
    WEIGHTED_METRICS,
    mean_over_tasks,
)
from cinnpy.evaluation.result_files import write_result

RANDOM = "random"
BOOTSTRAP_DRAWS = 2000
LEVELS = ["model", "seed", "task", "workload"]


@dataclass(frozen=True, repr=False, eq=False)
class Scorecard:
    """The part of an `Evaluation` that needs no records, and that its file holds."""

    by_seed: pd.DataFrame  # The metrics for each model, seed and task.
    tasks: pd.DataFrame  # By each task's key: its `best` time, and its count of ok `records`.
    about: Mapping[str, Any]  # Versions, the data's digest, the folds, and the `method` in words.

    @cached_property
    def by_task(self) -> pd.DataFrame:
        """The metrics for each model and task, as means over the seeds."""
        return self.by_seed.groupby(["model", "task", "workload"], sort=False).mean()

    @property
    def rows(self) -> list[str]:
        """The models' names."""
        return list(self.by_seed.index.unique("model"))

    def _table(self, tasks: np.ndarray) -> pd.DataFrame:
        """Return each model's metrics over the tasks at these positions."""
        best, rows = self.tasks["best"].to_numpy()[tasks], []
        for model in self.rows:
            values = self.by_task.xs(model).iloc[tasks]
            rows.append({m: mean_over_tasks(m, values[m].to_numpy(), best) for m in METRICS})
        return pd.DataFrame(rows, pd.Index(self.rows, name="model"), dtype=float)

    def _resampled(self, model: str) -> pd.DataFrame:
        """Return the metrics for each bootstrap draw of tasks and of seeds.

        All models get the same draws, which pairs them.
        """
        if model not in self.rows:
            raise InputError(f"there is no row {model!r}; choose from {self.rows}")
        values = self.by_seed.xs(model)
        task_count = len(self.tasks)
        seed_count = len(values) // task_count
        rng = np.random.default_rng(0)
        tasks = rng.integers(task_count, size=(BOOTSTRAP_DRAWS, task_count))
        seeds = rng.integers(seed_count, size=(seed_count, BOOTSTRAP_DRAWS, 1))
        best, found = self.tasks["best"].to_numpy()[tasks], {}
        for metric in METRICS:
            by_seed_and_task = values[metric].to_numpy().reshape(seed_count, task_count)
            drawn = by_seed_and_task[seeds, tasks].mean(axis=0)
            found[metric] = mean_over_tasks(metric, drawn, best)
        return pd.DataFrame(found)

    @property
    def means(self) -> pd.DataFrame:
        """The mean metrics, with a row for each model and a column for each metric."""
        return self._table(np.arange(len(self.tasks)))

    @property
    def errors(self) -> pd.DataFrame:
        """The standard errors of the means, over workloads."""
        errors = self.by_task.groupby("model", sort=False).sem()
        weighted = list(WEIGHTED_METRICS)  # Ratios of sums, for which there is no simple formula.
        for model in errors.index if len(self.tasks) > 1 else ():
            errors.loc[model, weighted] = self._resampled(model)[weighted].std()
        return errors

    @property
    def table(self) -> pd.DataFrame:
        """The means with their standard errors, as text."""
        means, digits = self.means, "{:.3f}".format
        return (means.map(digits) + " ± " + self.errors.fillna(0).map(digits)).mask(
            means.isna(), ""
        )

    def difference(self, model: str, baseline: str) -> pd.DataFrame:
        """Return the model's lead in each metric, with a 95% paired bootstrap interval.

        The interval is over workloads and seeds. With one seed it misses the luck of training.
        """
        leads = self._resampled(model) - self._resampled(baseline)
        means = self.means
        found = {"lead": means.loc[model] - means.loc[baseline]}
        found |= {"low": leads.quantile(0.025), "high": leads.quantile(0.975)}
        if len(self.tasks) < 2:  # One workload says nothing of how they vary.
            found |= {"low": np.nan, "high": np.nan}
        return pd.DataFrame(found)

    def against(self, baseline: str) -> pd.DataFrame:
        """Return every other row's `difference` from the baseline, by model and metric."""
        others = [model for model in self.rows if model != baseline]
        leads = {model: self.difference(model, baseline) for model in others or [baseline]}
        return pd.concat(leads, names=["model", "metric"])

    def summary(self) -> dict[str, Any]:
        """Return the sizes, the means and the standard errors, as JSON data."""
        sizes = {"records": int(self.tasks["records"].sum()), "workloads": len(self.tasks)}
        return sizes | {"models": as_data(self.means), "standard_errors": as_data(self.errors)}

    def save(self, path: str | Path) -> None:
        """Write JSON with every task's metrics for each seed, which `cinnpy report` reads."""
        scores = self.by_seed.reset_index()
        content = {
            "about": self.about,
            "tasks": self.tasks.to_dict("index"),
            "scores": scores.astype(object).where(scores.notna(), None).to_dict("records"),
        }
        write_result(path, "evaluation", content)

    @staticmethod
    def from_saved(content: Mapping[str, Any]) -> Scorecard:
        """Return the scorecard that `save` wrote this for."""
        by_seed = pd.DataFrame(content["scores"]).set_index(LEVELS)[list(METRICS)].astype(float)
        tasks = pd.DataFrame.from_dict(content["tasks"], orient="index").sort_index()
        return Scorecard(by_seed, tasks, content["about"])

    @staticmethod
    def joined(
        parts: Sequence[tuple[Scorecard, Mapping[str, str]]], about: Mapping[str, Any]
    ) -> Scorecard:
        """Return one scorecard with the parts' rows, each under its new name."""
        first = parts[0][0]
        rows = [
            part.by_seed.loc[[row]].rename({row: name}, level="model")
            for part, names in parts
            for row, name in names.items()
        ]
        return Scorecard(pd.concat([*rows, first.by_seed.loc[[RANDOM]]]), first.tasks, about)

    @property
    def caption(self) -> str:
        """A line that says what was held out."""
        sizes = f"{len(self.tasks)} held-out workloads, {self.tasks['records'].sum()} ok records"
        return "; ".join(filter(None, [sizes, self.about["method"], "mean ± standard error"]))

    def __repr__(self) -> str:
        return f"{self.caption}\n{as_text(self.table.rename_axis(None))}"

    def _repr_html_(self) -> str:
        return (
            f"<p>{html.escape(self.caption)}</p>{telling(self.table).rename_axis(None).to_html()}"
        )


def telling(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table without the metrics in which even poor models come near to good ones."""
    others = [column for column in table if column not in METRICS]
    return table[[*others, *TELLING_METRICS]]


def as_text(table: pd.DataFrame, all_metrics: bool = False) -> str:
    """Return a table of metrics as text. All of them take two blocks, which each fit a terminal."""
    later = [metric for metric in METRICS if metric not in RANKING_METRICS]
    blocks = (table.drop(columns=later), table[later]) if all_metrics else (telling(table),)
    return "\n\n".join(b.to_string(float_format="{:.3f}".format, na_rep="") for b in blocks)


def as_data(table: pd.DataFrame) -> dict[str, Any]:
    """Return a table's rows as JSON data. "cold top-1" becomes cold_top1, and NaN null."""
    named = table.rename(columns=lambda name: name.replace("-", "").replace(" ", "_"))
    return named.astype(object).where(named.notna(), None).to_dict("index")
