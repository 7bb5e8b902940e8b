"""The result of a replay: how near each row came to each task's optimum, trial by trial."""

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
from cinnpy.evaluation.result_files import write_result
from cinnpy.evaluation.scorecard import BOOTSTRAP_DRAWS, RANDOM

MILESTONES = (1, 8, 32)  # The trials that tables show, beside the last.
COUNTS_PER_DOUBLING = 8
INTERVAL = (0.025, 0.975)


def random_counts(trials: int, most: int) -> np.ndarray:
    """Return 1 to `trials`, then log-spaced counts up to `most`, to work out random search at."""
    later = np.geomspace(trials, most, int(COUNTS_PER_DOUBLING * np.log2(most / trials)) + 2)
    return np.union1d(np.arange(1, trials + 1), later.round().astype(int))


@dataclass(frozen=True, repr=False, eq=False)
class Replay:
    """How near each row came to the optimum. A *share* is the best time that a task has, over the
    best that was found so far. The row "random" is random search's exact expectation.

    Intervals are 95%, from a bootstrap over tasks and seeds, with the same draws for every row.
    """

    tasks: Sequence[str]
    found: Mapping[str, np.ndarray]  # For each row that was run, tasks x seeds x trials of shares.
    tried: Mapping[str, list[list[list[int]]]]  # Likewise, the positions of the data's records.
    random_counts: np.ndarray  # Counts of trials, up to the largest task's size.
    random_shares: np.ndarray  # Tasks x those counts.
    about: Mapping[str, Any]  # Versions, the data's digest, folds and seeds.

    @cached_property
    def shares(self) -> dict[str, np.ndarray]:
        """Each row's share of the optimum so far, as an array of tasks x seeds x trials."""
        shape = next(iter(self.found.values())).shape
        return {
            **self.found,
            RANDOM: np.broadcast_to(self.random_shares[:, None, : shape[2]], shape),
        }

    @property
    def milestones(self) -> list[int]:
        """The counts of trials at which tables show the results: 1, 8, 32 and the last."""
        last = self.shares[RANDOM].shape[2]
        return [*(trial for trial in MILESTONES if trial < last), last]

    def to_frame(self) -> pd.DataFrame:
        """Return every share, with its row, task, seed, and trial from 1."""
        _, seeds, trials = self.shares[RANDOM].shape
        levels = [list(self.shares), self.tasks, range(seeds), range(1, trials + 1)]
        index = pd.MultiIndex.from_product(levels, names=["row", "task", "seed", "trial"])
        return pd.DataFrame({"share": np.ravel(list(self.shares.values()))}, index).reset_index()

    def curve(self, row: str) -> pd.DataFrame:
        """Return the row's mean `share` after each trial, with its interval's `low` and `high`."""
        return with_interval("share", self._shares_of(row))

    def difference(self, row: str, baseline: str) -> pd.DataFrame:
        """Return the row's `lead` in share at each milestone, with a paired interval."""
        leads = with_interval("lead", self._shares_of(row) - self._shares_of(baseline))
        return leads.loc[self.milestones]

    def against(self, baseline: str) -> pd.DataFrame:
        """Return every other row's `difference` from the baseline, by row and trial."""
        others = [row for row in self.shares if row != baseline] or [baseline]
        return pd.concat({row: self.difference(row, baseline) for row in others}, names=["row"])

    def _shares_of(self, row: str) -> np.ndarray:
        if row not in self.shares:
            raise InputError(f"there is no row {row!r}; choose from {list(self.shares)}")
        return self.shares[row]

    @property
    def means(self) -> pd.DataFrame:
        """Each row's mean share of the optimum after 1, 8, 32 and all trials."""
        return self.by_task.groupby("row", sort=False).mean()

    @property
    def by_task(self) -> pd.DataFrame:
        """Each row's share of the optimum in each task after 1, 8, 32 and all trials."""
        columns = pd.Index(self.milestones, name="trial")
        tables = {
            row: pd.DataFrame(shares.mean(axis=1)[:, columns - 1], list(self.tasks), columns)
            for row, shares in self.shares.items()
        }
        return pd.concat(tables, names=["row", "task"])

    @property
    def worth(self) -> pd.DataFrame:
        """How many random trials each of the `means` is worth; 0 if it is worse than one trial."""
        expected, firsts = np.unique(self.random_shares.mean(axis=0).round(12), return_index=True)
        counts = self.random_counts[firsts]
        means = self.means
        logs = np.interp(means.round(12), expected, np.log(counts), left=-np.inf)
        return pd.DataFrame(np.exp(logs), means.index, means.columns)

    @property
    def table(self) -> pd.DataFrame:
        """The means with their intervals and their worth in random trials, as text."""
        worth = self.worth
        cells: dict[str, dict[tuple[str, str], str]] = {}
        for row in self.shares:
            curve, cells[row] = self.curve(row), {}
            for trial in self.milestones:
                share, low, high = curve.loc[trial]
                interval = f" [{low:.2f}, {high:.2f}]" if high - low > 1e-9 else ""
                trials = worth.loc[row, trial]
                cells[row][f"after {trial}", "share"] = f"{share:.3f}{interval}"
                cells[row][f"after {trial}", "worth"] = f"{trials:,.0f}" if trials else "<1"
        return pd.DataFrame.from_dict(cells, orient="index")

    @property
    def title(self) -> str:
        """What was searched, and what the models had not seen."""
        count, hold_out = len(self.tasks), self.about["hold_out"]
        tasks = self.tasks[0] if count == 1 else f"{count} tasks"
        parts = [self.about["data"]["suite"], tasks, hold_out and f"each {hold_out} unseen"]
        return ", ".join(filter(None, parts))

    @property
    def caption(self) -> str:
        """The title, and how to read the table."""
        seeds = len(self.curves)
        method = "the share of the optimum [95% interval], and its worth in random trials"
        lines = [f"{self.title}, {seeds} seed{'s' * (seeds > 1)}", method, self.about["caveat"]]
        return "; ".join(filter(None, lines))

    @property
    def by_strategy(self) -> dict[str, np.ndarray]:
        """The share of the optimum, averaged over tasks: an array of seeds x trials by row name."""
        return {row: shares.mean(axis=0) for row, shares in self.shares.items()}

    @property
    def curves(self) -> np.ndarray:
        """The first row's share of the optimum, averaged over tasks, as seeds x trials."""
        return next(iter(self.found.values())).mean(axis=0)

    @property
    def random_curves(self) -> np.ndarray:
        """Random search's expected share of the optimum, as seeds x trials. All seeds are alike."""
        return self.by_strategy[RANDOM]

    @property
    def picks(self) -> list[list[int]]:
        """For each seed, the dataset positions that the first search tried in the first task."""
        return next(iter(self.tried.values()))[0]

    @property
    def share_of_optimum(self) -> float:
        """The first row's mean share of the optimum after its last trial."""
        return float(self.curves[:, -1].mean())

    def summary(self) -> dict[str, object]:
        """Return the main figures as plain data, for JSON."""
        means, worth = self.means.rename(columns=str), self.worth.rename(columns=str)
        rows = {
            row: _ending(curves) | {"shares": dict(means.loc[row]), "worth": dict(worth.loc[row])}
            for row, curves in self.by_strategy.items()
        }
        return {
            **_ending(self.curves),
            **{f"random_{name}": value for name, value in _ending(self.random_curves).items()},
            "strategies": rows,
            "tasks": list(self.tasks),
            "seeds": len(self.curves),
            "trials": self.curves.shape[1],
            "picks": self.picks,
            "caveat": self.about["caveat"],
        }

    def save(self, path: str | Path) -> None:
        """Write JSON with every task's shares and picks, which `cinnpy report` reads."""
        rows = {
            row: {"shares": self.found[row].tolist(), "tried": self.tried[row]}
            for row in self.found
        }
        random = {"trials": self.random_counts.tolist(), "shares": self.random_shares.tolist()}
        content = {"about": self.about, "tasks": self.tasks, "rows": rows, "random": random}
        write_result(path, "replay", content)

    @staticmethod
    def from_saved(content: Mapping[str, Any]) -> Replay:
        """Return the replay that `save` wrote this for."""
        rows, random = content["rows"], content["random"]
        found = {name: np.array(row["shares"], float) for name, row in rows.items()}
        tried = {name: row["tried"] for name, row in rows.items()}
        counts, shares = np.array(random["trials"], int), np.array(random["shares"], float)
        if not all(((each >= 0) & (each <= 1)).all() for each in (shares, *found.values())):
            raise ValueError("a share must be a number from 0 to 1")
        return Replay(
            list(map(str, content["tasks"])), found, tried, counts, shares, content["about"]
        )

    @staticmethod
    def joined(
        parts: Sequence[tuple[Replay, Mapping[str, str]]], about: Mapping[str, Any]
    ) -> Replay:
        """Return one replay with the parts' rows, each under its new name.

        It has the seeds and the trials that all of them have.
        """
        first = parts[0][0]
        _, seeds, trials = np.min([part.shares[RANDOM].shape for part, _ in parts], axis=0)
        found, tried = {}, {}
        for part, names in parts:
            order = [list(part.tasks).index(task) for task in first.tasks]
            for row, name in names.items():
                found[name] = part.found[row][order, :seeds, :trials]
                tried[name] = [
                    [each[:trials] for each in part.tried[row][n][:seeds]] for n in order
                ]
        return Replay(first.tasks, found, tried, first.random_counts, first.random_shares, about)

    @property
    def rows(self) -> list[str]:
        """The names of the rows that were run."""
        return list(self.found)

    def __repr__(self) -> str:
        return f"{self.caption}\n{self.table.to_string()}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self.caption)}</p>{self.table.to_html()}"


def _ending(curves: np.ndarray) -> dict[str, Any]:
    return {"share_of_optimum": float(curves[:, -1].mean()), "spread": float(curves[:, -1].std())}


def with_interval(name: str, values: np.ndarray) -> pd.DataFrame:
    """Return the mean of tasks x seeds x trials for each trial, with a bootstrap's interval.

    A draw picks tasks, and then seeds within each. It is kept as how often it picks each pair.
    """
    tasks, seeds, trials = values.shape
    rng = np.random.default_rng(0)
    of_tasks = rng.multinomial(tasks, np.full(tasks, 1 / tasks), BOOTSTRAP_DRAWS)
    times = rng.multinomial(of_tasks * seeds, np.full(seeds, 1 / seeds))
    means = times.reshape(BOOTSTRAP_DRAWS, -1) @ values.reshape(-1, trials) / (tasks * seeds)
    low, high = np.quantile(means, INTERVAL, axis=0)
    if tasks * seeds == 1:  # One search says nothing of how they vary.
        low = high = np.full(trials, np.nan)
    columns = {name: values.mean(axis=(0, 1)), "low": low, "high": high}
    return pd.DataFrame(columns, pd.RangeIndex(1, trials + 1, name="trial"))
