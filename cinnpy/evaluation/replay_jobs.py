"""Runs a replay's searches, and keeps those that have finished so that a rerun resumes.

Built-in rows run in other processes, and are cached. A user's model or strategy runs in this
process, where it can be debugged, unless the user names a Ray cluster.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import loky
import numpy as np
from threadpoolctl import threadpool_limits

from cinnpy.cache import keep, key_of, recall
from cinnpy.data import Dataset
from cinnpy.errors import InputError
from cinnpy.evaluation.measured_task import MeasuredTask
from cinnpy.evaluation.provenance import search_code_digest
from cinnpy.evaluation.replay_models import AsTheyAre, HeldOut, NewModel
from cinnpy.evaluation.replay_rows import Row
from cinnpy.files import FileKind, check_output, has_content, start_of, write_files
from cinnpy.measure.cluster import connected
from cinnpy.search.settings import SearchSettings
from cinnpy.targets.host import host_cpu

Tried = list[list[int]]  # For each seed, the places in the task's data of what was tried.
Submit = Callable[..., Future]

WORTH_PROCESSES = 1000  # Trials. Fewer take less time than starting the processes does.
NO_PLACE = -1  # Fills the row of a search that ended early.
CHECKPOINT_START = '{"cinnpy_checkpoint": '
CHECKPOINT_FILE = FileKind(
    "checkpoint", lambda path: start_of(path).startswith(CHECKPOINT_START.encode())
)


@dataclass(frozen=True, eq=False)
class Job:
    """One row's searches of one task."""

    row: Row
    task: str
    inputs: str  # A digest of the task's records, and of those that its model learns from.
    trials: int
    seeds: list[int]
    settings: SearchSettings | None

    @cached_property
    def key(self) -> str:
        """Equal for jobs that try the same. A user's code is known only by its names."""
        code = self.row.recipe or self.row.names
        numbers = repr((self.trials, self.seeds, self.settings))
        return key_of(search_code_digest(), code, self.inputs, numbers)

    def run(self, data: Dataset, priors: Dataset, new_model: NewModel | None) -> Tried:
        """Search the task once with each seed."""
        task = MeasuredTask(data)
        problem, strategy = task.problem(priors), self.row.strategy
        # More threads would not speed such small matrices up, and might round them otherwise.
        with threadpool_limits(1, "blas"):
            return [
                task.search(
                    problem, new_model and new_model(), strategy, self.settings, self.trials, seed
                )
                for seed in self.seeds
            ]


class Finished:
    """The finished jobs: built-in ones in the cache, and the user's own in the checkpoint's file.

    That file is deleted once the whole replay has ended, since the user's code may then change.
    """

    def __init__(self, checkpoint: str | Path | None, report: Callable[[str], object]) -> None:
        self._path = None if checkpoint is None else check_output(checkpoint, CHECKPOINT_FILE)
        self._tried: dict[str, Tried] = {}
        if self._path and has_content(self._path):
            try:
                self._tried = dict(json.loads(self._path.read_bytes())["cinnpy_checkpoint"])
            except (TypeError, ValueError):
                raise InputError(f"the checkpoint {self._path} is damaged; delete it") from None
            report(f"resuming from {self._path}; delete it if your code has changed")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if self._path and error is None:
            self._path.unlink(missing_ok=True)

    def has(self, job: Job) -> bool:
        """Return whether this run or an earlier one has finished the job."""
        if job.row.recipe and (padded := recall(job.key)) is not None:
            self._tried[job.key] = [row[row != NO_PLACE].tolist() for row in padded]
        return job.key in self._tried

    def of(self, job: Job) -> Tried:
        """Return what a finished job tried."""
        return self._tried[job.key]

    def add(self, job: Job, tried: Tried) -> None:
        """Keep what a job tried."""
        self._tried[job.key] = tried
        if job.row.recipe:
            keep(job.key, np.array([row + [NO_PLACE] * (job.trials - len(row)) for row in tried]))
        elif self._path:
            text = json.dumps({"cinnpy_checkpoint": self._tried})
            write_files(CHECKPOINT_FILE, {self._path: text.encode()})


def run_jobs(
    jobs: Sequence[Job],
    tasks: Mapping[str, MeasuredTask],
    models: AsTheyAre | HeldOut,
    finished: Finished,
    ray: str | None,
    report: Callable[[str], object],
) -> None:
    """Run the jobs that have not finished, and add each to `finished` as it ends."""
    left = [job for job in jobs if not finished.has(job)]
    left.sort(key=lambda job: -len(tasks[job.task].data))  # So that no long one starts last.
    away = [job for job in left if ray or job.row.recipe]
    running: dict[Future, Job] = {}
    done = len(jobs) - len(left)

    def arguments(job: Job) -> tuple[Any, ...]:
        new_model = models.start(job.row.model, job.task) if job.row.uses_a_model else None
        return tasks[job.task].data, models.priors, new_model

    def end(job: Job, tried: Tried) -> None:
        nonlocal done
        done += 1
        finished.add(job, tried)
        report(f"searched {done} of {len(jobs)}: {job.row.name}, {job.task}")

    with ExitStack() as stack:
        submit = stack.enter_context(_on_ray(ray) if ray and away else _in_processes(away))
        # Built-in jobs go first, so that they run beside the user's own.
        for job in sorted(left, key=lambda job: job not in away):
            if submit and job in away:
                running[submit(job.run, *arguments(job))] = job
            else:
                end(job, job.run(*arguments(job)))
            for future in [each for each in running if each.done()]:
                end(running.pop(future), future.result())
        for future in as_completed(running):
            end(running[future], future.result())


@contextmanager
def _in_processes(jobs: Sequence[Job]) -> Iterator[Submit | None]:
    """Give a way to start these jobs in other processes; None if they had better run here."""
    workers = min(host_cpu().cores, len(jobs))
    if workers < 2 or sum(job.trials * len(job.seeds) for job in jobs) < WORTH_PROCESSES:
        yield None
        return
    pool = loky.ProcessPoolExecutor(workers, env={"OMP_NUM_THREADS": "1"})
    try:
        # A notebook may have changed our code in this process alone.
        is_same_code = pool.submit(search_code_digest).result() == search_code_digest()
        yield pool.submit if is_same_code else None
    finally:
        pool.shutdown(kill_workers=True)


@contextmanager
def _on_ray(address: str) -> Iterator[Submit]:
    with connected(address) as ray:
        remote, started = ray.remote(_call), []

        def submit(function: Callable[..., Any], *arguments: Any) -> Future:
            started.append(remote.remote(function, *arguments))
            return started[-1].future()

        try:
            yield submit
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        finally:
            for each in started:
                ray.cancel(each)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
