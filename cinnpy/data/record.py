"""A record: a candidate, its measurement, and why it was timed."""

import json
from dataclasses import dataclass, fields
from typing import Any

from cinnpy.data.purpose import Purpose
from cinnpy.measure.outcome import Measurement
from cinnpy.space import Candidate, Sketch, Table
from cinnpy.space.described import WORKLOAD_FIELD, DescribedTable
from cinnpy.space.routines import ROUTINE_FIELD, Routine
from cinnpy.space.sketch import LibraryCall
from cinnpy.space.template import Subject, Template


@dataclass(frozen=True)
class Record:
    """One measurement of one candidate.

    `origin` is who proposed it: "model" or "random" in an evolutionary search, another strategy's
    name, "told" for the caller's own, "manual", "vendor", "repeat" or "imported". `purpose` is why
    it was timed: "trial", "repeat", "final", "baseline" or "imported".
    """

    candidate: Candidate
    measurement: Measurement
    origin: str
    run: str = ""
    trial: int = 0  # From 1 within the run.
    source: str = ""  # The imported file.
    line: int = 0  # From 1.
    purpose: str = Purpose.TRIAL

    @property
    def subject(self) -> Subject:
        """What was timed: "candidate", or "vendor" for the vendor's library."""
        return self.candidate.template.subject

    def row(self) -> dict[str, Any]:
        """Return every field but the candidate, with the measurement's fields, as one dict."""
        own = {name: getattr(self, name) for name in (*OWN_FIELDS, "subject")}
        return {**vars(self.measurement), **own}

    @staticmethod
    def from_row(candidate: Candidate, row: dict[str, Any]) -> "Record":
        """Rebuild a record from its candidate and the dict that `row` returned."""
        measured = {name: row[name] for name in MEASUREMENT_FIELDS if row[name] is not None}
        measured["timings"] = tuple(row["timings"])
        own = {name: row[name] for name in OWN_FIELDS}
        own["purpose"] = Purpose(own["purpose"])
        return Record(candidate, Measurement(**measured), **own)


MEASUREMENT_FIELDS = tuple(field.name for field in fields(Measurement))
OWN_FIELDS = tuple(field.name for field in fields(Record))[2:]


def template_from(workload: str, target: str, trace: str, subject: str) -> Template:
    """Rebuild a sketch, a table of knobs or a routine from the JSON that its `texts` gave."""
    if target == "null":
        return Table.from_json(workload)
    if ROUTINE_FIELD in (given := json.loads(workload)):
        return Routine.from_json(workload, target)
    if WORKLOAD_FIELD in given:
        return DescribedTable.from_json(workload, target, trace)
    kind = LibraryCall if Subject(subject) == Subject.VENDOR else Sketch
    return kind.from_json(workload, target, trace)
