"""Tuning one task, or several under one budget."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from cinnpy.data import Database
from cinnpy.data.record import SEARCHED
from cinnpy.errors import InputError
from cinnpy.features.extraction import extract_columns
from cinnpy.measure import Measurer, Timing
from cinnpy.models import CostModel, get_model
from cinnpy.models.registry import default_model
from cinnpy.search.evolution import SearchSettings
from cinnpy.search.optimizer import TaskOptimizer
from cinnpy.search.result import TuneResult, format_seconds
from cinnpy.search.tuner import Tuner
from cinnpy.space import Candidates, Space
from cinnpy.targets import Target, get_target
from cinnpy.workloads import Workload, workload

LOOK_BACK = 16  # Trials over which a task's recent progress is taken.


@dataclass(frozen=True)
class Task:
    workload: Workload | str
    weight: float = 1.0  # How often the network runs it.
    mode: str = "tune"  # Or "manual": not to be tuned; or "library": a vendor call already.
    space: Space | None = None  # In place of the one that the rules make.


@dataclass(frozen=True)
class Standing:
    """What a scheduler knows of a task."""

    weight: float
    curve: np.ndarray  # The best time after each trial; NaN until something works.
    bound: float  # The time at the device's peak, which no schedule beats.


def round_robin(standing: Standing) -> float:
    return -len(standing.curve)


def expected_gain(standing: Standing) -> float:
    """The weighted seconds that one more trial should save: by recent progress, or by headroom."""
    if not len(standing.curve):
        return math.inf
    trials, best = len(standing.curve), standing.curve[-1]
    if math.isnan(best):
        return math.inf if trials < 2 * LOOK_BACK else 0.0
    recent = standing.curve[max(trials - LOOK_BACK, trials // 2) :]
    progress = (np.nanmax(recent) - best) / len(recent)
    headroom = max(best - standing.bound, 0.1 * best) / trials
    return standing.weight * (0.5 * progress + 0.5 * headroom)


SCHEDULERS = {"gain": expected_gain, "round_robin": round_robin}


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
    progress: bool = False,
) -> TuneResult:
    """Search until the task has `trials` candidates on record, and return the fastest right one.

    A rerun with the same database resumes. With no trials it needs no device, and gives the
    stored best or the model's pick. The default model is the pretrained one for the target.
    """
    (result,) = tune_tasks(
        [Task(work)], target, trials, seed=seed, model=model, database=database,
        settings=settings, timing=timing, ray=ray, progress=progress,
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
    progress: bool = False,
) -> list[TuneResult]:
    """One result for each task. `trials` is the budget of all together; equal workloads merge."""
    if scheduler not in SCHEDULERS:
        raise InputError(f"the scheduler must be one of {', '.join(SCHEDULERS)}, not {scheduler!r}")
    if not isinstance(trials, int | np.integer) or trials < 0:
        raise InputError(f"trials must be an integer from 0 up, not {trials!r}")
    if not tasks or not all(0 < task.weight < math.inf for task in tasks):
        raise InputError("there must be at least one task, and each needs a positive weight")
    works = [workload(task.workload) for task in tasks]
    # A model that is given by name or file is read first, so that a mistake costs no time.
    model = None if model is None else get_model(model)
    with ExitStack() as stack:
        store = (
            database if isinstance(database, Database) else stack.enter_context(Database(database))
        )
        measurer = stack.enter_context(Measurer(target, timing, ray)) if trials else None
        device = measurer.target if measurer else get_target(target)
        model = default_model(device) if model is None else model
        optimizers: dict[tuple[str, str], TaskOptimizer] = {}
        weights: dict[TaskOptimizer, float] = {}
        for task, work in zip(tasks, works, strict=True):
            if (work.key, task.mode) not in optimizers:
                tuner = Tuner(
                    work,
                    device,
                    model=model,
                    database=store,
                    seed=seed,
                    settings=settings,
                    space=task.space,
                )
                optimizers[work.key, task.mode] = TaskOptimizer(
                    stack.enter_context(tuner), task.mode
                )
            optimizer = optimizers[work.key, task.mode]
            weights[optimizer] = weights.get(optimizer, 0) + task.weight
        if measurer:
            with _reporting(weights, trials, progress) as report:
                _spend(weights, measurer, trials, SCHEDULERS[scheduler], report)
        results = {
            key: o.finish(measurer) if measurer else o.recall() for key, o in optimizers.items()
        }
    return [results[work.key, task.mode] for task, work in zip(tasks, works, strict=True)]


def _spend(
    weights: dict[TaskOptimizer, float],
    measurer: Measurer,
    trials: int,
    priority: Callable[[Standing], float],
    report: Callable[[], None],
) -> None:
    tuned = [optimizer for optimizer in weights if optimizer.mode == "tune"]
    bounds = {o: _bound(o.tuner) if len(tuned) > 1 else 0.0 for o in tuned}

    def standing(optimizer: TaskOptimizer) -> Standing:
        times = [r.measurement.seconds for r in optimizer.tuner.records if r.origin in SEARCHED]
        return Standing(
            weights[optimizer], np.fmin.accumulate(np.array(times, float)), bounds[optimizer]
        )

    while (live := [o for o in tuned if not o.done]) and (
        left := trials - sum(o.tuner.trials for o in tuned)
    ) > 0:
        chosen = max(live, key=lambda optimizer: priority(standing(optimizer)))
        # A small budget must still reach every task once.
        waiting = max(sum(o.tuner.trials == 0 for o in live), 1)
        chosen.step(
            measurer,
            chosen.tuner.trials + max(left // waiting, 1) if len(tuned) > 1 else trials,
            report,
        )


def _bound(tuner: Tuner) -> float:
    one = Candidates.of(tuner.space.sample(1, 0))
    return float(extract_columns(one, ["bound_seconds"]).to_numpy()[0, 0])


@contextmanager
def _reporting(
    weights: dict[TaskOptimizer, float], trials: int, shown: bool
) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and a line now and then anywhere else."""
    console = Console(stderr=True, markup=False, highlight=False)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    live = console.is_terminal or console.is_jupyter
    with Progress(
        *columns, console=console, disable=not (shown and live), auto_refresh=False
    ) as bar:
        task = bar.add_task("", total=trials)

        def report() -> None:
            if not shown:
                return
            tuners = {o.tuner: weight for o, weight in weights.items() if o.mode == "tune"}
            done, bests = (
                sum(t.trials for t in tuners),
                [(t.best, weight) for t, weight in tuners.items()],
            )
            total = sum(
                best.measurement.seconds * weight if best else math.nan for best, weight in bests
            )
            bar.update(
                task, completed=done, description=f"best {format_seconds(total)}", refresh=True
            )
            if not live and (done % 8 == 0 or done == trials):
                console.print(f"trial {done}/{trials}: best {format_seconds(total)}")

        yield report
