"""Collecting a dataset: random and model-guided candidates, evenly over many workloads."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from cinnpy.data import Database, Dataset
from cinnpy.data.dataset import DATASET_FILE
from cinnpy.data.purpose import Purpose
from cinnpy.errors import InputError
from cinnpy.files import check_output, has_content, is_stream, locked
from cinnpy.measure import Measurement, Measurer
from cinnpy.measure.measurer import LARGEST_HEAT
from cinnpy.models import CostModel, get_model
from cinnpy.models.registry import default_model
from cinnpy.search.final import latest_baselines
from cinnpy.search.loop import Budget, spend
from cinnpy.search.problems import WorkloadProblem
from cinnpy.search.settings import SearchSettings
from cinnpy.search.study import Study
from cinnpy.space import Candidate
from cinnpy.targets import Target
from cinnpy.tuning.tasks import Task
from cinnpy.workloads import Workload, workload

RANDOM_SHARE = 0.5
REPEAT_EVERY = 20  # One candidate in this many is measured twice, which shows the noise.
SAVE_SECONDS = 20
LAST_EXTRAS_SECONDS = 5  # How long past the deadline a vendor or a repeat is waited for.
SMALLEST_BATCH = 8
FIRST_GPU_BATCH = 4  # Batches grow from this, so that a short run too reaches every workload.


def collect(
    workloads: Sequence[Workload | str | Task],
    target: Target | str | Measurer,
    output: str | Path,
    *,
    minutes: float = math.inf,
    trials: int | None = None,
    model: CostModel | str | Path | None = None,
    seed: int = 0,
    report: Callable[[str], object] = lambda _: None,
) -> Dataset:
    """Measure for `minutes`, or until each workload has `trials`, and add to the file `output`.

    It returns all that the file then holds. Several runs may add to one file at once. The
    workloads take turns, the cheapest first. A `Task` brings a `space`; its weight is not used.
    """
    for_each = math.inf if trials is None else trials
    if not (minutes > 0 and for_each >= 1) or minutes == for_each == math.inf:
        raise InputError("give a positive number of minutes, or of trials for each workload")
    budget = Budget(for_each=for_each, deadline=time.monotonic() + 60 * minutes)
    tasks = [each if isinstance(each, Task) else Task(each) for each in workloads]
    works = [workload(task.workload) for task in tasks]
    spaces = {work.key: (work, task.space) for work, task in zip(works, tasks, strict=True)}
    earlier = _stored(check_output(output, DATASET_FILE))
    with ExitStack() as stack:
        measurer = target if isinstance(target, Measurer) else stack.enter_context(Measurer(target))
        database = stack.enter_context(Database())
        for record in earlier:
            database.add(record)
        guide = default_model(measurer.target) if model is None else get_model(model)
        settings, seed = _settings(measurer, minutes), seed + len(earlier)
        problems = [WorkloadProblem(w, measurer.target, space) for w, space in spaces.values()]
        studies = {
            Study(problem, model=guide, database=database, seed=seed, settings=settings): problem
            for problem in sorted(problems, key=lambda problem: problem.least_seconds)
        }
        for study in studies:
            _size_batches(study, measurer, settings)
        extras = stack.enter_context(closing(_Extras(measurer)))
        unvisited = dict(studies)

        def save() -> Dataset:
            return _add_to_file(output, database.dataset()[len(earlier) :])

        saved = time.monotonic()
        try:
            with closing(spend(dict.fromkeys(studies, 1), measurer, budget)) as ran:
                for number, (study, _) in enumerate(ran, 1):
                    _size_batches(study, measurer, settings)
                    if problem := unvisited.pop(study, None):
                        extras.time_vendor(study, problem)
                    if number % REPEAT_EVERY == 0:
                        extras.repeat_one(study)
                    extras.store_finished()
                    # A pipe can take only one file, so it waits for the end.
                    if time.monotonic() - saved > SAVE_SECONDS and not is_stream(output):
                        data = save()
                        report(f"{len(data)} records, {np.isnan(data.seconds).sum()} failed")
                        saved = time.monotonic()
            extras.store_finished(wait_until=budget.deadline + LAST_EXTRAS_SECONDS)
        finally:
            data = save()
    return data


def _settings(measurer: Measurer, minutes: float) -> SearchSettings:
    batch = max(2 * measurer.builders, SMALLEST_BATCH)
    if not measurer.target.is_gpu and minutes == math.inf:
        batch = LARGEST_HEAT  # Times of one heat compare best, and nothing cuts this one short.
    return SearchSettings(batch, population=512, generations=1, eps=RANDOM_SHARE)


def _size_batches(study: Study, measurer: Measurer, full: SearchSettings) -> None:
    """On a GPU, each batch doubles a workload's trials, until batches have their full size."""
    if measurer.target.is_gpu:
        study.settings = replace(full, batch=min(max(study.trials, FIRST_GPU_BATCH), full.batch))


class _Extras:
    """The measurements that are not trials: vendors' libraries, and repeats.

    On a GPU they wait for the device in threads, so that the loop goes on feeding the builders.
    """

    def __init__(self, measurer: Measurer) -> None:
        self._measurer = measurer
        self._threads = ThreadPoolExecutor(measurer.batches_at_once)
        self._pending: dict[Future[Measurement], tuple[Study, Candidate, str, str]] = {}

    def time_vendor(self, study: Study, problem: WorkloadProblem) -> None:
        """Time the library, if there is one and no earlier run has a time for it."""
        known = latest_baselines(study).get("vendor")
        if (vendor := problem.library.get("vendor")) and not (known and known.measurement.ok):
            future = self._threads.submit(self._measurer.measure_vendor, problem.workload)
            self._pending[future] = study, vendor, "vendor", Purpose.BASELINE

    def repeat_one(self, study: Study) -> None:
        """Time a candidate from a few trials back, so that some time lies between the two."""
        candidate = study.counted(Purpose.TRIAL)[-SMALLEST_BATCH:][0].candidate
        future = self._threads.submit(lambda: next(self._measurer.measure([candidate])))
        self._pending[future] = study, candidate, "repeat", Purpose.REPEAT

    def store_finished(self, wait_until: float = -math.inf) -> None:
        """Record the measurements that end by `wait_until`, a `time.monotonic`, or else by now."""
        if wait_until == math.inf or not self._measurer.target.is_gpu:
            wait(self._pending)  # Whatever the loop did meanwhile would disturb a CPU's timing.
        else:
            wait(self._pending, max(wait_until - time.monotonic(), 0))
        for future in [future for future in self._pending if future.done()]:
            study, candidate, origin, purpose = self._pending.pop(future)
            study.add(candidate, future.result(), origin, purpose=purpose)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _stored(path: str | Path) -> Dataset:
    return Dataset.load(path) if has_content(path) else Dataset.of([])


def _add_to_file(path: str | Path, measured: Dataset) -> Dataset:
    """Write this campaign's records to the file, after those of other runs."""
    own_runs = set(measured.column("run"))
    with locked(path):
        stored = _stored(path)
        is_others = np.array([run not in own_runs for run in stored.column("run")], bool)
        data = Dataset.concat([stored[is_others], measured])
        data.save(path)
    return data
