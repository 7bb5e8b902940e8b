"""Handing results over: a kernel that can run here is checked first, unless this run timed it.

A model's pick has never run. A stored best ran under whatever compiler there was then, and a told
time says nothing of the results. One that fails gives way to the next, and the manual schedule
comes last.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import closing

from cinnpy.measure import Measurement
from cinnpy.measure.checker import Checker
from cinnpy.targets import Target
from cinnpy.tuning.result import UNTRIED, Contender, TuneResult

# Makes a task's result without the candidates that have failed, which are given by their keys.
MakeResult = Callable[[dict[int, Measurement]], TuneResult]


def checked_results(makers: Sequence[MakeResult], target: Target) -> list[TuneResult]:
    """Return each task's result, made again until its kernel passes the check."""
    refused: list[dict[int, Measurement]] = [{} for _ in makers]
    results: dict[int, TuneResult] = {}
    waiting = list(range(len(makers)))
    with closing(Checker(target)) as checker:
        while waiting:  # It ends, since a task with nothing left to offer raises NoKernelError.
            results |= {task: makers[task](refused[task]) for task in waiting}
            entries = [(task, each) for task in waiting for each in _unchecked(results[task])]
            failures = checker.check([contender.kernel for _, contender in entries])
            failed = [(*entry, x) for entry, x in zip(entries, failures, strict=True) if x]
            for task, contender, failure in failed:
                refused[task][contender.candidate.key] = failure
            waiting = list(dict.fromkeys(task for task, _, _ in failed))
    for task, result in results.items():
        if first := next(iter(refused[task].values()), None):
            warnings.warn(
                f"the first choice for {result.candidate.template.name} failed the check, so "
                f"another kernel took its place ({first.outcome}: {first.message[:300]})",
                stacklevel=3,
            )
    return list(results.values())


def _unchecked(result: TuneResult) -> list[Contender]:
    """Return the best and the winner, where they need the check."""
    best, winner = result.best, result.winner
    needed = [] if best.status == "measured" and best.kernel.binary else [best]
    return [*needed, winner] if winner.name == "vendor" and winner.status in UNTRIED else needed
