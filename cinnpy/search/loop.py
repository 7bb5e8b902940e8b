"""The one loop that spends a budget: choose a study, ask it, run the batch, and tell it."""

import math
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from cinnpy.data import Record
from cinnpy.data.purpose import Purpose
from cinnpy.errors import InputError
from cinnpy.measure import Measurement
from cinnpy.measure.runner import Runner
from cinnpy.search.interrupts import keeping_interrupts
from cinnpy.search.schedulers import Scheduler, Standing, round_robin
from cinnpy.search.study import Study
from cinnpy.space import Candidate

POLL_SECONDS = 0.2
SILENT_POLLS = 50  # A longer wait for another run is explained.
SMALL_BATCHES = 4  # After this many, batches of several candidates are twice as large.


@dataclass(frozen=True)
class Budget:
    """When to stop: after so many trials, earlier runs' included, or at a `time.monotonic`."""

    in_all: float = math.inf
    for_each: float = math.inf
    deadline: float = math.inf


@dataclass
class _Batch:
    study: Study
    results: Iterator[tuple[Candidate, Measurement]]
    left: int  # Candidates that have no result yet.


def spend(
    weights: Mapping[Study, float],
    runner: Runner,
    budget: Budget,
    scheduler: Scheduler = round_robin,
) -> Generator[tuple[Study, Record]]:
    """Run trials until the budget or the spaces are used up, and yield each once it is stored.

    Where the runner takes several batches at once, each is of another study: a study must hear of
    one batch before it chooses the next.
    """
    for study in weights:
        refuse_other_cache_mode(study, runner)
    live, polls = dict(weights), 0
    running: dict[Future, _Batch] = {}  # By the future of its next result.
    threads = ThreadPoolExecutor(runner.batches_at_once) if runner.batches_at_once > 1 else _Here()
    with keeping_interrupts() as raise_dropped_interrupt, ExitStack() as stack:
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        while time.monotonic() < budget.deadline:
            raise_dropped_interrupt()
            trials = {study: study.trials for study in weights}  # Other processes add to them.
            left = budget.in_all - sum(trials.values()) - sum(b.left for b in running.values())
            busy = [batch.study for batch in running.values()]
            idle = {s: w for s, w in live.items() if s not in busy and trials[s] < budget.for_each}
            if idle and left > 0 and len(running) < runner.batches_at_once:
                study = _choose(idle, scheduler)
                # A small budget must still reach every study once.
                untried = sum(trials[each] == 0 for each in idle)
                most = min(trials[study] + max(left / max(untried, 1), 1), budget.for_each)
                if batch := _start(study, runner, most):
                    running[threads.submit(next, batch.results)] = batch
                elif study.database.claimed(study.task):
                    polls += 1
                    _wait_for_others(study, polls)
                elif study.exhausted:
                    del live[study]
            elif not running:
                return
            else:
                for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                    batch, (candidate, result) = running.pop(future), future.result()
                    (record,) = batch.study.tell([candidate], [result])
                    batch.left -= 1
                    yield batch.study, record
                    if batch.left and time.monotonic() < budget.deadline:
                        running[threads.submit(next, batch.results)] = batch


def _wait_for_others(study: Study, polls: int) -> None:
    time.sleep(POLL_SECONDS)
    if polls == SILENT_POLLS:
        warnings.warn(
            f"waiting for another run on {study.database.path or 'this database'}, or an open "
            f"Tuner, that has reserved the remaining trials of {study.problem.name}",
            stacklevel=2,
        )


def refuse_other_cache_mode(study: Study, runner: Runner) -> None:
    """Raise an error if warm and cold times of one task would be ranked together."""
    modes = {record.measurement.cache for record in study.counted() if record.measurement.ok}
    if runner.cache and (others := modes - {"", runner.cache}):
        raise InputError(
            f"the records of {study.problem.name} were timed with a {others.pop()} cache, and "
            "times of the two modes do not compare; use that mode, or another file"
        )


def _choose(weights: Mapping[Study, float], scheduler: Scheduler) -> Study:
    def priority(study: Study) -> float:
        times = np.array([r.measurement.seconds for r in study.counted(Purpose.TRIAL)], float)
        curve = np.fmin.accumulate(times)
        return scheduler(Standing(weights[study], curve, study.problem.least_seconds))

    return max(weights, key=priority) if len(weights) > 1 else next(iter(weights))


def _start(study: Study, runner: Runner, most_trials: float) -> _Batch | None:
    size = max(study.settings.batch, runner.devices)
    if size > 1 and study.trials >= SMALL_BATCHES * size:
        size *= 2
    count = int(min(size, max(most_trials - study.trials, 0)))
    if runner.skips_twins:
        candidates = study.ask_for_new_sources(count, most_trials, runner.source_hash)
    else:
        candidates = study.ask(count, most_trials)
    if not candidates:
        return None
    return _Batch(study, zip(candidates, runner.measure(candidates), strict=True), len(candidates))


class _Here(Executor):
    """Runs each job at once, in this thread, where a user's function expects to be called."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future:
        future: Future = Future()
        future.set_result(function(*arguments, **options))
        return future
