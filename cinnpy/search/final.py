"""The final times the leading candidates again, since the best of many noisy timings is too low."""

from collections.abc import Mapping
from typing import TypeVar

from cinnpy.data import Record
from cinnpy.data.purpose import Purpose
from cinnpy.data.ranking import Results
from cinnpy.measure.runner import Runner
from cinnpy.search.loop import refuse_other_cache_mode
from cinnpy.search.study import Study
from cinnpy.space import Candidate
from cinnpy.space.template import Subject

SEMI_FINALISTS, FINALISTS, FINAL_ROUNDS = 24, 3, 9

T = TypeVar("T")


def hold_final(study: Study, runner: Runner, rounds: int = FINAL_ROUNDS) -> None:
    """Time the finalists in turns with the baselines that need a time, and store the verdict."""
    baselines = stale_baselines(study, runner)
    while finalists := _finalists(study, runner):
        _time_in_turns(study, runner, finalists, baselines, rounds)
        baselines = {}
    _time_in_turns(study, runner, [], baselines, rounds)


def time_baselines(
    study: Study, runner: Runner, baselines: Mapping[str, Candidate], rounds: int = FINAL_ROUNDS
) -> None:
    """Time only the baselines, for a task that is not searched."""
    _time_in_turns(study, runner, [], baselines, rounds)


def semi_finalists(ranking: list[T]) -> list[T]:
    """Return the best quarter. Any of them may have lost to a slow spell of the machine."""
    return ranking[: min(max(len(ranking) // 4, FINALISTS), SEMI_FINALISTS)]


def latest_baselines(study: Study) -> dict[str, Record]:
    """Return each baseline's latest record, by its origin."""
    return {record.origin: record for record in study.counted(Purpose.BASELINE)}


def stale_baselines(study: Study, runner: Runner) -> dict[str, Candidate]:
    """Return the baselines that have no record, failed in an earlier run, or have new code."""
    known = latest_baselines(study)

    def is_current(origin: str, candidate: Candidate) -> bool:
        record = known.get(origin)
        if record is None or not (record.measurement.ok or record.run == study.run):
            return False
        is_vendor = candidate.template.subject == Subject.VENDOR
        return is_vendor or runner.would_repeat(candidate, record.measurement)

    return {o: c for o, c in study.problem.baselines.items() if not is_current(o, c)}


def _finalists(study: Study, runner: Runner) -> list[Candidate]:
    """None if the last final's verdict still stands."""
    while ranking := list(study.history.ranking):
        leader, records = ranking[0], study.counted()
        verdict = [
            r for r, won in zip(records, Results.of(records).in_last_final(), strict=True) if won
        ]
        if any(r.candidate.key == leader.candidate.key for r in verdict):
            if leader.run == study.run or runner.would_repeat(leader.candidate, leader.measurement):
                return []
        # Times of another day or compiler must not crowd out this run's own leaders.
        own = [record for record in ranking if record.run == study.run][:FINALISTS]
        close = list(
            {r.candidate.key: r.candidate for r in (*semi_finalists(ranking), *own)}.values()
        )
        if len(close) <= FINALISTS:
            return close
        seconds = {}
        for candidate, result in zip(close, runner.measure(close), strict=True):
            if result.ok:
                seconds[candidate] = result.seconds
            else:
                study.add(candidate, result, "repeat", purpose=Purpose.REPEAT)
        if seconds:
            return sorted(seconds, key=seconds.__getitem__)[:FINALISTS]
    return []


def _time_in_turns(
    study: Study,
    runner: Runner,
    finalists: list[Candidate],
    baselines: Mapping[str, Candidate],
    rounds: int,
) -> None:
    entries = [(candidate, "repeat", Purpose.FINAL) for candidate in finalists]
    entries += [(candidate, origin, Purpose.BASELINE) for origin, candidate in baselines.items()]
    if entries:
        refuse_other_cache_mode(study, runner)
        results = runner.compare([candidate for candidate, _, _ in entries], rounds=rounds)
        with study.database.transaction():  # Half a verdict would name the wrong winner.
            for (candidate, origin, purpose), result in zip(entries, results, strict=True):
                study.add(candidate, result, origin, purpose=purpose)
