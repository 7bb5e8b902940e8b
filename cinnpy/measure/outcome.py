"""What came of trying a candidate."""

import math
from dataclasses import dataclass
from numbers import Real

from cinnpy.errors import InputError

OUTCOMES = (
    "ok",
    "wrong_result",
    "build_error",
    "run_error",
    "crash",
    "timeout",
    "invalid",
    "unknown",
)
NO_TIME = "the function returned no time"  # How the message of such a failure begins.


def is_number(value: object) -> bool:
    """Return whether it is a real number. Python counts True as one, and this does not."""
    return isinstance(value, Real) and not isinstance(value, bool)


@dataclass(frozen=True)
class Measurement:
    """What came of trying a candidate: a time, or else a failure's outcome and message."""

    outcome: str
    seconds: float = math.nan
    timings: tuple[float, ...] = ()  # The raw samples, in seconds for one call.
    message: str = ""
    method: str = ""  # The clock, the statistic and the state of the cache.
    machine: str = ""  # The host and device that took the time.
    compiler: str = ""
    source_hash: str = ""
    registers: int | None = None
    spilled_bytes: int | None = None
    control_seconds: float = math.nan  # A fixed kernel's time just before, which shows drift.
    heat: str = ""  # Equal for measurements that were taken in turns, and so compare best.
    cache: str = ""  # warm or cold, if it is known.

    def __post_init__(self) -> None:
        if self.outcome not in OUTCOMES:
            raise InputError(f"unknown outcome {self.outcome!r}; choose from {', '.join(OUTCOMES)}")
        if not is_number(self.seconds):
            raise InputError(f"a time must be a number of seconds, not {self.seconds!r}")
        if not (0 < self.seconds < math.inf if self.ok else math.isnan(self.seconds)):
            raise InputError(f"the outcome {self.outcome} cannot have the time {self.seconds}")

    @property
    def ok(self) -> bool:
        """Whether it gave the right result, and so has a time."""
        return self.outcome == "ok"
