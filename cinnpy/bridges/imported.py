"""What every importer returns: the records that it kept, and the lines that it could not."""

from collections import Counter
from dataclasses import dataclass

from cinnpy.data.dataset import Dataset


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
        """A line of counts, and then one for each decision."""
        outcomes = ", ".join(
            f"{n} {outcome}" for outcome, n in Counter(self.dataset.column("outcome")).most_common()
        )
        tasks = len(set(self.dataset.tasks))
        counts = (
            f"{len(self.dataset)} records of {tasks} workloads ({outcomes or 'none ok'}); "
            f"{len(self.skipped)} skipped"
        )
        return "\n  ".join([counts, *self.decisions])
