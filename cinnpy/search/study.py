"""One problem's history: ask, tell, best. Every search in cinnpy is a study."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from cinnpy.data import Database, Dataset, Record
from cinnpy.data.purpose import Purpose
from cinnpy.data.ranking import CHANGED, Results
from cinnpy.errors import InputError, SetupError
from cinnpy.measure import Measurement
from cinnpy.measure.runner import reported
from cinnpy.models import CostModel, RandomModel, get_model
from cinnpy.models.knob_model import KnobModel, task_priors
from cinnpy.search.evolution import Evolution
from cinnpy.search.history import History
from cinnpy.search.ledger import Ledger
from cinnpy.search.problems import Problem
from cinnpy.search.settings import SearchSettings
from cinnpy.search.strategies import EVOLUTION, RandomSearch, Strategy, get_strategy, name_of
from cinnpy.space import Candidate, Candidates, KnobSpace
from cinnpy.space.template import task_of

# A strategy that only repeats itself is given up. One that retraces an earlier run is not.
MOST_STALE_PROPOSALS = 200


class Study:
    """Starts from the task's records in the database, and follows what other processes add."""

    def __init__(
        self,
        problem: Problem,
        *,
        strategy: str | Strategy = EVOLUTION,
        model: CostModel | str | Path | None = None,
        database: Database | str | Path | None = None,
        seed: int | None = 0,
        settings: SearchSettings | None = None,
    ) -> None:
        if isinstance(seed, str | float) or (isinstance(seed, int | np.integer) and seed < 0):
            raise InputError(f"the seed must be an integer, 0 or more, not {seed!r}")
        self.problem = problem
        self.task = problem.task
        self.space = problem.space
        self.settings = settings or problem.settings
        self.model: Any = None if model is None else get_model(model, problem.features)
        if strategy == EVOLUTION and isinstance(self.model, RandomModel):
            strategy = "random"
        if strategy == EVOLUTION and self.model is None:
            self.model = problem.default_model()
        self._strategy = get_strategy(strategy) or Evolution(self.model, self.settings)
        self._is_evolution = strategy == EVOLUTION
        self._origin = "model" if self._is_evolution else name_of(strategy)
        self._rng = np.random.default_rng(seed)
        self._random_due = 0.0
        self._origins: dict[int, str] = {}  # Of those that were asked for, and not yet told.
        self.new_trials = 0
        self.exhausted = False  # Whether the last `ask` found fewer than it wanted.

        self.database = database if isinstance(database, Database) else Database(database)
        self._owns_database = self.database is not database
        earlier = self.records
        spurious = Results.of(earlier).spurious_failures()
        self._ledger = Ledger()
        self._taught = 0
        self._take([record for record, no in zip(earlier, spurious, strict=True) if not no])
        self._read = len(earlier)
        self.run = self.database.begin_run(self.task)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        try:
            # A candidate may have called `sys.exit`, so the next run is to know which it was.
            self.database.end_run(self.run, error is None, keep_claims=error is SystemExit)
        except SetupError:
            if error is None:  # Otherwise the first fault is the one to report.
                raise
        finally:
            if self._owns_database:
                self.database.close()

    @property
    def records(self) -> list[Record]:
        """All of the task's records in the database, oldest first."""
        return self.database.records(self.task)

    def counted(self, *purposes: str) -> list[Record]:
        """The records that count, of these purposes or of all.

        Left out are candidates that the limits or the constraints no longer allow, failures of an
        earlier run's set-up, and the times of a function that has changed since.
        """
        records = self._current().records
        return [record for record in records if not purposes or record.purpose in purposes]

    @property
    def trials(self) -> int:
        """How many distinct candidates have been tried, failed ones and earlier runs' included."""
        return len(self._current().tried)

    def ranking(self) -> list[Record]:
        """Each candidate's latest record, the best first. One that ever failed is out."""
        return list(self._current().ranking)

    @property
    def best(self) -> Record | None:
        """The record of the winner so far; None until something has worked."""
        return next(iter(self._current().ranking), None)

    @property
    def history(self) -> History:
        """What a strategy is given."""
        return self._current().history(frozenset(self.database.claimed(self.task)))

    def ask(
        self, count: int | None = None, budget: float = math.inf, eps: float | None = None
    ) -> Candidates:
        """New candidates, reserved for this run, up to the task's `budget` of trials.

        `eps` is the share of them that is drawn at random.
        """
        count = self.settings.batch if count is None else count
        if not isinstance(count, int | np.integer) or count < 0:
            raise InputError(f"the count must be an integer from 0 up, not {count!r}")
        proposed = self.propose(count, eps)
        self.exhausted = len(proposed) < count
        return self.reserve(proposed, budget)

    def reserve(self, candidates: Candidates, budget: float = math.inf) -> Candidates:
        """Those that nobody has tried or reserved, now reserved for this run, up to `budget`."""
        with self.database.transaction():  # No other process may add a trial in between.
            tried = self._current().tried
            return self.database.claim(self.task, self.run, candidates, budget, tried)

    def propose(self, count: int, eps: float | None = None) -> Candidates:
        """What `ask` would give, without reserving it."""
        self.catch_up()
        if eps is None:
            eps = self.settings.eps if self._is_evolution else 0
        self._random_due += count * eps
        at_random = min(int(self._random_due + 1e-9), count)
        self._random_due -= at_random
        history = self.history
        chosen = self._from_strategy(history, count - at_random)
        if self._is_evolution:  # Its model may have no opinion yet.
            at_random = count - len(chosen)
        drawn = RandomSearch().propose(self.space, history.reserving(chosen), at_random, self._rng)
        self._origins |= dict.fromkeys(chosen.keys.tolist(), self._origin)
        self._origins |= dict.fromkeys(drawn.keys.tolist(), "random")
        return Candidates.concat([chosen, drawn])

    def tell(
        self, candidates: Iterable[Any], results: Sequence[float | Measurement] | np.ndarray
    ) -> list[Record]:
        """Record trials. A result is a Measurement, or seconds, or NaN for a failure."""
        population = self._own(_listed(candidates), "tell was given", may_break_limits=True)
        if len(population) != len(results):
            raise InputError(
                f"{len(population)} candidates need as many results, not {len(results)}"
            )
        measurements = [reported(result, method="timed by the caller") for result in results]
        records = []
        with self.database.transaction():  # One write to the disk for them all.
            for candidate, result in zip(population, measurements, strict=True):
                self.new_trials += 1
                origin = self._origins.pop(candidate.key, "told")
                records.append(self.add(candidate, result, origin, self.new_trials, Purpose.TRIAL))
        return records

    def add(
        self,
        candidate: Candidate,
        result: Measurement,
        origin: str,
        trial: int = 0,
        purpose: str = Purpose.TRIAL,
    ) -> Record:
        """Record any measurement of this task, such as a repeat."""
        record = Record(candidate, result, origin, self.run, trial, purpose=purpose)
        self.database.add(record)
        return record

    def catch_up(self) -> None:
        """Give the model the trials that it has not seen."""
        new = self._current().trials[self._taught :]
        if new and self.model is not None:
            seconds = np.array([record.measurement.seconds for record in new])
            self.model.update(Candidates.of(record.candidate for record in new), seconds)
        self._taught += len(new)

    def _current(self) -> Ledger:
        """Return the ledger, with all that this or another process has stored by now."""
        if new := self.database.records(self.task, self._read):
            self._take(new)
            self._read += len(new)
        return self._ledger

    def _take(self, records: list[Record]) -> None:
        """Add records to the ledger. One that says that the function changed starts a new one."""
        adopted = self.problem.adopt([record.candidate for record in records])
        outdated: list[Record] = []
        for record, candidate in zip(records, adopted, strict=True):
            if (record.purpose, record.origin) == (Purpose.REPEAT, CHANGED):
                outdated = self._ledger.trials or outdated
                self._ledger, self._taught = Ledger(), 0
            if candidate:
                self._ledger.add(replace(record, candidate=candidate))
        if outdated and isinstance(self.model, KnobModel) and isinstance(self.space, KnobSpace):
            old_times = task_priors(Dataset.of(outdated), self.space.table)
            self.model.priors = [*self.model.priors, *old_times]
            self.model.forget()

    def _from_strategy(self, history: History, count: int) -> Candidates:
        for _ in range(MOST_STALE_PROPOSALS if count else 0):
            given = self._strategy.propose(self.space, history, count, self._rng)
            proposed = self._own(_listed(given), f"the strategy {self._origin} proposed")
            if (new := history.unseen(proposed)) or not proposed:
                return new[:count]
        return Candidates.of([])

    def _own(self, given: list[Any], who: str, may_break_limits: bool = False) -> Candidates:
        own = []
        for each, adopted in zip(given, self.problem.adopt(given), strict=True):
            is_of_task = isinstance(each, Candidate) and task_of(each.template) == self.task
            if not adopted and not (may_break_limits and is_of_task):
                raise InputError(f"{who} {each}, which is not one of {self.problem.name}")
            own.append(adopted or each)
        return Candidates.of(own)


def _listed(given: Any) -> list[Any]:
    """Candidates or configs, from one of them, several, a dataset, or None."""
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        return [] if given is None else [given]
    return list(given.candidates if isinstance(given, Dataset) else given)
