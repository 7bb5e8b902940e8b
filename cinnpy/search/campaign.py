"""Collecting a dataset: random and model-guided candidates, evenly over many workloads."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from cinnpy.data import Database, Dataset
from cinnpy.data.dataset import DATASET_FILE
from cinnpy.data.purpose import Purpose
from cinnpy.errors import InputError
from cinnpy.files import check_output, has_content, is_stream, locked
from cinnpy.measure import Measurer
from cinnpy.measure.measurer import LARGEST_HEAT
from cinnpy.models import CostModel, get_model
from cinnpy.models.registry import default_model
from cinnpy.search.final import latest_baselines, time_baselines
from cinnpy.search.loop import Budget, spend
from cinnpy.search.problems import WorkloadProblem
from cinnpy.search.settings import SearchSettings
from cinnpy.search.study import Study
from cinnpy.targets import Target
from cinnpy.workloads import Workload, workload

RANDOM_SHARE = 0.5
REPEAT_EVERY = 20  # One candidate in this many is measured twice, which shows the noise.
SAVE_SECONDS = 20
SMALLEST_BATCH = 8


def collect(
    workloads: Sequence[Workload | str],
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

    It returns all that the file then holds. Several runs may add to one file at once.
    """
    for_each = math.inf if trials is None else trials
    if not (minutes > 0 and for_each >= 1) or minutes == for_each == math.inf:
        raise InputError("give a positive number of minutes, or of trials for each workload")
    budget = Budget(for_each=for_each, deadline=time.monotonic() + 60 * minutes)
    works = {work.key: work for work in map(workload, workloads)}.values()
    earlier = _stored(check_output(output, DATASET_FILE))
    with ExitStack() as stack:
        measurer = target if isinstance(target, Measurer) else stack.enter_context(Measurer(target))
        database = stack.enter_context(Database())
        for record in earlier:
            database.add(record)
        guide = default_model(measurer.target) if model is None else get_model(model)
        settings, seed = _settings(measurer, minutes), seed + len(earlier)
        problems = {
            Study(problem, model=guide, database=database, seed=seed, settings=settings): problem
            for problem in (WorkloadProblem(work, measurer.target) for work in works)
        }

        def save() -> Dataset:
            return _add_to_file(output, database.dataset()[len(earlier) :])

        saved = time.monotonic()
        try:
            with closing(spend(dict.fromkeys(problems, 1), measurer, budget)) as ran:
                for number, (study, _) in enumerate(ran, 1):
                    if "vendor" not in latest_baselines(study):
                        time_baselines(study, measurer, problems[study].library, rounds=1)
                    if number % REPEAT_EVERY == 0:
                        _repeat_one(study, measurer)
                    # A pipe can take only one file, so it waits for the end.
                    if time.monotonic() - saved > SAVE_SECONDS and not is_stream(output):
                        data = save()
                        report(f"{len(data)} records, {np.isnan(data.seconds).sum()} failed")
                        saved = time.monotonic()
        finally:
            data = save()
    return data


def _settings(measurer: Measurer, minutes: float) -> SearchSettings:
    batch = max(2 * measurer.builders, SMALLEST_BATCH)
    if not measurer.target.is_gpu and minutes == math.inf:
        batch = LARGEST_HEAT  # Times of one heat compare best, and nothing cuts this one short.
    return SearchSettings(batch, population=512, generations=1, eps=RANDOM_SHARE)


def _repeat_one(study: Study, measurer: Measurer) -> None:
    """One from a few trials back, so that some time lies between its two measurements."""
    candidate = study.counted(Purpose.TRIAL)[-SMALLEST_BATCH:][0].candidate
    (result,) = measurer.measure([candidate])
    study.add(candidate, result, "repeat", purpose=Purpose.REPEAT)


def _stored(path: str | Path) -> Dataset:
    return Dataset.load(path) if has_content(path) else Dataset.of([])


def _add_to_file(path: str | Path, measured: Dataset) -> Dataset:
    """Put all that this campaign has measured so far after what others have put in the file."""
    own_runs = set(measured.column("run"))
    with locked(path):
        stored = _stored(path)
        is_others = np.array([run not in own_runs for run in stored.column("run")], bool)
        data = Dataset.concat([stored[is_others], measured])
        data.save(path)
    return data
