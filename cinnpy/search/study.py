"""One problem's history: ask, tell, best. Every search in cinnpy is a study."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from cinnpy.data import Database, Dataset, Record
from cinnpy.data.purpose import Purpose
from cinnpy.data.ranking import CHANGED, Results
from cinnpy.errors import InputError, SetupError
from cinnpy.measure import Measurement
from cinnpy.measure.runner import reported
from cinnpy.models import CostModel, get_model
from cinnpy.models.knob_model import KnobModel
from cinnpy.models.priors import task_priors
from cinnpy.search.history import History, Proposal
from cinnpy.search.ledger import Ledger
from cinnpy.search.problems import Problem
from cinnpy.search.registry import EVOLUTION, get_strategy, name_of
from cinnpy.search.settings import SearchSettings
from cinnpy.search.strategies import Strategy
from cinnpy.space import Candidate, Candidates, KnobSpace
from cinnpy.space.template import task_of

# A strategy that only repeats itself is given up. One that retraces an earlier run is not.
MOST_STALE_PROPOSALS = 200


class Study:
    """One task's search. It starts from the database's records, and sees what other runs add."""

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
        if not isinstance(settings, SearchSettings | None):
            raise InputError(f"settings must be a SearchSettings, not {settings!r}")
        self.problem = problem
        self.task = problem.task
        self.space = problem.space
        self.settings = settings or problem.settings
        self._given_model = None if model is None else get_model(model, problem.features)
        self._strategy, self._strategy_name = get_strategy(strategy), name_of(strategy)
        self._rng = np.random.default_rng(seed)
        self._origins: dict[int, str] = {}  # For candidates that were asked for, and not yet told.
        self._twins: set[int] = set()  # The keys of candidates whose source has been tried.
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
        """Return the records that count, of these purposes or of all.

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
        """Return each candidate's latest record, the best first. One that ever failed is out."""
        return list(self._current().ranking)

    @property
    def best(self) -> Record | None:
        """The record of the winner so far; None until something has worked."""
        return next(iter(self._current().ranking), None)

    @property
    def history(self) -> History:
        """The trials, the settings and the model, as a strategy is given them."""
        ledger, reserved = self._current(), frozenset(self.database.claimed(self.task))
        trials, ranking = list(ledger.trials), ledger.ranking_of_trials
        barred = ledger.tried | self._twins if self._twins else ledger.tried
        return History(trials, ranking, reserved, self.settings, barred, self.updated_model)

    def ask(
        self, count: int | None = None, budget: float = math.inf, eps: float | None = None
    ) -> Candidates:
        """Return new candidates, reserved for this run, up to the task's `budget` of trials.

        `eps` stands in for that of the settings.
        """
        count = self.settings.batch if count is None else count
        if not isinstance(count, int | np.integer) or count < 0:
            raise InputError(f"the count must be an integer from 0 up, not {count!r}")
        proposed = self.propose(count, eps)
        self.exhausted = len(proposed) < count
        return self.reserve(proposed, budget)

    def ask_for_new_sources(
        self, count: int, budget: float, source_of: Callable[[Candidate], str]
    ) -> Candidates:
        """Like `ask`, but pass over a candidate whose source is that of a trial, or of another.

        Many knobs change nothing, such as an unrolling limit that no loop reaches. `source_of`
        gives a digest of a candidate's source, or "" if there is none.
        """
        sources = {record.measurement.source_hash for record in self._current().trials}
        chosen: list[Candidate] = []
        while len(chosen) < count and (proposed := self.propose(count - len(chosen), None, chosen)):
            for candidate in proposed:
                if (source := source_of(candidate)) and source in sources:
                    self._twins.add(candidate.key)
                else:
                    sources.add(source)
                    chosen.append(candidate)
        self.exhausted = len(chosen) < count
        return self.reserve(Candidates.of(chosen), budget)

    def reserve(self, candidates: Candidates, budget: float = math.inf) -> Candidates:
        """Reserve and return the candidates that nobody has tried or reserved, up to `budget`."""
        with self.database.transaction():  # No other process may add a trial in between.
            tried = self._current().tried
            return self.database.claim(self.task, self.run, candidates, budget, tried)

    def propose(
        self, count: int, eps: float | None = None, chosen: Sequence[Candidate] = ()
    ) -> Candidates:
        """Return what `ask` would give beside those already `chosen`, without reserving it."""
        history, name = self.history.reserving(Candidates.of(chosen)), self._strategy_name
        if eps is not None:
            history = replace(history, settings=replace(self.settings, eps=eps))
        for _ in range(MOST_STALE_PROPOSALS if count else 0):
            given = _listed(self._strategy.propose(self.space, history, count, self._rng))
            proposals = [x if isinstance(x, Proposal) else Proposal(x, name) for x in given]
            proposed = self._own([x.candidate for x in proposals], f"the strategy {name} proposed")
            if (new := history.unseen(proposed)) or not proposed:
                origins = dict(zip(proposed.keys.tolist(), proposals, strict=True))
                self._origins |= {key: origins[key].origin for key in new[:count].keys.tolist()}
                return new[:count]
        return Candidates.of([])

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

    @cached_property
    def model(self) -> Any:
        """The cost model. The default one is made only when something asks for it."""
        return self.problem.model_from(self._given_model)

    def updated_model(self) -> Any:
        """Tell the model of the trials that it has not seen, and return it."""
        if new := self._current().trials[self._taught :]:
            seconds = np.array([record.measurement.seconds for record in new])
            self.model.update(Candidates.of(record.candidate for record in new), seconds)
            self._taught += len(new)
        return self.model

    def catch_up(self) -> None:
        """Update a model that the caller gave with the trials that it has not seen."""
        if self._given_model is not None:
            self.updated_model()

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
            self.model = KnobModel(
                self.space.table, [*self.model.priors, *old_times], self.model.guess
            )

    def _own(self, given: list[Any], who: str, may_break_limits: bool = False) -> Candidates:
        own = []
        for each, adopted in zip(given, self.problem.adopt(given), strict=True):
            is_of_task = isinstance(each, Candidate) and task_of(each.template) == self.task
            if not adopted and not (may_break_limits and is_of_task):
                raise InputError(f"{who} {each}, which is not one of {self.problem.name}")
            own.append(adopted or each)
        return Candidates.of(own)


def _listed(given: Any) -> list[Any]:
    """Return a list of candidates or configs, from one of them, several, a dataset, or None."""
    if isinstance(given, Mapping | Proposal) or not isinstance(given, Iterable):
        return [] if given is None else [given]
    return list(given.candidates if isinstance(given, Dataset) else given)
