"""What a search asks of whatever times its candidates."""

import math
import statistics
import uuid
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from cinnpy.errors import InputError
from cinnpy.measure.outcome import Measurement, is_number
from cinnpy.space import Candidate


class Runner(ABC):
    """Candidates in, measurements out. The attributes are the conditions that it times under."""

    cache = ""  # "warm" or "cold", if it is known. Times of the two do not compare.
    compiler = ""
    devices = 1  # It has work for them all if a batch has this many candidates.
    skips_twins = False  # Whether a search should pass over candidates whose source it has timed.
    batches_at_once = 1  # With more, `measure` is called from that many threads.

    @abstractmethod
    def measure(self, candidates: Sequence[Candidate]) -> Generator[Measurement]:
        """One result for each candidate, in order, as soon as it is known."""

    def compare(self, subjects: Sequence[Candidate], *, rounds: int) -> list[Measurement]:
        """The median time of each, over some rounds in which they take turns."""
        by_round = [list(self.measure(subjects)) for _ in range(rounds)]
        return pooled([list(results) for results in zip(*by_round, strict=True)])

    def source_hash(self, candidate: Candidate) -> str:
        """What a measurement of this candidate would now have in that field."""
        return ""

    def would_repeat(self, candidate: Candidate, measured: Measurement) -> bool:
        """Whether it would time the same code. A new compiler or generator changes the time."""
        now = self.compiler, self.source_hash(candidate)
        return (measured.compiler, measured.source_hash) == now


def new_heat() -> str:
    """A name for some measurements that are taken in turns."""
    return uuid.uuid4().hex[:8]


def pooled(by_subject: Sequence[Sequence[Measurement]]) -> list[Measurement]:
    """One result for each subject's rounds, all in one heat."""
    heat = new_heat()
    return [replace(_median(rounds), heat=heat) for rounds in by_subject]


def _median(rounds: Sequence[Measurement]) -> Measurement:
    if failures := [result for result in rounds if not result.ok]:
        return failures[0]
    times = tuple(result.seconds for result in rounds)
    method = f"{rounds[-1].method}, median of {len(rounds)} rounds in turns"
    return replace(rounds[-1], seconds=statistics.median(times), timings=times, method=method)


def reported(result: Any, method: str) -> Measurement:
    """What a user's own code gave for a candidate: a Measurement, or seconds, or NaN or None."""
    if isinstance(result, Measurement):
        return result
    if hasattr(result, "item") and math.prod(result.shape) == 1:  # Of NumPy, PyTorch or CuPy.
        result = result.item()
    if not (result is None or is_number(result) or isinstance(result, Decimal)):
        raise InputError(f"a time must be a number of seconds, not a {type(result).__name__}")
    seconds = math.nan if result is None else float(result)
    if math.isnan(seconds) or seconds == math.inf:
        return Measurement("unknown", message=f"the caller reported a failure, as {result}")
    return Measurement("ok", seconds, (seconds,), method=method)
