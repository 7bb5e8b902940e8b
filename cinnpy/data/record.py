"""A record: a candidate, what came of it, and where that is from."""

import json
from dataclasses import dataclass, fields
from typing import Any

from cinnpy.measure.outcome import Measurement
from cinnpy.space import Candidate, Sketch, Table
from cinnpy.space.candidates import Template

SEARCHED = ("random", "model", "told")  # The origins that use up a task's trials.


@dataclass(frozen=True)
class Record:
    candidate: Candidate
    measurement: Measurement
    # random, model or told, for a search; repeat; manual; vendor (no program of ours); imported.
    origin: str
    run: str = ""
    trial: int = 0  # From 1 within the run.
    source: str = ""  # The imported file.
    line: int = 0  # From 1.

    def row(self) -> dict[str, Any]:
        """Everything but the candidate."""
        return {**vars(self.measurement), **{name: getattr(self, name) for name in OWN_FIELDS}}

    @staticmethod
    def from_row(candidate: Candidate, row: dict[str, Any]) -> "Record":
        measured = {name: row[name] for name in MEASUREMENT_FIELDS if row[name] is not None}
        measured["timings"] = tuple(row["timings"])
        measurement = Measurement(**measured)
        return Record(candidate, measurement, *(row[name] for name in OWN_FIELDS))


MEASUREMENT_FIELDS = tuple(field.name for field in fields(Measurement))
OWN_FIELDS = tuple(field.name for field in fields(Record))[2:]


def task_of(template: Template) -> str:
    """One workload on one device. Times are compared within a task and never across."""
    return f"{template.workload_key}@{template.device}"


def template_texts(template: Template) -> tuple[str, str, str]:
    """The workload, the target and the trace as JSON: all that rebuilding the program takes."""
    if isinstance(template, Table):
        return template.json, json.dumps(None), "[]"
    return template.workload.json, template.target.json, template.schedule.json


def template_from(workload: str, target: str, trace: str) -> Template:
    return (
        Table.from_json(workload) if target == "null" else Sketch.from_json(workload, target, trace)
    )
