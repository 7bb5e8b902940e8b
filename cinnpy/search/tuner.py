"""Ask and tell: a search whose every result goes to a database, for those who own their loop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np

from cinnpy.data import Database, Record
from cinnpy.data.record import SEARCHED, task_of
from cinnpy.errors import InputError, SetupError
from cinnpy.measure import Measurement
from cinnpy.models import CostModel, get_model
from cinnpy.models.registry import default_model
from cinnpy.search.evolution import Search, SearchSettings
from cinnpy.space import Candidate, Candidates, Space, search_space
from cinnpy.targets import Target, get_target
from cinnpy.workloads import Workload, workload


class Tuner:
    """Starts from the task's records in the database, and follows what other processes add."""

    def __init__(
        self,
        work: Workload | str,
        target: Target | str = "cpu",
        *,
        model: CostModel | str | Path | None = None,
        database: Database | str | Path | None = None,
        seed: int | None = 0,
        settings: SearchSettings | None = None,
        space: Space | None = None,
    ) -> None:
        self.workload, self.target = workload(work), get_target(target)
        self.task = f"{self.workload.key}@{self.target.key}"
        self.model = default_model(self.target) if model is None else get_model(model)
        self.space = space or search_space(self.workload, self.target)
        self.search = Search(self.space, self.model, seed, settings)
        self.database = database if isinstance(database, Database) else Database(database)
        self._owns_database = self.database is not database
        self.run = self.database.begin_run(self.task)
        self.new_trials = 0
        self.exhausted = False
        self._origins: dict[int, str] = {}
        self._observed = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        try:
            self.database.end_run(self.run, finished=error is None)
        except SetupError:
            if error is None:  # Otherwise the first fault is the one to report.
                raise
        finally:
            if self._owns_database:
                self.database.close()

    @property
    def records(self) -> list[Record]:
        return self.database.records(self.task)

    @property
    def trials(self) -> int:
        """Distinct searched candidates on record, failed ones and earlier runs' included."""
        return len({r.candidate.key for r in self.records if r.origin in SEARCHED})

    def usable(self, origins: Sequence[str]) -> list[Record]:
        """The records of these origins, without those that break the target's present limits."""
        records = [r for r in self.records if r.origin in origins]
        keeps = Candidates.of(r.candidate for r in records).within_limits(self.target)
        return list(compress(records, keeps))

    def ranking(self) -> list[Record]:
        """Each searched candidate's latest record, fastest first. One that ever failed is out."""
        records = self.usable((*SEARCHED, "repeat"))
        searched = {r.candidate.key for r in records if r.origin in SEARCHED}
        sound = searched - {r.candidate.key for r in records if not r.measurement.ok}
        latest = {r.candidate.key: r for r in records if r.candidate.key in sound}
        return sorted(latest.values(), key=lambda record: record.measurement.seconds)

    @property
    def best(self) -> Record | None:
        return next(iter(self.ranking()), None)

    def ask(
        self, count: int | None = None, budget: float = math.inf, eps: float | None = None
    ) -> Candidates:
        """New candidates, reserved for this run, up to the task's `budget` of trials."""
        self.catch_up()
        count = self.search.settings.batch if count is None else count
        proposal = self.search.propose(count, self.database.claimed(self.task), eps)
        self.exhausted = len(proposal.candidates) < count
        self._origins |= zip(proposal.candidates.keys.tolist(), proposal.origins, strict=True)
        return self.database.claim(self.task, self.run, proposal.candidates, budget)

    def tell(
        self, candidates: Sequence[Candidate], results: Sequence[float | Measurement] | np.ndarray
    ) -> None:
        """A result is a Measurement, or the seconds that a candidate took; NaN if it failed."""
        population = Candidates.of(candidates)
        if len(population) != len(results):
            raise InputError(
                f"{len(population)} candidates need as many results, not {len(results)}"
            )
        if any(task_of(candidate.template) != self.task for candidate in population):
            raise InputError(f"a candidate is not one of {self.workload.name} on {self.target.key}")
        for candidate, result in zip(population, [_measurement(r) for r in results], strict=True):
            self.new_trials += 1
            self.add(candidate, result, self._origins.pop(candidate.key, "told"), self.new_trials)

    def add(self, candidate: Candidate, result: Measurement, origin: str, trial: int = 0) -> Record:
        record = Record(candidate, result, origin, self.run, trial)
        self.database.add(record)
        return record

    def catch_up(self) -> None:
        """Give the model the results that it has not seen."""
        records = [r for r in self.records if r.origin in SEARCHED]
        new, self._observed = records[self._observed :], len(records)
        self.search.observe(
            Candidates.of(r.candidate for r in new), [r.measurement.seconds for r in new]
        )


def _measurement(result: float | Measurement) -> Measurement:
    if isinstance(result, Measurement):
        return result
    if result is None or math.isnan(result) or result == math.inf:
        return Measurement("unknown", message="the caller reported a failure")
    return Measurement("ok", float(result), (float(result),), method="timed by the caller")
