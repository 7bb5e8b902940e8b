"""Which of a task's records is the best. Every part of cinnpy asks here.

    position  candidate  purpose  seconds
    0         a          trial    1.0      A lucky timing, which the final does not bear out.
    1         b          trial    1.2
    2         c          trial    1.1      It is out, since it failed once.
    3         d          trial    1.25     It never came to the final.
    4         c          final    failed
    5         a          final    1.4
    6         b          final    1.3

The ranking is 6, 5, 3. After one more trial there is no verdict any more, and it is 3, 6, 5.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from cinnpy.data.purpose import Purpose
from cinnpy.data.record import Record
from cinnpy.measure.outcome import NO_TIME, Measurement
from cinnpy.space.template import Subject

# A wrong result or a broken limit is the candidate's own doing. These may be the machine's.
DOUBTFUL = ("build_error", "run_error", "crash", "timeout")
MACHINE_FAULTS = re.compile("No space left on device|Disk quota exceeded|Too many open files")

# The origins of two kinds of repeat that test a user's function, and do not rank their candidate.
CHECK = "check"  # It was to show whether the function still works, and still takes as long.
CHANGED = "changed"  # It showed that the function has changed, so earlier records are outdated.


def may_be_set_up(failure: Measurement) -> bool:
    """Return whether a fault of the machine, or of a user's function, can cause this result."""
    return _may_be_set_up(failure.outcome, failure.message)


def _may_be_set_up(outcome: str, message: str) -> bool:
    return outcome in DOUBTFUL or (outcome == "unknown" and message.startswith(NO_TIME))


@dataclass(frozen=True)
class Results:
    """One task's records as columns, oldest first."""

    key: np.ndarray
    seconds: np.ndarray
    outcome: np.ndarray
    purpose: np.ndarray
    subject: np.ndarray
    run: np.ndarray
    heat: np.ndarray
    origin: np.ndarray
    message: np.ndarray

    @staticmethod
    def of(records: Sequence[Record]) -> Results:
        return Results(
            key=np.array([r.candidate.key for r in records], np.uint64),
            seconds=np.array([r.measurement.seconds for r in records], float),
            outcome=np.array([r.measurement.outcome for r in records], object),
            purpose=np.array([r.purpose for r in records], object),
            subject=np.array([r.subject for r in records], object),
            run=np.array([r.run for r in records], object),
            heat=np.array([r.measurement.heat for r in records], object),
            origin=np.array([r.origin for r in records], object),
            message=np.array([r.measurement.message for r in records], object),
        )

    def __getitem__(self, rows: np.ndarray) -> Results:
        return Results(*(getattr(self, field.name)[rows] for field in fields(self)))

    def excused(self) -> np.ndarray:
        """Whether each is a failure that says more about its run's set-up than about the candidate.

        A failure counts against its candidate only if something worked after it in the same run,
        or in turns with it. A full disk never counts, nor does a build error of a candidate that
        was built before.
        """
        works = (self.outcome == "ok") & (self.subject == Subject.CANDIDATE)
        last_success = {self.run[row]: row for row in np.flatnonzero(works)}
        first_success = {self.key[row]: row for row in np.flatnonzero(works)[::-1]}
        working_heats = set(self.heat[works]) - {""}
        excused = np.zeros(len(self.key), bool)
        for row in np.flatnonzero((self.outcome != "ok") & (self.run != "")):
            outcome, message = self.outcome[row], self.message[row] or ""
            if _may_be_set_up(outcome, message):
                is_alone = self.heat[row] not in working_heats
                excused[row] = (
                    (last_success.get(self.run[row], -1) < row and is_alone)
                    or bool(MACHINE_FAULTS.search(message))
                    or (outcome == "build_error" and first_success.get(self.key[row], row) < row)
                )
        return excused

    def verdict(self) -> np.ndarray:
        """Whether each is of the last final. None is if the search went on after it."""
        (searched,) = np.nonzero((self.purpose != Purpose.BASELINE) & ~self._repeats(CHECK))
        if not len(searched) or self.purpose[last := searched[-1]] != Purpose.FINAL:
            return np.zeros(len(self.key), bool)
        same_heat = (self.run == self.run[last]) & (self.heat == self.heat[last])
        return same_heat & (self.purpose == Purpose.FINAL)

    def _repeats(self, origin: str) -> np.ndarray:
        return (self.purpose == Purpose.REPEAT) & (self.origin == origin)

    def ranking(self) -> np.ndarray:
        """The position of each sound candidate's latest record, the best first.

        The manual schedule takes part with its latest record. The vendor's library does not.
        """
        is_outdated = np.logical_or.accumulate(self._repeats(CHANGED)[::-1])[::-1]
        is_own = (self.subject == Subject.CANDIDATE) & ~is_outdated & ~self._repeats(CHECK)
        is_manual = is_own & (self.purpose == Purpose.BASELINE)
        counts = is_own & ~is_manual
        counts[np.flatnonzero(is_manual)[-1:]] = True
        failed = self.key[counts & (self.outcome != "ok")]
        newest_first = np.flatnonzero(counts & ~np.isin(self.key, failed))[::-1]
        latest = np.sort(newest_first[np.unique(self.key[newest_first], return_index=True)[1]])
        # The best of many noisy timings flatters itself. Those of a final were taken with care.
        verdict = self.verdict()
        is_unconfirmed = ~(verdict | is_manual) & verdict.any()
        return latest[np.lexsort((self.seconds[latest], is_unconfirmed[latest]))]
