"""What every importer returns: the records that it kept, and the lines that it could not."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from cinnpy.data.dataset import Dataset
from cinnpy.data.purpose import Purpose
from cinnpy.data.record import Record
from cinnpy.errors import InputError
from cinnpy.measure.outcome import Measurement
from cinnpy.space import Candidate

FAILED_SECONDS = 1e9  # Tuners write this, or more, as the time of a failure.


@dataclass(frozen=True)
class Skipped:
    """A line that gave no record, and why."""

    source: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.source}:{self.line}: {self.reason}"


@dataclass(frozen=True)
class Imported:
    """The records, the skipped lines, and what the importer decided that the columns mean."""

    dataset: Dataset
    skipped: tuple[Skipped, ...]
    decisions: tuple[str, ...] = ()

    def report(self) -> str:
        """Return a line of counts, and then a line for each of the importer's decisions."""
        outcomes = ", ".join(
            f"{n} {outcome}" for outcome, n in Counter(self.dataset.column("outcome")).most_common()
        )
        tasks = len(set(self.dataset.tasks))
        counts = (
            f"{len(self.dataset)} records of {tasks} workloads ({outcomes or 'none ok'}); "
            f"{len(self.skipped)} skipped"
        )
        return "\n  ".join([counts, *self.decisions])


def imported_record(candidate: Candidate, result: Measurement, source: str, line: int) -> Record:
    """Return the record of another tuner's measurement, from a line of the file `source`."""
    return Record(candidate, result, "imported", source=source, line=line, purpose=Purpose.IMPORTED)


def records_of_lines(
    lines: Iterable[tuple[int, bytes | InputError]],
    parse: Callable[[bytes], tuple[Candidate, Measurement]],
    source: str,
    skipped: list[Skipped],
) -> Iterator[Record]:
    """Yield a record for each numbered line, and add the lines that give none to `skipped`."""
    for number, line in lines:
        try:
            if isinstance(line, InputError):
                raise line
            yield imported_record(*parse(line), source, number)
        except InputError as error:
            skipped.append(Skipped(source, number, str(error)))
