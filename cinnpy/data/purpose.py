"""Why a candidate was timed."""

from enum import StrEnum


class Purpose(StrEnum):
    """The reason for a measurement. Only a trial counts towards a task's budget."""

    TRIAL = "trial"  # A search chose it.
    REPEAT = "repeat"  # It was timed again, to see the noise.
    FINAL = "final"  # It was timed in turns with the other leaders, to name the winner.
    BASELINE = "baseline"  # It is the manual schedule, or the vendor's library.
    IMPORTED = "imported"  # Another tuner timed it.
