"""The real search, run against a fully measured space in place of a device."""

import copy
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.data import Dataset, load_dataset
from cinnpy.data.loading import Data
from cinnpy.errors import InputError
from cinnpy.evaluation.untrained import is_model
from cinnpy.ir.serial import unique_name
from cinnpy.measure import Measurement
from cinnpy.measure.runner import Runner
from cinnpy.models import CostModel, FeatureModel, get_model
from cinnpy.models.knob_model import task_priors
from cinnpy.search.loop import Budget, spend
from cinnpy.search.problems import KnobProblem, Problem, WorkloadProblem
from cinnpy.search.registry import EVOLUTION, WITHOUT_A_MODEL, get_strategy, name_of
from cinnpy.search.settings import SearchSettings
from cinnpy.search.strategies import Strategy
from cinnpy.search.study import Study
from cinnpy.space import Candidate, Sketch
from cinnpy.space.knobs import space_of_configs
from cinnpy.space.space import listed_space

Strategies = str | Strategy | Sequence[str | Strategy] | Mapping[str, str | Strategy]


@dataclass(frozen=True, repr=False)
class Replay:
    """How near each strategy came to a space's optimum.

    A curve has a row for each seed and a column for each trial: the best time that exists, over
    the best found so far. `picks` and `curves` are those of the first strategy.
    """

    picks: list[list[int]]  # For each seed, the dataset's rows in the order tried.
    curves: np.ndarray
    random_curves: np.ndarray
    by_strategy: Mapping[str, np.ndarray] = field(default_factory=dict)  # With "random" too.

    @property
    def share_of_optimum(self) -> float:
        """The first strategy's mean share of the optimum after its last trial."""
        return float(self.curves[:, -1].mean())

    def summary(self) -> dict[str, object]:
        """Return the result as plain data, for JSON."""
        return {
            **_ending(self.curves),
            **{f"random_{name}": value for name, value in _ending(self.random_curves).items()},
            "strategies": {name: _ending(curves) for name, curves in self.by_strategy.items()},
            "seeds": len(self.picks),
            "trials": self.curves.shape[1],
            "picks": self.picks,
        }

    def __repr__(self) -> str:
        seeds, trials = self.curves.shape
        lines = [f"share of the optimum in {trials} trials, {seeds} seeds:"]
        for name, curves in self.by_strategy.items():
            lines.append(f"  {name:12}{curves[:, -1].mean():.3f} ± {curves[:, -1].std():.3f}")
        return "\n".join(lines)


def _ending(curves: np.ndarray) -> dict[str, float]:
    return {"share_of_optimum": float(curves[:, -1].mean()), "spread": float(curves[:, -1].std())}


class LookUp(Runner):
    """Gives each candidate the first measurement that a dataset has of it."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self.row_of = {
            key: row for row, key in reversed(list(enumerate(data.candidates.keys.tolist())))
        }

    def measure(self, candidates: Sequence[Candidate]) -> Generator[Measurement]:
        for candidate in candidates:
            if candidate.key not in self.row_of:
                raise InputError(f"the data has no record of {candidate}")
            yield self.data[self.row_of[candidate.key]].measurement


def replay(
    data: Data,
    trials: int = 100,
    seeds: int = 20,
    priors: Sequence[Data] = (),
    model: str | Path | CostModel | Callable[[], CostModel] | None = None,
    settings: SearchSettings | None = None,
    strategy: Strategies = EVOLUTION,
) -> Replay:
    """Search one task's records as if they were being measured, beside random search.

    `model` is a name, a file, an estimator, a model, or a class or function that makes one.
    `strategy` is one, a list, or a dict by name. `priors` are the same kernel's measurements
    elsewhere. The defaults are those of `tune_function` for a table of knobs, and for programs
    those of `tune` with the untrained model "xgboost". A failed row uses up a trial too.

    >>> result = replay("cpu-matmul-space", trials=16, seeds=2, strategy=["climb", "anneal"])
    >>> list(result.by_strategy), result.curves.shape
    (['climb', 'anneal', 'random'], (2, 16))
    """
    dataset, named = load_dataset(data).own, _by_name(strategy)
    if min(trials, seeds) < 1:
        raise InputError("trials and seeds must be at least 1")
    if len(set(dataset.tasks)) != 1 or not np.isfinite(dataset.seconds).any():
        raise InputError(
            "a replay needs one task with an ok record; this data "
            f"has {len(set(dataset.tasks))} tasks"
        )
    if model is not None and priors:
        raise InputError("give either a model or priors, which make one")
    problem, new_model = _problem(dataset, load_dataset(priors).own, model)
    runner = LookUp(dataset)

    def search(each: str | Strategy, seed: int) -> list[int]:
        guide = None if name_of(each) in WITHOUT_A_MODEL else new_model()
        with Study(
            problem, strategy=copy.deepcopy(each), model=guide, seed=seed, settings=settings
        ) as study:
            ran = spend({study: 1}, runner, Budget(trials))
            return [runner.row_of[record.candidate.key] for _, record in ran]

    picks = {name: [search(each, seed) for seed in range(seeds)] for name, each in named.items()}
    shares = np.nan_to_num(np.nanmin(dataset.seconds) / dataset.seconds)
    longest = max(len(rows) for by_seed in picks.values() for rows in by_seed)
    curves = {
        name: np.maximum.accumulate(
            [np.pad(shares[rows], (0, longest - len(rows))) for rows in by_seed], axis=1
        )
        for name, by_seed in picks.items()
    }
    first = next(iter(named))
    return Replay(picks[first], curves[first], curves["random"], curves)


def _by_name(given: Strategies) -> dict[str, str | Strategy]:
    if isinstance(given, Mapping):
        named = dict(given)
    else:
        listed: Any = given if isinstance(given, list | tuple) else [given]
        named = {}
        for each in listed:
            named[unique_name(name_of(each), named)] = each
    for each in named.values():
        get_strategy(each)
    named.setdefault("random", "random")
    return named


def _problem(
    data: Dataset, priors: Dataset, model: Any
) -> tuple[Problem, Callable[[], CostModel | None]]:
    """Return the data's candidates as a problem, and a function that makes a model for it."""
    template = data.candidates[0].template
    if any(other.features != template.features for other in priors.candidates.templates):
        raise InputError("a table takes tables as priors, and programs take programs")
    problem: Problem
    if isinstance(template, Sketch):
        problem = WorkloadProblem(template.workload, template.target, listed_space(data.candidates))
        model = FeatureModel().fit(priors) if len(priors) else model or "xgboost"
    else:
        configs = [candidate.knobs for candidate in data.candidates]
        space = space_of_configs(template.name, template.device, configs)
        problem = KnobProblem(space, task_priors(priors, space.table))
    if callable(model) and not is_model(model):
        return problem, lambda: get_model(model(), problem.features)
    start = None if model is None else get_model(model, problem.features)
    return problem, lambda: copy.deepcopy(start)
