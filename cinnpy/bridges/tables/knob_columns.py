"""Finds the columns that are not knobs: row labels, and results that would leak the time."""

import re
import shlex
from collections.abc import Sequence

import numpy as np

from cinnpy.bridges.tables.trials import Trial
from cinnpy.errors import InputError
from cinnpy.tabular.units import units_in

FEW_ROWS = 16  # Up to so many, a real knob may well take a new value in each.
MANY_ROWS = 256  # Past so many, a feature for each row is too costly to keep.
LABEL_SHARE = 0.9  # Of the rows, that must differ in a column for it to be a label or a result.
ROUNDING = 1.02  # How far the product of two printed numbers may stray from a constant.
RESULT_NAME = re.compile(
    r"flop|/s|per.?s(ec|\b)|bandwidth|throughput|speed.?up|slowdown|time(?!step|out)|latency"
    r"|elapsed|duration|valid|correct|error|passed|spill|occupancy|efficiency|energy|utili[sz]"
    r"|(?<![a-z])(rank(ing|ed)?|score|result|best|cost|perf|[gt]bp?s|tops|cycles|(n|num).?regs"
    r"|std(ev|dev|err)?|mean|median|percentile|diff|loss|power|watts?|temp(erature)?)(?![a-z])"
)


def default_knobs(trials: Sequence[Trial], columns: Sequence[str], path: str) -> list[str]:
    """Return the columns that are knobs where the user names none, or refuse to guess."""
    labels = spare_labels(trials, columns)
    knobs = [name for name in columns if name not in labels]
    if labels and not tell_rows_apart(trials, knobs):
        raise InputError(
            f"{path}: {', '.join(labels)} has a new text in nearly every row, which teaches "
            "nothing, but without it different rows would count as one config. Give each knob a "
            f"column, or import the table with --knob for each or with {as_ignored(labels)}"
        )
    if results := measured_columns(trials, knobs):
        raise InputError(
            f"{path}: {', '.join(results)} may be measured and not chosen, and as a knob would "
            f"give the time away. Import the table with {as_ignored(results)}, or name the true "
            "knobs with --knob"
        )
    return knobs


def as_ignored(columns: Sequence[str]) -> str:
    """Return the options that pass over these columns, as a shell takes them."""
    return " ".join(f"--ignore {shlex.quote(name)}" for name in columns)


def spare_labels(trials: Sequence[Trial], knobs: Sequence[str]) -> list[str]:
    """Return the columns that only name each row, and are better left out.

    A model gets a feature for each text that a knob takes. With a new text in each row it learns
    nothing, and its work grows with the square of the rows. But the text may be all that tells
    two configs apart, so it stays where that is cheap, or where no other column varies.
    """
    labels = [knob for knob in knobs if _is_label(trials, knob)]
    others = [knob for knob in knobs if knob not in labels]
    is_costly = len(trials) > MANY_ROWS and _count_configs(trials, others) > 1
    return labels if is_costly or tell_rows_apart(trials, others) else []


def tell_rows_apart(trials: Sequence[Trial], knobs: Sequence[str]) -> bool:
    """Return whether nearly every row has its own values of these knobs."""
    return _count_configs(trials, knobs) >= LABEL_SHARE * len(trials)


def _count_configs(trials: Sequence[Trial], knobs: Sequence[str]) -> int:
    return len({tuple(trial.config[knob] for knob in knobs) for trial in trials})


def doubts(trials: Sequence[Trial], knobs: Sequence[str]) -> list[str]:
    """Return a warning for each knob that a model would learn poorly from."""
    found = []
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
    """Return two texts that differ only in their case or by a full stop, if there are any."""
    seen: dict[str, str] = {}
    for text in sorted(texts):
        if (first := seen.setdefault(text.lower().rstrip("."), text)) != text:
            return first, text
    return None


def _is_label(trials: Sequence[Trial], knob: str) -> bool:
    texts = {trial.config[knob] for trial in trials if isinstance(trial.config[knob], str)}
    return len(texts) > FEW_ROWS and len(texts) >= LABEL_SHARE * len(trials)


def measured_columns(trials: Sequence[Trial], columns: Sequence[str]) -> list[str]:
    """Return the columns of numbers whose names or values suggest that they were measured."""
    varying = [name for name in columns if _count_configs(trials, [name]) > 1]
    successes = [trial for trial in trials if trial.measurement.ok]
    found = []
    for name in varying:
        timed = [trial for trial in successes if not isinstance(trial.config[name], str)]
        values = np.array([trial.config[name] for trial in timed], float)
        seconds = np.array([trial.measurement.seconds for trial in timed])
        is_named_so = RESULT_NAME.search(name.lower()) or _is_named_as_a_time(name)
        # A table's only knob may well follow the time, as a number of threads does.
        if timed and (is_named_so or (len(varying) > 1 and _follows_time(values, seconds))):
            found.append(name)
    return found


def _is_named_as_a_time(name: str) -> bool:
    """Tell whether it is like min_ms. A lone ns, or the s in pad_s, is more likely a size."""
    return len(name) > len("ms") and bool(units_in(name) - {"s"})


def _follows_time(values: np.ndarray, seconds: np.ndarray) -> bool:
    """Tell whether the values are rates, ranks, the trials' numbers, or a fraction for each row."""
    distinct = len(set(values))
    if distinct > 2 and (_is_constant(values * seconds) or _is_constant(values / seconds)):
        return True
    if distinct <= FEW_ROWS or distinct < LABEL_SHARE * len(values):
        return False
    by_value = seconds[np.argsort(values)]
    is_ordered_by_time = (np.diff(by_value) >= 0).all() or (np.diff(by_value) <= 0).all()
    # A search's later trials are its faster ones, so even their numbers give the time away.
    counts_rows = np.median(np.diff(values)) == 1 and (np.diff(values) > 0).all()
    return bool(is_ordered_by_time or counts_rows or (values % 1).any())


def _is_constant(values: np.ndarray) -> bool:
    return bool(0 < values.max() <= ROUNDING * values.min())
