"""Tuning a workload, or several under one budget."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.data import Database
from cinnpy.errors import InputError
from cinnpy.measure import Measurer, Timing
from cinnpy.measure.vendors import has_vendor
from cinnpy.models import CostModel, get_model
from cinnpy.models.registry import default_model
from cinnpy.search.final import hold_final, stale_baselines, time_baselines
from cinnpy.search.loop import Budget, spend
from cinnpy.search.registry import EVOLUTION, WITHOUT_A_MODEL, get_strategy, name_of
from cinnpy.search.schedulers import SCHEDULERS
from cinnpy.search.settings import SearchSettings
from cinnpy.search.strategies import Strategy
from cinnpy.search.study import Study
from cinnpy.space import SearchSpace, Space, search_space
from cinnpy.space.rules import safest_part
from cinnpy.targets import Target, get_target
from cinnpy.tuning.borrowing import borrowed_schedules
from cinnpy.tuning.caution import CautiousModel
from cinnpy.tuning.handover import checked_results
from cinnpy.tuning.progress import Listener, follow
from cinnpy.tuning.result import TuneResult, result_of
from cinnpy.tuning.tuner import Tuner
from cinnpy.workloads import Workload, workload

MODES = ("tune", "manual", "library")


@dataclass(frozen=True)
class Task:
    """One workload of those that `tune_tasks` shares a budget between.

    `weight` is how often the network runs it. `mode` is "tune"; "manual", for one that is not to be
    tuned; or "library", for a vendor's call. `space` stands in for the one that the rules make.
    """

    workload: Workload | str
    weight: float = 1.0
    mode: str = "tune"
    space: Space | None = None


def tune(
    work: Workload | str,
    target: Target | str = "cpu",
    trials: int = 64,
    *,
    seed: int | None = 0,
    model: CostModel | str | Path | None = None,
    database: Database | str | Path | None = None,
    settings: SearchSettings | None = None,
    timing: Timing | None = None,
    ray: str | None = None,
    progress: bool | Listener = False,
    strategy: str | Strategy = EVOLUTION,
    space: Space | None = None,
) -> TuneResult:
    """Search until the task has `trials` candidates on record, and return the fastest right one.

    With no trials it needs no device. It gives the stored best, or else the best of the most
    similar target in the database, or else the model's pick. If that can run here, it is checked.

    model: a name, a file or an object; by default the pretrained one for the target.
    database: a file for every result. A rerun with it resumes.
    ray: the address of a Ray cluster to build and time on.
    progress: True to draw it, or a function that gets a `Progress` after each trial.
    strategy: "evolution", "random", "climb", "anneal", or your own `Strategy`.
    space: in place of `search_space(work, target)`.

    >>> result = tune("relu:shape=4096", "cpu", trials=2)
    >>> result.kernel(np.full(4096, -1, "float32")).max()
    np.float32(0.0)
    """
    (result,) = tune_tasks(
        [Task(work, space=space)], target, trials, seed=seed, model=model, database=database,
        settings=settings, timing=timing, ray=ray, progress=progress, strategy=strategy,
    )  # fmt: skip
    return result


def tune_tasks(
    tasks: Sequence[Task],
    target: Target | str = "cpu",
    trials: int = 64,
    *,
    scheduler: str = "gain",
    seed: int | None = 0,
    model: CostModel | str | Path | None = None,
    database: Database | str | Path | None = None,
    settings: SearchSettings | None = None,
    timing: Timing | None = None,
    ray: str | None = None,
    progress: bool | Listener = False,
    strategy: str | Strategy = EVOLUTION,
) -> list[TuneResult]:
    """Tune several tasks, and return a result for each. Equal workloads are tuned once.

    `trials` is the budget of all together. The `scheduler` is "gain", which picks the task that
    promises most, or "round_robin".
    """
    if scheduler not in SCHEDULERS:
        raise InputError(f"the scheduler must be one of {', '.join(SCHEDULERS)}, not {scheduler!r}")
    check_trials(trials)
    works = [workload(task.workload) for task in tasks]
    _check_tasks(tasks, works)
    # What is given by name or file is read first, so that a mistake costs no time.
    model = None if model is None else get_model(model)
    get_strategy(strategy)
    with ExitStack() as stack:
        if not isinstance(database, Database):
            database = stack.enter_context(Database(database))
        measurer = stack.enter_context(Measurer(target, timing, ray)) if trials else None
        device = measurer.target if measurer else get_target(target)
        studies: dict[tuple[str, str], Tuner] = {}
        weights = Counter[Study]()
        make_tuner = _tuner_maker(device, trials, model, settings, strategy)
        for task, work in zip(tasks, works, strict=True):
            if (key := (work.key, task.mode)) not in studies:
                tuner = make_tuner(work, task.space, database=database, seed=seed)
                studies[key] = stack.enter_context(tuner)
            if task.mode == "tune":
                weights[studies[key]] += task.weight  # type: ignore[assignment]
        if measurer:
            ran = spend(weights, measurer, Budget(trials), SCHEDULERS[scheduler])
            follow(ran, weights, trials, progress)
            for study in studies.values():
                if study in weights:
                    hold_final(study, measurer)
                else:
                    time_baselines(study, measurer, stale_baselines(study, measurer))
        searched = [study for study in studies.values() if study in weights]
        borrowed = {} if trials else borrowed_schedules(searched, database)
        makers = [
            partial(result_of, study, mode, measurer, not trials, borrowed.get(study, []))
            for (_, mode), study in studies.items()
        ]
        results = dict(zip(studies, checked_results(makers, device), strict=True))
    return [results[work.key, task.mode] for task, work in zip(tasks, works, strict=True)]


def model_picks(
    tasks: Sequence[Task], target: Target | str, model: CostModel | str | Path | None = None
) -> list[TuneResult]:
    """Return the model's pick for each task, for an estimate. Nothing is compiled or checked."""
    model, results = None if model is None else get_model(model), []
    make_tuner = _tuner_maker(get_target(target), 0, model, None, EVOLUTION)
    for task in tasks:
        with make_tuner(workload(task.workload), task.space) as tuner:
            results.append(result_of(tuner, task.mode, may_predict=True))
    return results


def _tuner_maker(
    device: Target,
    trials: int,
    model: CostModel | None,
    settings: SearchSettings | None,
    strategy: str | Strategy,
) -> Callable[..., Tuner]:
    """Return a function that opens a workload's tuner. All of them share one model."""
    needs_default = model is None and name_of(strategy) not in WITHOUT_A_MODEL
    pretrained = default_model(device) if needs_default else None
    if not trials:  # Trying what the model is unsure of pays only if a measurement follows.
        settings = replace(settings or SearchSettings(), optimism=0)

    def make(work: Workload, space: Space | None, **options: Any) -> Tuner:
        is_own, guide = space is not None, pretrained or model
        space = space or search_space(work, device)
        if pretrained and not trials and not is_own and isinstance(space, SearchSpace):
            space = safest_part(space)
        if pretrained and not trials and device.is_gpu and isinstance(space, SearchSpace):
            guide = CautiousModel(pretrained, space)
        return Tuner(
            work, device, model=guide, settings=settings, space=space, strategy=strategy, **options
        )

    return make


def check_trials(trials: int) -> None:
    if not isinstance(trials, int | np.integer) or trials < 0:
        raise InputError(f"trials must be an integer from 0 up, not {trials!r}")


def _check_tasks(tasks: Sequence[Task], works: Sequence[Workload]) -> None:
    if not tasks or not all(0 < task.weight < math.inf for task in tasks):
        raise InputError("there must be at least one task, and each needs a positive weight")
    for task, work in zip(tasks, works, strict=True):
        if task.mode not in MODES:
            raise InputError(f"a task's mode must be one of {', '.join(MODES)}, not {task.mode!r}")
        if task.mode == "library" and not has_vendor(work):
            raise InputError(f"no vendor library is registered for {work.name}")
