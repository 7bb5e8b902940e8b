"""Schedules that were tuned on another device, such as the CPU that a database was copied from.

A schedule can be compiled for any target of its kind whose limits it keeps. Its time stays behind:
that was another target's. A CPU's is not used with another number of threads, since the best one
for a single thread may leave all the others idle.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from cinnpy.data import Database
from cinnpy.data.ranking import Results
from cinnpy.errors import InputError, ScheduleError
from cinnpy.space import Candidate, Sketch
from cinnpy.targets import Target
from cinnpy.tuning.tuner import Tuner

MOST_BORROWED = 3  # For one task. The later ones stand by, in case the first fails the check.


@dataclass(frozen=True)
class Loan:
    """What other targets' records offer one task."""

    lender: Target  # The one that the records are of.
    candidates: list[Candidate]  # For our target, the best first. Empty if none suits it.


def borrowed_schedules(tuners: Sequence[Tuner], database: Database) -> dict[Tuner, list[Candidate]]:
    """Return the best candidates of each task that only other targets have times for.

    Whoever gives a database expects its tuning, so this says what became of it: a warning, or an
    error if it has these workloads and nothing of it can be used.
    """
    untuned = [tuner for tuner in tuners if not tuner.ranking()]
    stored = sorted(database.tasks()) if untuned else []
    loans = {t: loan for t in untuned if (loan := _loan(t, stored, database))}
    if stored and not loans and not any(tuner.records for tuner in tuners):
        _warn(f"{_name(database)} has no time for these workloads, so no kernel is tuned")
    used = [loan for loan in loans.values() if loan.candidates]
    unusable = [loan for loan in loans.values() if not loan.candidates]
    if used:
        _warn(
            f"{len(used)} of {len(tuners)} workloads take their schedules from {_lenders(used)}, "
            f"as {_name(database)} has no times for {tuners[0].target.key}; "
            "tuning on this target may find faster ones"
        )
    if unusable:
        problem = (
            f"{_name(database)} has {len(unusable)} of {len(tuners)} workloads tuned only for "
            f"{_lenders(unusable)}, and those schedules do not suit {tuners[0].target.key}"
        )
        if not used and len(untuned) == len(tuners):
            lender = unusable[0].lender
            name = lender.key if lender.is_gpu else f"cpu:{lender.cores}"
            raise InputError(f"{problem}; name the target {name}, tune again, or give no database")
        _warn(f"{problem}, so those are not tuned")
    return {tuner: loan.candidates for tuner, loan in loans.items()}


def _loan(tuner: Tuner, stored: Sequence[str], database: Database) -> Loan | None:
    """Return the best schedules of the most similar target that has any that fit."""
    rankings = []
    for task in stored:
        if task.startswith(f"{tuner.workload.key}@") and task != tuner.task:
            records = database.records(task)
            if ranked := [
                records[position].candidate for position in Results.of(records).ranking()
            ]:
                rankings.append(ranked)
    rankings.sort(key=lambda ranked: _distance(ranked[0].sketch.target, tuner.target))
    loans = (Loan(ranked[0].sketch.target, _moved(ranked, tuner)) for ranked in rankings)
    fitting = next((loan for loan in loans if loan.candidates), None)
    return fitting or (Loan(rankings[0][0].sketch.target, []) if rankings else None)


def _distance(other: Target, ours: Target) -> tuple[bool, bool, bool, float]:
    ratio = max(other.cores / ours.cores, ours.cores / other.cores)
    return other.kind != ours.kind, other.name != ours.name, other.arch != ours.arch, ratio


def _moved(ranked: Sequence[Candidate], tuner: Tuner) -> list[Candidate]:
    """Return the first few that the tuner's target can run, and that never failed on it."""
    theirs, ours = ranked[0].sketch.target, tuner.target
    if theirs.is_gpu != ours.is_gpu or not (ours.is_gpu or theirs.cores == ours.cores):
        return []
    failed = {record.candidate.key for record in tuner.counted() if not record.measurement.ok}
    moved: list[Candidate] = []
    for each in ranked:
        if len(moved) == MOST_BORROWED:
            break
        try:
            candidate = Candidate(Sketch(each.sketch.schedule, ours), each.values)
            candidate.source()  # Generating it enforces the target's limits.
        except ScheduleError:
            continue
        if candidate.key not in failed:
            moved.append(candidate)
    return moved


def _lenders(loans: Sequence[Loan]) -> str:
    return ", ".join(sorted({loan.lender.key for loan in loans}))


def _name(database: Database) -> str:
    return str(database.path or "the database")


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)
