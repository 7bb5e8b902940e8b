"""The real search, run on stored measurements: for each model, strategy, task and seed.

1. The rows are named: each model with each strategy (`replay_rows.py`).
2. With `hold_out`, each model is trained once for each fold, without that fold's tasks.
3. A *job* is one row on one task, with all of its seeds. Those that no earlier run has finished
   are run: here, in other processes, or on Ray (`replay_jobs.py`).
4. What they tried becomes curves, beside random search's exact expectation (`replay_result.py`).
"""

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.cache import key_of
from cinnpy.data import Dataset, load_dataset
from cinnpy.data.loading import Data
from cinnpy.data.named import SUITES
from cinnpy.errors import InputError
from cinnpy.evaluation.measured_task import MeasuredTask
from cinnpy.evaluation.provenance import provenance, records_digest
from cinnpy.evaluation.replay_jobs import Finished, Job, run_jobs
from cinnpy.evaluation.replay_models import AsTheyAre, HeldOut, thinned
from cinnpy.evaluation.replay_result import Replay, random_counts
from cinnpy.evaluation.replay_rows import Strategies, rows_of
from cinnpy.evaluation.splits import rows_by_task
from cinnpy.ir.serial import unique_name
from cinnpy.search.registry import EVOLUTION
from cinnpy.search.settings import SearchSettings
from cinnpy.space.template import task_of

FOR_ONE_TASK, FOR_SEVERAL = (100, 20), (32, 5)  # The default trials and seeds.
RECORDS_OF_COMPANION = 200  # Of each task.
FLATTERED = "a search chose these records, and kept to its favourites, so random is flattered"


def replay(
    data: Data | Iterable[Data],
    trials: int | None = None,
    seeds: int | None = None,
    priors: Sequence[Data] = (),
    model: Any = None,
    settings: SearchSettings | None = None,
    strategy: Strategies = EVOLUTION,
    *,
    hold_out: str | None = None,
    train: Data | Iterable[Data] | None = None,
    ray: str | None = None,
    checkpoint: str | Path | None = None,
    report: Callable[[str], object] | None = None,
) -> Replay:
    """Search each task's records as if they were being measured, beside random search.

    trials, seeds: by default 100 and 20 for one task, and 32 and 5 for several. A failed record
        uses up a trial too.
    model: a name, a file, an estimator, a model, or a class or function that makes one; or several,
        in a list or in a dict by name. By default it is that of `tune_function` for configs, and
        the untrained "xgboost" for our own programs.
    strategy: one, a list, or a dict by name. Each gets a row with each model.
    hold_out: train each model anew on the other tasks, as `evaluate` does, without the searched
        task's "device", "kernel", "workload" or "family". Otherwise models are used as they are.
    train: more data to train on, less what is held out. For a suite, it is by default a sample of
        the shipped runs that the pretrained model learned from. Give [] for none.
    priors: the same kernel's measurements elsewhere, in place of a model.
    ray: the address of a cluster to spread the searches over.
    checkpoint: a file that holds finished searches until all are, so that a rerun resumes. Built-in
        models and strategies need none, since their results are cached.
    report: called with each line of progress. By default they go to stderr, for several tasks.

    >>> result = replay("cpu-matmul-space", trials=16, seeds=2, strategy=["climb", "anneal"])
    >>> list(result.by_strategy), result.curves.shape
    (['climb', 'anneal', 'random'], (2, 16))
    """
    dataset = load_dataset(data).own
    more = _companions(data) if hold_out and train is None else load_dataset(train or ()).own
    positions, tasks = _tasks_of(dataset)
    usual_trials, usual_seeds = FOR_ONE_TASK if len(tasks) == 1 else FOR_SEVERAL
    trials, seeds = _count("trials", trials, usual_trials), _count("seeds", seeds, usual_seeds)
    trials = min(trials, max(len(task.data) for task in tasks.values()))
    hold_out = hold_out or ("workload" if len(more) else None)
    earlier = load_dataset(priors).own
    if len(earlier) and (model is not None or hold_out):
        raise InputError("give either a model or priors, which make one")
    report = report or (_to_stderr if len(tasks) > 1 else lambda text: None)
    rows = rows_of(model, strategy, is_trained=hold_out is not None)
    models = HeldOut(tasks, more, hold_out, report) if hold_out else AsTheyAre(tasks, earlier)
    caveats = models.caveats([row for row in rows if row.uses_a_model])
    if logs := sum(task.is_a_log for task in tasks.values()):
        caveats.append(f"in {logs} of {len(tasks)} tasks, {FLATTERED}")
    for caveat in caveats:
        warnings.warn(caveat, stacklevel=2)

    seeds_of = {name: _seeds(task, seeds) for name, task in tasks.items()}
    inputs = {
        name: key_of(records_digest(task.data), models.digest(name)) for name, task in tasks.items()
    }
    jobs = [
        Job(row, name, inputs[name], trials, seeds_of[name], settings)
        for row in rows
        for name in tasks
    ]
    with Finished(checkpoint, report) as finished:
        run_jobs(jobs, tasks, models, finished, ray, report)
        tried = {(job.row.name, job.task): finished.of(job) for job in jobs}

    picks = {
        row.name: [
            [positions[name][task.rows[places]].tolist() for places in tried[row.name, name]]
            for name, task in tasks.items()
        ]
        for row in rows
    }
    found = {
        row.name: np.array(
            [_curves(task, tried[row.name, name], trials) for name, task in tasks.items()]
        )
        for row in rows
    }
    counts = random_counts(trials, max(len(task.data) for task in tasks.values()))
    about = provenance(dataset) | {
        "hold_out": hold_out,
        "train": provenance(more)["data"] if len(more) else None,
        "priors": provenance(earlier)["data"] if len(earlier) else None,
        "folds": models.folds,
        "seeds": seeds_of,
        "settings": settings and asdict(settings),
        "caveat": "; ".join(caveats),
    }
    random = np.array([task.random_shares(counts) for task in tasks.values()])
    return Replay(list(tasks), found, picks, counts, random, about)


def _companions(data: Data | Iterable[Data]) -> Dataset:
    """Return what a suite's models also learn from, and nothing for any other data."""
    names = data if isinstance(data, list | tuple) else [data]
    suites = [SUITES[name] for name in names if isinstance(name, str) and name in SUITES]
    runs = load_dataset(name for suite in suites for name in suite.companions).own
    return thinned(runs, RECORDS_OF_COMPANION)


def _tasks_of(data: Dataset) -> tuple[dict[str, np.ndarray], dict[str, MeasuredTask]]:
    """Return each task's positions in the data, and the task, by a readable name."""
    positions: dict[str, np.ndarray] = {}
    for rows in sorted(rows_by_task(data).values(), key=lambda rows: rows[0]):
        template = data.candidates[rows[0]].template
        if np.isfinite(data.seconds[rows]).any():
            positions[unique_name(f"{template.name} on {template.device}", positions)] = rows
    if not positions:
        raise InputError("a replay needs a task with an ok record, and this data has none")
    return positions, {name: MeasuredTask(data[rows]) for name, rows in positions.items()}


def _count(name: str, given: int | None, usual: int) -> int:
    if given is not None and not (isinstance(given, Integral) and given >= 1):
        raise InputError(f"{name} must be a whole number, at least 1, and not {given!r}")
    return usual if given is None else int(given)


def _seeds(task: MeasuredTask, count: int) -> list[int]:
    """Return seeds that are this task's own."""
    # Tasks often share a space. With equal seeds, one lucky draw would be counted in them all.
    first = int(key_of(task_of(task.data.candidates[0].template))[:7], 16)
    return list(range(first, first + count))


def _curves(task: MeasuredTask, by_seed: list[list[int]], trials: int) -> np.ndarray:
    """Return seeds x trials of the best share so far. A search that ended early keeps its last."""
    shares = [np.pad(task.shares[places], (0, trials - len(places))) for places in by_seed]
    return np.maximum.accumulate(shares, axis=1)


def _to_stderr(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
