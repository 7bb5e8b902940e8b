"""The task optimizer: the evolved schedule against a manual one and the vendor's library."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from cinnpy.data import Dataset, Record
from cinnpy.data.record import SEARCHED
from cinnpy.errors import CinnpyError, InputError
from cinnpy.ir.serial import digest
from cinnpy.measure import Kernel, Measurer
from cinnpy.measure.kernel import VendorKernel
from cinnpy.measure.vendors import has_vendor
from cinnpy.schedule import Schedule
from cinnpy.search.manual import manual_candidate
from cinnpy.search.result import Contender, TuneResult
from cinnpy.search.tuner import Tuner
from cinnpy.space import Candidate, Sketch

MODES = ("tune", "manual", "library")
SEMI_FINALISTS, FINALISTS, FINAL_ROUNDS = 24, 3, 9
POLL_SECONDS = 0.2

T = TypeVar("T")


def semi_finalists(ranking: list[T]) -> list[T]:
    """The best quarter. Any of them may have lost to a slow spell of the machine."""
    return ranking[: min(max(len(ranking) // 4, FINALISTS), SEMI_FINALISTS)]


class NoKernelError(CinnpyError):
    """Every candidate failed."""


class TaskOptimizer:
    """`mode` is "tune"; "manual", for a task not to be tuned; or "library", for a vendor call."""

    def __init__(self, tuner: Tuner, mode: str = "tune") -> None:
        if mode not in MODES:
            raise InputError(f"a task's mode must be one of {', '.join(MODES)}, not {mode!r}")
        if mode == "library" and not has_vendor(tuner.workload):
            raise InputError(f"no vendor library is registered for {tuner.workload.name}")
        self.tuner, self.mode = tuner, mode
        self.done = mode != "tune"

    def step(self, measurer: Measurer, budget: int, on_trial: Callable[[], object]) -> None:
        """Measure one batch, unless the task has had its budget or its space is used up."""
        tuner = self.tuner
        self._refuse_other_cache_mode(measurer)
        if (left := budget - tuner.trials) <= 0:
            return
        # Early results teach the model the most, so batches start small and grow.
        size = tuner.search.settings.batch * (
            1 if tuner.trials < 4 * tuner.search.settings.batch else 2
        )
        batch = tuner.ask(min(left, size), budget)
        for candidate, result in zip(batch, measurer.measure(batch), strict=True):
            tuner.tell([candidate], [result])
            on_trial()
        if not batch and tuner.database.claimed(tuner.task):
            time.sleep(POLL_SECONDS)  # Another process is measuring the rest.
        elif not batch and tuner.exhausted:
            self.done = True

    def finish(self, measurer: Measurer) -> TuneResult:
        """Time the finalists again, in turns with the contenders that have no valid time yet."""
        tuner = self.tuner
        self._refuse_other_cache_mode(measurer)
        tuner.catch_up()
        known = {origin: self._latest(origin) for origin in ("manual", "vendor")}
        wanted: dict[str, Candidate] = {}
        if not (known["manual"] and self._current(known["manual"], measurer, self._manual)):
            wanted["manual"] = self._manual
        if has_vendor(tuner.workload) and not known["vendor"]:
            wanted["vendor"] = Candidate(Sketch(Schedule.of(tuner.workload), tuner.target))
        while (finalists := self._finalists(measurer)) or wanted:
            entries = [*(("repeat", candidate) for candidate in finalists), *wanted.items()]
            subjects = [tuner.workload if origin == "vendor" else c for origin, c in entries]
            results = measurer.compare(subjects, rounds=FINAL_ROUNDS)
            for (origin, candidate), result in zip(entries, results, strict=True):
                tuner.add(candidate, result, origin)
            if not finalists or any(result.ok for result in results[: len(finalists)]):
                break
            wanted = {}
        return self._result(measurer)

    def recall(self) -> TuneResult:
        """With no device: the stored best, or else the model's pick."""
        if self.tuner.best or self.mode != "tune":
            return self._result(None)
        self.tuner.catch_up()
        picks = self.tuner.search.propose(1, eps=0).candidates
        if not picks:
            return self._result(None)
        pick, estimate = picks[0], None
        with suppress(InputError, AttributeError):  # Only some models can estimate seconds.
            estimate = float(self.tuner.model.predict_seconds([pick])[0])
        return self._result(None, Contender("evolved", Kernel(pick), None, "predicted"), estimate)

    @cached_property
    def _manual(self) -> Candidate:
        return manual_candidate(self.tuner.workload, self.tuner.target)

    def _latest(self, origin: str) -> Record | None:
        if origin == "vendor":  # Its record's program is only a stand-in, which has no limits.
            return next((r for r in reversed(self.tuner.records) if r.origin == origin), None)
        return next(reversed(self.tuner.usable([origin])), None)

    def _current(self, record: Record, measurer: Measurer, candidate: Candidate) -> bool:
        """A new code generator or compiler changes the time, so an old record cannot win."""
        measured = record.measurement
        return measured.compiler == measurer.compiler and measured.source_hash == digest(
            candidate.source()
        )

    def _finalists(self, measurer: Measurer) -> list[Candidate]:
        """The best of many noisy timings flatters itself, so the leaders first meet in one heat."""
        settled = self._settled()
        if self.mode != "tune" or (settled and self._current(settled, measurer, settled.candidate)):
            return []
        while ranking := self.tuner.ranking():
            # Times of another day or compiler must not crowd out this run's own leaders.
            own = [record for record in ranking if record.run == self.tuner.run][:FINALISTS]
            leaders = semi_finalists(ranking)
            close = list(dict.fromkeys(record.candidate for record in (*leaders, *own)))
            if len(close) <= FINALISTS:
                return close
            seconds = {}
            for candidate, result in zip(close, measurer.measure(close), strict=True):
                if result.ok:
                    seconds[candidate] = result.seconds
                else:
                    self.tuner.add(candidate, result, "repeat")
            if seconds:
                return sorted(seconds, key=seconds.__getitem__)[:FINALISTS]
        return []

    def _settled(self) -> Record | None:
        """The winner of the last run's final, unless there have been trials since."""
        timed = [r for r in self.tuner.records if r.origin in (*SEARCHED, "repeat")]
        if not timed or timed[-1].origin != "repeat":
            return None
        return next(
            (r for r in self.tuner.ranking() if (r.origin, r.run) == ("repeat", timed[-1].run)),
            None,
        )

    def _refuse_other_cache_mode(self, measurer: Measurer) -> None:
        other = "cold" if measurer.timing.cache == "warm" else "warm"
        if any(f"{other} cache" in record.measurement.method for record in self.tuner.records):
            raise InputError(
                f"this task's records were timed with a {other} cache, "
                "and times of the two modes do not "
                "compare; use that mode, or another database"
            )

    def _result(
        self,
        measurer: Measurer | None,
        pick: Contender | None = None,
        estimate: float | None = None,
    ) -> TuneResult:
        tuner, contenders = self.tuner, [pick] if pick else []

        def contender(name: str, record: Record) -> Contender:
            candidate, measured = record.candidate, record.measurement
            own = measurer.kernel(candidate) if measurer else Kernel(candidate)
            kernel = VendorKernel(tuner.workload, tuner.target) if name == "vendor" else own
            status = (
                measured.outcome
                if not measured.ok
                else "measured"
                if record.run == tuner.run
                else "stored"
            )
            return Contender(name, kernel, measured.seconds if measured.ok else None, status)

        if self.mode == "tune" and (ranking := tuner.ranking()):
            best = self._settled() or ranking[0]
            found = next(
                r
                for r in tuner.records
                if r.origin in SEARCHED and r.candidate.key == best.candidate.key
            )
            contenders.append(replace(contender("evolved", best), run=found.run, trial=found.trial))
        manual, vendor = self._latest("manual"), self._latest("vendor")
        contenders.append(
            contender("manual", manual)
            if manual
            else Contender("manual", Kernel(self._manual), None, "unmeasured")
        )
        if vendor:
            contenders.append(contender("vendor", vendor))
        elif self.mode == "library":
            contenders.append(
                Contender("vendor", VendorKernel(tuner.workload, tuner.target), None, "unmeasured"),
            )
        rejected = getattr(tuner.space, "rejected", {})
        result = TuneResult(
            {c.name: c for c in contenders},
            tuner.trials,
            tuner.new_trials,
            Dataset.of(tuner.records),
            rejected,
            estimate,
            self.mode,
        )
        if result.seconds is None and result.best.status not in ("predicted", "unmeasured"):
            failures = [r.measurement for r in tuner.records if not r.measurement.ok]
            counts = ", ".join(
                f"{n} {outcome}" for outcome, n in Counter(m.outcome for m in failures).items()
            )
            raise NoKernelError(
                f"no candidate for {tuner.workload.name} worked ({counts}); "
                f"the first said: {failures[0].message[:300]}"
            )
        return result
