"""Going on from an earlier search of a user's function, which may have changed or crashed since."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from cinnpy.data import Dataset, Record
from cinnpy.data.purpose import Purpose
from cinnpy.data.ranking import CHANGED, CHECK
from cinnpy.measure import Measurement
from cinnpy.measure.function import CannotSend, Function, FunctionRunner, IsolatedRunner
from cinnpy.measure.runner import Runner
from cinnpy.search.study import Study
from cinnpy.space import Candidate, Candidates
from cinnpy.tuning.result import format_seconds

CHECK_TRIES = 3
NEAR = 1.5  # Times within this factor, and the noise, are taken for those of the same function.
DIED = "the process died while it was running this config"


def check_winner(study: Study, runner: Runner) -> Record | None:
    """Time the stored winner again, and return the new record if it is near the stored time.

    If it is not, the records so far become outdated: the study starts afresh, with them as a prior.
    """
    best = study.best
    if best is None or study.database.is_running(best.run):
        return None
    results: list[Measurement] = []
    for _ in range(CHECK_TRIES):
        # With a claim, the next run knows of it if this call kills the process.
        study.database.claim(study.task, study.run, Candidates.of(best.candidate))
        results += runner.measure([best.candidate])
        if results[-1].ok and _is_near(best.measurement.seconds, results):
            return study.add(best.candidate, results[-1], CHECK, purpose=Purpose.REPEAT)
    now = next((result for result in results if result.ok), results[-1])
    with study.database.transaction():
        # Another process may have seen the change first, and its new records must stay.
        is_news = any(record is best for record in study.counted())
        study.add(best.candidate, now, CHANGED if is_news else CHECK, purpose=Purpose.REPEAT)
    found = f"takes {format_seconds(now.seconds)}" if now.ok else f"fails with {now.message}"
    warnings.warn(
        f"the stored winner of {study.problem.name} took "
        f"{format_seconds(best.measurement.seconds)}, and now {found}. "
        "The search starts afresh, with the old records as a prior",
        stacklevel=3,
    )
    return None


def _is_near(stored: float, results: list[Measurement]) -> bool:
    """Return whether noise can explain the stored time. The new times' spread shows the noise."""
    times = [result.seconds for result in results if result.ok]
    allowed = NEAR * max(times) / min(times)
    return min(times) / allowed <= stored <= max(times) * allowed


def since_last_change(records: Dataset) -> Dataset:
    """Return the records of the function as it is now, without the calls that only tested it."""
    origins = records.column("origin")
    is_outdated = np.logical_or.accumulate((origins == CHANGED)[::-1])[::-1]
    return records[~is_outdated & (origins != CHECK)]


def try_abandoned(study: Study, runner: Runner, budget: int) -> Iterator[tuple[Study, Record]]:
    """Run the trials that were under way when an earlier run's process ended."""
    for candidate in _abandoned(study):
        for reserved in study.reserve(Candidates.of(candidate), budget):
            yield study, study.tell([reserved], list(runner.measure([reserved])))[0]


def _abandoned(study: Study) -> list[Candidate]:
    return [each for each in study.problem.adopt(study.database.abandoned(study.task)) if each]


class CarefulRunner(FunctionRunner):
    """Calls the function in this process, unless that may kill it.

    A config that was running when a process died may be guilty, or the victim of an outside kill.
    So it is tried in another process. If it crashes there, all later configs are tried there too.
    """

    def __init__(self, function: Function, study: Study) -> None:
        super().__init__(function)
        self._study = study
        self._suspects = {candidate.key for candidate in _abandoned(study)}
        self._has_crashed = False
        self._isolated: IsolatedRunner | None = None

    def __exit__(self, *_: object) -> None:
        if self._isolated:
            self._isolated.__exit__()

    def measure(self, candidates: Sequence[Candidate]) -> Generator[Measurement]:
        for candidate in candidates:
            is_suspect = candidate.key in self._suspects
            if (is_suspect or self._has_crashed) and (result := self._try_apart(candidate)):
                yield result
            elif is_suspect and self._has_died_before(candidate):
                yield Measurement("crash", message=f"{DIED}, twice")
            else:
                if is_suspect:
                    self._note_death(candidate)
                yield from super().measure([candidate])

    def _try_apart(self, candidate: Candidate) -> Measurement | None:
        """Return None if the function may need something that only this process has."""
        self._isolated = self._isolated or IsolatedRunner(self.function, None, None, "cpu")
        try:
            (result,) = self._isolated.measure([candidate])
        except CannotSend:
            return None
        if result.outcome == "crash" and not self._has_crashed:
            self._has_crashed = True
            warnings.warn(
                f"{candidate.knobs} crashes its process, so this run goes on as with isolate=True",
                stacklevel=2,
            )
        return None if result.outcome == "run_error" else result

    def _has_died_before(self, candidate: Candidate) -> bool:
        return any(
            record.candidate.key == candidate.key and record.measurement.message == DIED
            for record in self._study.records
        )

    def _note_death(self, candidate: Candidate) -> None:
        """Record a config's first crash, which bans nothing, and reserve it for one more try."""
        study = self._study
        self._suspects.remove(candidate.key)
        with study.database.transaction():
            study.add(candidate, Measurement("crash", message=DIED), CHECK, purpose=Purpose.REPEAT)
            study.database.claim(study.task, study.run, Candidates.of(candidate))
