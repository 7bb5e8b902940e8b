"""Every loop that the visitor records, with CINN's counts of operations, as a table or a tensor."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.features.cinn import ARITHMETIC, REDUCTIONS, UNTYPED
from cinnpy.features.tensor_rows import Row
from cinnpy.features.tensors import padded_rows
from cinnpy.features.walk import Walk
from cinnpy.ir.nodes import LOOP_KINDS
from cinnpy.space import Candidate, Candidates

COUNTS = (
    *(f"{t}_{name}" for t in ("float", "int") for name in (*ARITHMETIC, *REDUCTIONS)),
    *UNTYPED,
)
LOOP_COLUMNS = (
    "depth",
    "length",
    "runs",
    "unrolled",
    *COUNTS,
    *(f"is_{kind}" for kind in LOOP_KINDS),
)


def loop_records(candidate: Candidate) -> pd.DataFrame:
    """A row for each loop, parents first. Counts are those of one run of its body."""
    loops = Walk(candidate.sketch, Candidates.of(candidate.description).values).loops
    head = pd.DataFrame(
        {"loop": x.name, "parent": x.parent.name if x.parent else "", "kind": x.kind} for x in loops
    )
    numbers = pd.DataFrame(loop_tensors([candidate])[0][0], columns=list(LOOP_COLUMNS))
    return pd.concat([head, numbers.iloc[:, : -len(LOOP_KINDS)]], axis=1)


def loop_tensors(candidates: Iterable[Candidate] | Any) -> tuple[np.ndarray, np.ndarray]:
    """Candidates x loops x LOOP_COLUMNS, padded with zeros, and a mask of the loops that exist."""
    found = padded_rows(candidates, _rows, LOOP_COLUMNS, np.float64)
    return found.values, found.mask


def _rows(walk: Walk) -> Iterator[Row]:
    for loop in walk.loops:
        may_unroll = loop.kind == "serial" and loop.parent
        numbers = {
            "depth": len(loop.nest),
            "length": loop.length,
            "runs": loop.runs,
            "unrolled": loop.unrolled if may_unroll else loop.kind in ("unroll", "vthread"),
            f"is_{loop.kind}": True,
        }
        yield Row(loop, numbers | loop.counts)
