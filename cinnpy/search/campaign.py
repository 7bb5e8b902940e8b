"""Collecting a dataset: random and model-guided candidates, evenly over many workloads."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from cinnpy.data import Database, Dataset
from cinnpy.errors import InputError
from cinnpy.files import check_writable
from cinnpy.measure import Measurer
from cinnpy.measure.measurer import LARGEST_HEAT
from cinnpy.measure.vendors import has_vendor
from cinnpy.models import CostModel, get_model
from cinnpy.models.registry import default_model
from cinnpy.schedule import Schedule
from cinnpy.search.evolution import SearchSettings
from cinnpy.search.tuner import Tuner
from cinnpy.space import Candidate, Candidates, Sketch
from cinnpy.targets import Target
from cinnpy.workloads import Workload, workload

RANDOM_SHARE = 0.5
REPEAT_EVERY = 20  # One candidate in this many is measured twice, which shows the noise.
SAVE_SECONDS = 20
SETTINGS = SearchSettings(population=512, generations=1)

Batch = tuple[Tuner, Candidates]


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
    """Measure for `minutes`, or until each workload has `trials`, and add to the file `output`."""
    deadline = time.monotonic() + 60 * minutes
    if (
        not minutes > 0
        or (trials is None and minutes == math.inf)
        or (trials is not None and trials < 1)
    ):
        raise InputError("give a positive number of minutes, or of trials for each workload")
    works = list({work.key: work for work in map(workload, workloads)}.values())
    earlier = Dataset.load(output) if check_writable(output).exists() else Dataset.of([])
    if not isinstance(target, Measurer):
        with Measurer(target) as measurer:
            left = max(deadline - time.monotonic(), 1e-3) / 60
            return collect(
                works,
                measurer,
                output,
                minutes=left,
                trials=trials,
                model=model,
                seed=seed,
                report=report,
            )
    with Database() as database:
        for record in earlier:
            database.add(record)
        guide = default_model(target.target) if model is None else get_model(model)
        campaign = _Campaign(target, database, deadline, trials or math.inf)
        saved = time.monotonic()
        try:
            start = partial(
                Tuner, model=guide, database=database, seed=seed + len(earlier), settings=SETTINGS
            )
            tuners = [start(work, target.target) for work in works]
            for _ in campaign.run(tuners):
                if time.monotonic() - saved > SAVE_SECONDS:
                    (data := database.dataset()).save(output)
                    report(f"{len(data)} records, {np.isnan(data.seconds).sum()} failed")
                    saved = time.monotonic()
        finally:
            (data := database.dataset()).save(output)
    return data


def looks_ahead(target: Target) -> bool:
    """Choosing and building the next candidates would disturb a CPU's timings, but not a GPU's."""
    return target.is_gpu


class _Campaign:
    def __init__(
        self, measurer: Measurer, database: Database, deadline: float, budget: float
    ) -> None:
        self.measurer, self.database, self.deadline, self.budget = (
            measurer,
            database,
            deadline,
            budget,
        )
        self.measured = itertools.count(1)

    def run(self, tuners: list[Tuner]) -> Iterator[None]:
        """Yields after each record. On a GPU, the next batches are chosen while these are timed."""
        overlap = looks_ahead(self.measurer.target)
        with ThreadPoolExecutor(1) as planner:
            batches = self.plan(tuners, [])
            while batches and time.monotonic() < self.deadline:
                ahead = planner.submit(self.plan, tuners, batches) if overlap else None
                yield from self.measure(batches)
                batches = (ahead and ahead.result()) or self.plan(tuners, [])

    def plan(self, tuners: list[Tuner], under_way: list[Batch]) -> list[Batch]:
        """Batches for the workloads with the fewest trials: enough to keep all builders busy."""
        size, batches = 2 * max(self.measurer.builders, 4), list[Batch]()
        if not self.measurer.target.is_gpu and self.deadline == math.inf:
            size = LARGEST_HEAT  # Times of one heat compare best, and nothing cuts this one short.
        busy = [tuner for tuner, _ in under_way]
        for tuner in sorted(
            (t for t in tuners if t not in busy and not t.exhausted), key=lambda t: t.trials
        ):
            if (
                len(batches) == (4 if looks_ahead(self.measurer.target) else 1)
                or time.monotonic() > self.deadline
            ):
                break
            if tuner.trials < self.budget and (
                batch := tuner.ask(
                    int(min(size, self.budget - tuner.trials)), self.budget, RANDOM_SHARE
                )
            ):
                batches.append((tuner, batch))
        return batches

    def measure(self, batches: list[Batch]) -> Iterator[None]:
        jobs = []
        for tuner, batch in batches:
            for candidate in batch:
                jobs += [
                    (tuner, candidate, False),
                    *[(tuner, candidate, True)] * (next(self.measured) % REPEAT_EVERY == 0),
                ]
        # A repeat goes to the end of its workload's batch, away from its first measurement.
        order = {tuner: number for number, (tuner, _) in enumerate(batches)}
        jobs.sort(key=lambda job: (order[job[0]], job[2]))
        with closing(self.measurer.measure([candidate for _, candidate, _ in jobs])) as results:
            for (tuner, candidate, repeat), result in zip(jobs, results, strict=True):
                tuner.add(candidate, result, "repeat") if repeat else tuner.tell(
                    [candidate], [result]
                )
                self.time_vendor(tuner)
                yield
                if time.monotonic() > self.deadline:
                    return

    def time_vendor(self, tuner: Tuner) -> None:
        if has_vendor(tuner.workload) and all(
            record.origin != "vendor" for record in tuner.records
        ):
            (result,) = self.measurer.compare([tuner.workload], rounds=1)
            tuner.add(
                Candidate(Sketch(Schedule.of(tuner.workload), tuner.target)), result, "vendor"
            )
