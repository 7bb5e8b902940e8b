"""Distinguishes configs that fail from a function that fails whatever the config.

Many spaces are full of configs that cannot run, so a run of failures proves nothing by itself. The
best config so far is the control. If that fails too, the machine is at fault and the search stops:

    trials   ok  ok  fail x 8   control ok     ok  fail x 16   control fails
                     they count                    stop; a rerun tries them again

Until something has worked there is no control, and only the failures' messages can tell.
"""

import re
import warnings
from collections.abc import Iterable, Iterator

from cinnpy.data import Record
from cinnpy.data.purpose import Purpose
from cinnpy.data.ranking import CHECK, MACHINE_FAULTS, may_be_spurious
from cinnpy.errors import NoKernelError, SetupError
from cinnpy.measure.runner import Runner
from cinnpy.search.study import Study
from cinnpy.tuning.result import format_seconds

SUSPICIOUS_FAILURES = 8  # Alike and in a row. Each control that works doubles it.
CONTROL_TRIES = 3  # A function may fail now and then by chance.
FEWEST_BLIND_FAILURES = 32  # With no control, an error that a config could cause needs this many.
# The messages of errors that come from a mistake in the function, and hardly ever from a config.
MISTAKES = re.compile(
    "(Name|UnboundLocal|Attribute|Type|Key|Import|ModuleNotFound|Syntax)Error: "
    "|InputError: a time must be|the function returned no time, but None"
)


def stop_on_faults(
    ran: Iterable[tuple[Study, Record]], study: Study, runner: Runner, budget: int, is_stored: bool
) -> Iterator[tuple[Study, Record]]:
    """Pass the trials on, and raise an error once their failures are not the configs' fault."""
    cause, alike = None, 0  # Of the last trials, if they failed, and how many of them had it.
    suspicious = SUSPICIOUS_FAILURES
    for _, record in ran:
        yield study, record
        if not may_be_spurious(record.measurement):
            cause, alike = None, 0
            continue
        cause, alike = _cause(record), alike + 1 if _cause(record) == cause else 1
        if (best := study.best) is None:
            _judge_by_message(study, record, alike, budget)
        elif alike >= suspicious:
            _run_control(study, runner, best)
            alike, suspicious = 0, 2 * suspicious
    # A rerun would try the last failures again, unless something is seen to work after them.
    if alike and is_stored and (best := study.best):
        _run_control(study, runner, best)


def _run_control(study: Study, runner: Runner, best: Record) -> None:
    for _ in range(CONTROL_TRIES):
        (result,) = runner.measure([best.candidate])
        study.add(best.candidate, result, CHECK, purpose=Purpose.REPEAT)
        if result.ok:
            return
    raise SetupError(
        f"the search of {study.problem.name} is stopped: its last trials failed, and a config "
        f"that worked before fails too, with {result.message or result.outcome}. "
        f"The best so far is {best.candidate.knobs}, at "
        f"{format_seconds(best.measurement.seconds)}. "
        "A rerun tries the failed configs again"
    )


def _judge_by_message(study: Study, last: Record, alike: int, budget: int) -> None:
    """Stop soon for a plain mistake, and for any other error once half the budget is spent."""
    cause = _cause(last)
    is_plain = MISTAKES.match(cause) or MACHINE_FAULTS.search(cause)
    told = (
        f"nothing has worked for {study.problem.name}, and {alike} trials in a row have failed "
        f"with {last.measurement.message or cause}"
    )
    if is_plain and alike >= SUSPICIOUS_FAILURES:
        raise NoKernelError(f"{told}. The search is stopped, and a rerun tries them again")
    if alike >= max(FEWEST_BLIND_FAILURES, budget // 2):
        raise NoKernelError(
            f"{told}. The search is stopped; if most configs really fail so, "
            "give it more trials, or rule them out with a constraint"
        )
    if alike == SUSPICIOUS_FAILURES:
        warnings.warn(f"{told}. The search goes on", stacklevel=2)


def _cause(failure: Record) -> str:
    """Return a failure's message, less the files and numbers, which may differ each time."""
    message = failure.measurement.message or failure.measurement.outcome
    return re.sub(r"""/[^\s'"]+|\d+""", "#", message)
