"""Collecting a dataset: random and model-guided candidates, evenly over many workloads."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from cinnpy.data import Database, Dataset
from cinnpy.data.dataset import DATASET_FILE
from cinnpy.errors import InputError
from cinnpy.files import check_output, has_content, is_stream, locked
from cinnpy.measure import Measurer
from cinnpy.measure.measurer import LARGEST_HEAT
from cinnpy.measure.vendors import has_vendor
from cinnpy.models import CostModel, get_model
from cinnpy.models.registry import default_model
from cinnpy.schedule import Schedule
from cinnpy.search.evolution import SearchSettings
from cinnpy.search.tuner import Tuner
from cinnpy.space import Candidate, Sketch
from cinnpy.targets import Target
from cinnpy.workloads import Workload, workload

RANDOM_SHARE = 0.5
REPEAT_EVERY = 20  # One candidate in this many is measured twice, which shows the noise.
SAVE_SECONDS = 20
SETTINGS = SearchSettings(population=512, generations=1)
SMALLEST_BATCH = 8
BATCHES_AHEAD = 2  # On a GPU, about this many are being built, and as many may wait to be timed.
POLL_SECONDS = 1.0  # How often the deadline is looked at while nothing is ready to be timed.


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
    deadline = time.monotonic() + 60 * minutes
    if (
        not minutes > 0
        or (trials is None and minutes == math.inf)
        or (trials is not None and trials < 1)
    ):
        raise InputError("give a positive number of minutes, or of trials for each workload")
    works = list({work.key: work for work in map(workload, workloads)}.values())
    earlier = _stored(check_output(output, DATASET_FILE))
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
        campaign = _Campaign(target, deadline, trials or math.inf)

        def save() -> Dataset:
            return _add_to_file(output, database.dataset()[len(earlier) :])

        saved = time.monotonic()
        try:
            start = partial(
                Tuner, model=guide, database=database, seed=seed + len(earlier), settings=SETTINGS
            )
            tuners = [start(work, target.target) for work in works]
            with closing(campaign.run(tuners)) as records:
                for _ in records:
                    # A pipe can take only one file, so it waits for the end.
                    if time.monotonic() - saved > SAVE_SECONDS and not is_stream(output):
                        data = save()
                        report(f"{len(data)} records, {np.isnan(data.seconds).sum()} failed")
                        saved = time.monotonic()
        finally:
            data = save()
    return data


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


def looks_ahead(target: Target) -> bool:
    """Choosing and building the next candidates would disturb a CPU's timings, but not a GPU's."""
    return target.is_gpu


@dataclass(eq=False)
class _Batch:
    """Candidates of one workload. They are timed together, so that its arrays are set up once."""

    tuner: Tuner
    candidates: list[Candidate]
    builds: list[Future] = field(default_factory=list)  # Those that were started ahead.

    @property
    def unfinished_builds(self) -> list[Future]:
        return [build for build in self.builds if not build.done()]


class _Campaign:
    """Gives the next batch to the workload with the fewest trials, until time or budget is up."""

    def __init__(self, measurer: Measurer, deadline: float, budget: float) -> None:
        self.measurer = measurer
        self.deadline = deadline
        self.budget = budget  # Trials for each workload.
        self.measured = itertools.count(1)
        self.spent: set[Tuner] = set()  # Those that were asked, and had no candidate left.
        self.batch_size = max(2 * measurer.builders, SMALLEST_BATCH)
        if not measurer.target.is_gpu and deadline == math.inf:
            # Times of one heat compare best, and nothing cuts this one short.
            self.batch_size = LARGEST_HEAT

    def run(self, tuners: list[Tuner]) -> Generator[None]:
        """Yields after each record."""
        if looks_ahead(self.measurer.target):
            yield from self.run_overlapped(tuners)
            return
        while self.has_time() and (tuner := self.next_tuner(tuners)):
            yield from self.measure(self.choose(tuner))

    def run_overlapped(self, tuners: list[Tuner]) -> Iterator[None]:
        """Choose, build and time different batches at once.

        Whichever batch is built first is timed first, so that one slow build holds up neither
        the device nor the other builders.
        """
        queue: list[_Batch] = []
        choosing: Future[_Batch] | None = None
        planner = ThreadPoolExecutor(1)
        try:
            while self.has_time():
                if choosing and choosing.done():
                    queue.append(choosing.result())
                    choosing = None
                building = [build for batch in queue for build in batch.unfinished_builds]
                built = [batch for batch in queue if not batch.unfinished_builds]
                has_room = (
                    len(building) < BATCHES_AHEAD * self.batch_size and len(built) <= BATCHES_AHEAD
                )
                if has_room and not choosing:
                    # A tuner must hear of one batch before it chooses the next.
                    busy = [batch.tuner for batch in queue]
                    if tuner := self.next_tuner([t for t in tuners if t not in busy]):
                        choosing = planner.submit(self.choose_and_build, tuner)
                if built:
                    yield from self.measure(built[0])
                    queue.remove(built[0])
                elif choosing or building:
                    awaited = [*building, choosing] if choosing else building
                    wait(awaited, POLL_SECONDS, FIRST_COMPLETED)
                else:
                    return
        finally:
            planner.shutdown()
            if choosing and not choosing.exception():
                queue.append(choosing.result())
            for batch in queue:  # The caller's measurer may have other work to do.
                for build in batch.builds:
                    build.cancel()

    def has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def next_tuner(self, tuners: list[Tuner]) -> Tuner | None:
        """The one with the fewest trials, of those that can take more."""
        trials = {t: t.trials for t in tuners if not t.exhausted and t not in self.spent}
        wanting = [tuner for tuner in trials if trials[tuner] < self.budget]
        return min(wanting, key=trials.__getitem__, default=None)

    def choose(self, tuner: Tuner) -> _Batch:
        count = int(min(self.batch_size, self.budget - tuner.trials))
        candidates = list(tuner.ask(count, self.budget, RANDOM_SHARE))
        if not candidates:
            self.spent.add(tuner)
        return _Batch(tuner, candidates)

    def choose_and_build(self, tuner: Tuner) -> _Batch:
        batch = self.choose(tuner)
        batch.builds = [self.measurer.start_build(candidate) for candidate in batch.candidates]
        return batch

    def measure(self, batch: _Batch) -> Iterator[None]:
        """Yields after each record. Repeats come last, away from their first measurements."""
        tuner = batch.tuner
        repeats = [c for c in batch.candidates if next(self.measured) % REPEAT_EVERY == 0]
        candidates = [*batch.candidates, *repeats]
        with closing(self.measurer.measure(candidates)) as results:
            for number, (candidate, result) in enumerate(zip(candidates, results, strict=True)):
                if number < len(batch.candidates):
                    tuner.tell([candidate], [result])
                else:
                    tuner.add(candidate, result, "repeat")
                self.time_vendor(tuner)
                yield
                if not self.has_time():
                    return

    def time_vendor(self, tuner: Tuner) -> None:
        """Once for each workload that has a vendor's library."""
        if has_vendor(tuner.workload) and all(
            record.origin != "vendor" for record in tuner.records
        ):
            (result,) = self.measurer.compare([tuner.workload], rounds=1)
            tuner.add(
                Candidate(Sketch(Schedule.of(tuner.workload), tuner.target)), result, "vendor"
            )
