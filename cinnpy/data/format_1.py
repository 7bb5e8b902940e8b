"""Upgrades stored records of format 1, which lack the fields in NEW_FIELDS.

Their values are inferred from the texts `origin` and `method`. Only old files are read this way.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from cinnpy.data.purpose import Purpose
from cinnpy.space.template import Subject
from cinnpy.targets import Target

NEW_FIELDS = ("purpose", "subject", "heat", "cache")


def new_fields(origin: str, method: str) -> dict[str, Any]:
    """Return the fields that a record's origin and method imply. Its heat is unknown."""
    match origin:
        case "manual" | "vendor":
            purpose = Purpose.BASELINE
        case "repeat":
            purpose = Purpose.FINAL if "rounds in turns" in method else Purpose.REPEAT
        case "imported":
            purpose = Purpose.IMPORTED
        case _:
            purpose = Purpose.TRIAL
    return {
        "purpose": purpose,
        "subject": Subject.VENDOR if origin == "vendor" else Subject.CANDIDATE,
        "heat": "",
        "cache": next((mode for mode in ("warm", "cold") if f"{mode} cache" in method), ""),
    }


def new_target(origin: str, target: str) -> str:
    """Return a record's target, with our limit on local memory lifted if it was imported.

    Format 1 did not enforce that limit, and other tuners' schedules ran without it.
    """
    if origin != "imported" or target == "null":
        return target
    return Target.from_json(target).with_all_local_memory().json


def with_new_columns(table: pa.Table) -> pa.Table:
    """Return a dataset's table, upgraded to format 2."""
    names = ["origin", "method", "target"]
    groups = table.select(names).to_pandas().groupby(names, observed=True, sort=False)
    implied = [
        new_fields(origin, method) | {"target": new_target(origin, target)}
        for (origin, method, target), _ in groups
    ]
    which, table = groups.ngroup().to_numpy(np.int32), table.drop_columns("target")
    for name in (*NEW_FIELDS, "target"):
        values = pa.array([str(fields[name]) for fields in implied], pa.string())
        table = table.append_column(name, values.dictionary_encode().take(which))
    return table
