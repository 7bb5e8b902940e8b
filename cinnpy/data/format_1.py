"""Records of format 1, which said in words what later ones have fields for.

This is the only code that reads those words.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from cinnpy.data.purpose import Purpose
from cinnpy.space.template import Subject
from cinnpy.targets import Target

NEW_FIELDS = ("purpose", "subject", "heat", "cache")


def new_fields(origin: str, method: str) -> dict[str, Any]:
    """What a record's origin and method imply. Its heat was not noted."""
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
    """An imported schedule ran without our limit on local memory, which was not enforced then."""
    if origin != "imported" or target == "null":
        return target
    return Target.from_json(target).with_all_local_memory().json


def with_new_columns(table: pa.Table) -> pa.Table:
    """A dataset's table, brought up to format 2."""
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
