"""The columns of a table that say whether each row's trial worked.

    block  status  correct  exit_code  time_ms
    16     ok      True     0          2.0       a success
    32     OOM                         0.1       a failure, however fast it was
    64     ok      False    0          0.3       a failure too
    128    cached  True     0          1.0       unclear, so the table is refused

A failed trial often ends early, so its time would win. An unknown value is therefore never taken
for a success: the user settles it with `--ok status=cached`.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from cinnpy.bridges.tables.trials import failed, is_blank, level
from cinnpy.measure.outcome import Measurement
from cinnpy.tabular.reader import NUMBER, UserTable


class Verdict(Enum):
    """What one cell says of its row's trial."""

    SUCCESS = auto()
    FAILURE = auto()
    UNFINISHED = auto()
    UNCLEAR = auto()


# Values. "not_verified" is what CUTLASS's profiler says of a run when its check is turned off.
SUCCEEDED = re.compile(
    r"ok(ay)?|pass(ed)?|success(ful)?|succeeded|completed?|done|finished|correct|valid"
    r"|no.?errors?|not_verified"
)
UNFINISHED = re.compile(r"start(ed)?|begin|running|pending|waiting|queued")
FAILED = re.compile(
    r"(?<!no.)(fail(ed|ure)?|error)|incorrect|wrong|invalid|crash(ed)?|time.?out|timed.out|\boom\b"
    r"|out.?of.?(memory|resources)|killed|abort(ed)?|exception|mismatch|un.?supported"
    r"|not.(run|supported)"
)
YES_AND_NO = {"true": "1", "yes": "1", "1.0": "1", "false": "0", "no": "0", "0.0": "0"}
NO_ERROR = ("0", "none", "null", "nan", "n/a", "-")

# Columns' names, in lower case and with underscores between their words.
GOOD = "correct(ness)?|valid|ok|passed|success(ful)?|succeeded|verified|allclose"
BAD = "fail(ed|ure)?|errors?|exception|oom|timed_?out|crashed|invalid|incorrect|wrong|mismatch"
GOOD_NAME = re.compile(rf"((is|was|has)_)?({GOOD}|pass)")
BAD_NAME = re.compile(rf"((is|was|has)_)?({BAD}|has_nan)")
CODE_NAME = re.compile(r"(exit|return|ret|err|error)_?(code|no|status)")
STATUS_NAME = re.compile(r"(.*_)?(status|outcome|verdict|disposition|invalidity)(_.*)?|check")
# These may also be knobs, as allow_invalid is. So they can show a success, but no failure.
MAYBE_GOOD_NAME = re.compile(rf".*_({GOOD})")
MAYBE_BAD_NAME = re.compile(rf".*_({BAD})|({BAD})_(msg|message|reason|type)|timeout")


@dataclass(frozen=True)
class StatusColumn:
    """One such column, with the verdict of each value that it holds."""

    name: str
    place: int
    verdicts: Mapping[str, Verdict]

    def verdict(self, cell: Any) -> Verdict:
        """Return what a cell says. An empty one reports no fault."""
        return Verdict.SUCCESS if is_blank(cell) else self.verdicts[_word(cell)]

    def failure(self, cell: Any) -> Measurement:
        """Return the measurement of a trial that this cell calls a failure."""
        if FAILED.search(_word(cell)):
            return failed(str(cell))
        is_check = re.search("correct|allclose|verified", self.name.lower())
        outcome = "wrong_result" if is_check else "unknown"
        return Measurement(outcome, message=f"{self.name} is {cell}")


def status_columns(
    table: UserTable, places: Collection[int], ok: Mapping[str, Collection[Any]]
) -> list[StatusColumn]:
    """Find the status columns among these. `ok` has the user's own successes, by column."""
    columns = []
    for place in places:
        name = table.names[place]
        cells = {table.cell(row, place) for row in table.rows}
        words = {_word(cell) for cell in cells if not is_blank(cell)}
        if name in ok:
            successes = set(map(_word, ok[name]))
            verdicts = {word: _users_verdict(word, successes) for word in words}
        elif _is_status(_snake_case(name), words):
            verdicts = {word: _verdict(_snake_case(name), word) for word in words}
        else:
            continue
        columns.append(StatusColumn(name, place, verdicts))
    return columns


def _is_status(name: str, words: set[str]) -> bool:
    if STATUS_NAME.fullmatch(name) or CODE_NAME.fullmatch(name):
        return True
    numbers = set(filter(NUMBER.fullmatch, words))
    if not numbers <= {"0", "1"}:  # Then error is a measured one, and timeout a setting.
        return False
    if any(form.fullmatch(name) for form in (GOOD_NAME, BAD_NAME, MAYBE_GOOD_NAME, MAYBE_BAD_NAME)):
        return True
    if name in ("state", "result"):
        return any(_verdict(name, word) is not Verdict.UNCLEAR for word in words)
    return any(map(FAILED.fullmatch, words))


def _verdict(name: str, word: str) -> Verdict:
    if SUCCEEDED.fullmatch(word):
        return Verdict.SUCCESS
    if UNFINISHED.fullmatch(word):
        return Verdict.UNFINISHED
    if FAILED.search(word):
        return Verdict.FAILURE
    if CODE_NAME.fullmatch(name) and NUMBER.fullmatch(word):
        return Verdict.SUCCESS if word == "0" else Verdict.FAILURE
    if GOOD_NAME.fullmatch(name) and word in ("0", "1"):
        return Verdict.SUCCESS if word == "1" else Verdict.FAILURE
    if BAD_NAME.fullmatch(name) and word in ("1", *NO_ERROR):
        return Verdict.FAILURE if word == "1" else Verdict.SUCCESS
    if MAYBE_GOOD_NAME.fullmatch(name) and word == "1":
        return Verdict.SUCCESS
    if MAYBE_BAD_NAME.fullmatch(name) and word in NO_ERROR:
        return Verdict.SUCCESS
    return Verdict.UNCLEAR


def _users_verdict(word: str, successes: set[str]) -> Verdict:
    if word in successes or SUCCEEDED.fullmatch(word):
        return Verdict.SUCCESS
    return Verdict.UNFINISHED if UNFINISHED.fullmatch(word) else Verdict.FAILURE


def _word(cell: Any) -> str:
    """Return a cell as it is compared: in lower case, and with 1 and 0 for true and false."""
    text = str(level(cell)).lower()
    return YES_AND_NO.get(text, text)


def _snake_case(name: str) -> str:
    """Return is_correct for isCorrect, and for "Is correct?"."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return "_".join(re.findall(r"[^\W_]+", parted))
