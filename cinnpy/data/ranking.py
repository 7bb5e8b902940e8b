"""Ranks a task's records. Every part of cinnpy names a winner by this one rule.

A search ends with a final, in which its fastest candidates are timed again, in turns. The final's
times outrank those of single trials:

    position  candidate  purpose  seconds
    0         a          trial    1.0      A lucky timing, which the final does not bear out.
    1         b          trial    1.2
    2         c          trial    1.1      It is out, since it failed once.
    3         d          trial    1.25     It never came to the final.
    4         c          final    failed
    5         a          final    1.4
    6         b          final    1.3

The ranking is 6, 5, 3. One more trial would put the final out of date, and make it 3, 6, 5.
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

# A wrong result or a broken limit is the candidate's fault. These outcomes may be the machine's.
SUSPECT_OUTCOMES = ("build_error", "run_error", "crash", "timeout")
MACHINE_FAULTS = re.compile("No space left on device|Disk quota exceeded|Too many open files")

# The origins of two kinds of repeat that test a user's function, and do not rank their candidate.
CHECK = "check"  # It tested whether the function still works, and still takes as long.
CHANGED = "changed"  # It showed that the function has changed, so earlier records are outdated.


def may_be_spurious(failure: Measurement) -> bool:
    """Return whether a fault of the machine, or of a user's function, can cause this result."""
    return _may_be_spurious(failure.outcome, failure.message)


def _may_be_spurious(outcome: str, message: str) -> bool:
    return outcome in SUSPECT_OUTCOMES or (outcome == "unknown" and message.startswith(NO_TIME))


@dataclass(frozen=True)
class Results:
    """The fields of one task's records that the ranking reads, as columns, oldest first."""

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

    def spurious_failures(self) -> np.ndarray:
        """Return a mask of the failures that the environment may have caused, not the candidate.

        A failure is blamed on its candidate only if something worked later in the same run, or in
        the same heat (a group that is timed in turns). A full disk is never blamed on it, nor is a
        build error if it was built before.
        """
        works = (self.outcome == "ok") & (self.subject == Subject.CANDIDATE)
        last_success = {self.run[row]: row for row in np.flatnonzero(works)}
        first_success = {self.key[row]: row for row in np.flatnonzero(works)[::-1]}
        working_heats = set(self.heat[works]) - {""}
        spurious = np.zeros(len(self.key), bool)
        for row in np.flatnonzero((self.outcome != "ok") & (self.run != "")):
            outcome, message = self.outcome[row], self.message[row] or ""
            if _may_be_spurious(outcome, message):
                heat_failed = self.heat[row] not in working_heats
                spurious[row] = (
                    (last_success.get(self.run[row], -1) < row and heat_failed)
                    or bool(MACHINE_FAULTS.search(message))
                    or (outcome == "build_error" and first_success.get(self.key[row], row) < row)
                )
        return spurious

    def in_last_final(self) -> np.ndarray:
        """Return a mask of the last final's records, all False if the search went on after it."""
        (searched,) = np.nonzero((self.purpose != Purpose.BASELINE) & ~self._repeats(CHECK))
        if not len(searched) or self.purpose[last := searched[-1]] != Purpose.FINAL:
            return np.zeros(len(self.key), bool)
        same_heat = (self.run == self.run[last]) & (self.heat == self.heat[last])
        return same_heat & (self.purpose == Purpose.FINAL)

    def _repeats(self, origin: str) -> np.ndarray:
        return (self.purpose == Purpose.REPEAT) & (self.origin == origin)

    def ranking(self) -> np.ndarray:
        """Return the position of the latest record of each candidate that never failed, best first.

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
        # The fastest of many noisy timings is biased low, so the final's timings come first.
        in_final = self.in_last_final()
        is_unconfirmed = ~(in_final | is_manual) & in_final.any()
        return latest[np.lexsort((self.seconds[latest], is_unconfirmed[latest]))]
