"""The real search, run against a fully measured space in place of a device."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cinnpy.data import Dataset, load_dataset
from cinnpy.data.loading import Data
from cinnpy.errors import InputError
from cinnpy.models import CostModel, FeatureModel, RandomModel, get_model
from cinnpy.models.feature_model import default_features
from cinnpy.models.table_model import TableModel, TablePrior
from cinnpy.search import Search, SearchSettings
from cinnpy.space.space import listed_space

SETTINGS = SearchSettings(batch=3, population=512, generations=1, eps=0.05, optimism=3)


@dataclass(frozen=True, repr=False)
class Replay:
    picks: list[list[int]]  # For each seed, the dataset's rows in the order tried.
    curves: np.ndarray  # Seeds x trials: the best time that exists, over the best found so far.
    random_curves: np.ndarray

    @property
    def share_of_optimum(self) -> float:
        return float(self.curves[:, -1].mean())

    def summary(self) -> dict[str, object]:
        return {
            "share_of_optimum": self.share_of_optimum,
            "spread": float(self.curves[:, -1].std()),
            "random_share_of_optimum": float(self.random_curves[:, -1].mean()),
            "random_spread": float(self.random_curves[:, -1].std()),
            "seeds": len(self.picks),
            "trials": self.curves.shape[1],
            "picks": self.picks,
        }

    def __repr__(self) -> str:
        ours, random = (
            f"{c[:, -1].mean():.3f} ± {c[:, -1].std():.3f}"
            for c in (self.curves, self.random_curves)
        )
        seeds, trials = self.curves.shape
        return f"share of the optimum in {trials} trials, {seeds} seeds: {ours} (random: {random})"


def replay(
    data: Data,
    trials: int = 100,
    seeds: int = 20,
    priors: Sequence[Data] = (),
    model: str | Path | CostModel | None = None,
    settings: SearchSettings = SETTINGS,
) -> Replay:
    """`priors` are the same kernel's measurements elsewhere. A failed row uses up a trial too."""
    dataset = load_dataset(data).own
    if min(trials, seeds) < 1:
        raise InputError("trials and seeds must be at least 1")
    if len(set(dataset.tasks)) != 1 or not np.isfinite(dataset.seconds).any():
        raise InputError(
            "a replay needs one task with an ok record; this data "
            f"has {len(set(dataset.tasks))} tasks"
        )
    if model is not None and priors:
        raise InputError("give either a model or priors, which make one")
    fresh = _model_maker(dataset, [load_dataset(prior).own for prior in priors], model)
    space, keys = listed_space(dataset.candidates), dataset.candidates.keys.tolist()
    row_of = {key: row for row, key in reversed(list(enumerate(keys)))}

    def run(model: CostModel, seed: int) -> list[int]:
        search, rows = Search(space, model, seed, settings), list[int]()
        while len(rows) < trials and (
            batch := search.propose(min(settings.batch, trials - len(rows))).candidates
        ):
            rows += (tried := [row_of[key] for key in batch.keys.tolist()])
            search.observe(batch, dataset.seconds[tried])
        return rows

    def curves(picks: list[list[int]]) -> np.ndarray:
        shares = np.nan_to_num(np.nanmin(dataset.seconds) / dataset.seconds)
        longest = max(map(len, picks))
        return np.maximum.accumulate(
            [np.pad(shares[rows], (0, longest - len(rows))) for rows in picks], axis=1
        )

    picks = [run(fresh(), seed) for seed in range(seeds)]
    return Replay(picks, curves(picks), curves([run(RandomModel(), seed) for seed in range(seeds)]))


def _model_maker(
    data: Dataset, priors: list[Dataset], model: str | Path | CostModel | None
) -> Callable[[], CostModel]:
    features = default_features(data.candidates)
    if any(default_features(prior.candidates) != features for prior in priors):
        raise InputError("a table takes tables as priors, and programs take programs")
    if model is None and features == "knobs":
        knobs = set(data.candidates.templates[0].knobs)
        if any(
            set(table.knobs) != knobs for prior in priors for table in prior.candidates.templates
        ):
            raise InputError(f"a prior must have the same knobs: {', '.join(sorted(knobs))}")
        opinions = [TablePrior(prior) for prior in priors]
        return lambda: TableModel(opinions)
    start = (
        FeatureModel().fit(Dataset.concat(priors))
        if priors
        else get_model(model or "xgboost", features)
    )
    return lambda: copy.deepcopy(start)
