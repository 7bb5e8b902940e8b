"""Which of a table's columns are no knobs: labels, and results that give the time away."""

import re
from collections.abc import Sequence

import numpy as np

from cinnpy.data.knob_records import Trial

FEW_ROWS = 16  # Up to so many, a real knob may well take a new value in each.
MANY_ROWS = 256  # Past so many, a feature for each row is too costly to keep.
LABEL_SHARE = 0.9  # Of the rows, that must differ in a column for it to be a label or a result.
ROUNDING = 1.02  # How far the product of two printed numbers may stray from a constant.
RESULT_NAME = re.compile(
    r"flop|/s|per.?s(ec|\b)|bandwidth|throughput|speedup|time|latency|valid|correct|error|passed"
)


def spare_labels(trials: Sequence[Trial], knobs: Sequence[str]) -> list[str]:
    """Columns that only name each row, and are better left out.

    A model gets a feature for each text that a knob takes. With a new text in each row it learns
    nothing, and its work grows with the square of the rows. But the text may be all that tells
    two configs apart, so it stays where that is cheap, or where no other column varies.
    """
    labels = [knob for knob in knobs if _is_label(trials, knob)]
    others = [knob for knob in knobs if knob not in labels]
    is_costly = len(trials) > MANY_ROWS and _count_configs(trials, others) > 1
    return labels if is_costly or tell_rows_apart(trials, others) else []


def tell_rows_apart(trials: Sequence[Trial], knobs: Sequence[str]) -> bool:
    """Whether nearly every row has its own values of these knobs."""
    return _count_configs(trials, knobs) >= LABEL_SHARE * len(trials)


def _count_configs(trials: Sequence[Trial], knobs: Sequence[str]) -> int:
    return len({tuple(trial.config[knob] for knob in knobs) for trial in trials})


def doubts(trials: Sequence[Trial], knobs: Sequence[str]) -> list[str]:
    """What a user should know before a model learns from these knobs."""
    found = []
    if results := [knob for knob in knobs if _is_result(trials, knob)]:
        found.append(
            f"{', '.join(results)} may be measured and not chosen, and as a knob would give the "
            "time away; name the true knobs with --knob"
        )
    for knob in knobs:
        worded = [trial for trial in trials if isinstance(trial.config[knob], str)]
        if _is_label(trials, knob):
            found.append(
                f"{knob} has a new text in nearly every row, which makes training slow and "
                "teaches nothing; leave it out with --knob, or give each knob a column"
            )
        elif 0 < len(worded) < len(trials):
            found.append(
                f"{knob} has {worded[0].config[knob]!r} on line {worded[0].line} among its "
                "numbers, so all its values count as labels with no order"
            )
        elif twins := _spelled_twice({str(trial.config[knob]) for trial in worded}):
            found.append(f"{knob} has {twins[0]!r} and {twins[1]!r}, which count as two values")
    return found


def _spelled_twice(texts: set[str]) -> tuple[str, str] | None:
    """Two that differ only in their case or by a full stop."""
    seen: dict[str, str] = {}
    for text in sorted(texts):
        if (first := seen.setdefault(text.lower().rstrip("."), text)) != text:
            return first, text
    return None


def _is_label(trials: Sequence[Trial], knob: str) -> bool:
    texts = {trial.config[knob] for trial in trials if isinstance(trial.config[knob], str)}
    return len(texts) > FEW_ROWS and len(texts) >= LABEL_SHARE * len(trials)


def _is_result(trials: Sequence[Trial], knob: str) -> bool:
    """It is named as one, or follows the time in proportion, or is a new fraction in each row."""
    timed = [t for t in trials if t.measurement.ok and not isinstance(t.config[knob], str)]
    values = np.array([trial.config[knob] for trial in timed], float)
    seconds = np.array([trial.measurement.seconds for trial in timed])
    distinct = len(set(values))
    if distinct < 2:
        return False
    if RESULT_NAME.search(knob.lower()):
        return True
    if distinct > 2 and (_is_constant(values * seconds) or _is_constant(values / seconds)):
        return True
    return distinct > FEW_ROWS and distinct >= LABEL_SHARE * len(values) and (values % 1).any()


def _is_constant(values: np.ndarray) -> bool:
    return bool(0 < values.max() <= ROUNDING * values.min())
