"""The visitor's loop records themselves: to look at, and as tensors for neural models."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.features.cinn import ARITHMETIC, REDUCTIONS, UNTYPED
from cinnpy.features.walk import Column, LoopRecord, Walk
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
    loops = Walk(candidate.sketch, Candidates.of(candidate).values).loops
    head = pd.DataFrame(
        {"loop": x.name, "parent": x.parent.name if x.parent else "", "kind": x.kind} for x in loops
    )
    numbers = pd.DataFrame(loop_tensors([candidate])[0][0], columns=list(LOOP_COLUMNS))
    return pd.concat([head, numbers.iloc[:, : -len(LOOP_KINDS)]], axis=1)


def loop_tensors(candidates: Iterable[Candidate] | Any) -> tuple[np.ndarray, np.ndarray]:
    """Candidates x loops x LOOP_COLUMNS, padded with zeros, and a mask of the loops that exist."""
    population = Candidates.of(candidates)
    walks = [
        (rows, Walk(population[int(rows[0])].sketch, values).loops)
        for _, rows, values in population.groups()
    ]
    shape = (len(population), max((len(loops) for _, loops in walks), default=0))
    tensor, mask = np.zeros((*shape, len(LOOP_COLUMNS))), np.zeros(shape, bool)
    for rows, loops in walks:
        mask[rows, : len(loops)] = True
        for position, loop in enumerate(loops):
            for column, value in enumerate(_row(loop)):
                tensor[rows, position, column] = value
    return tensor, mask


def _row(loop: LoopRecord) -> list[Column]:
    unrolled = (
        loop.unrolled
        if loop.kind == "serial" and loop.parent
        else loop.kind in ("unroll", "vthread")
    )
    counts = [loop.counts.get(name, 0) for name in COUNTS]
    return [
        len(loop.nest),
        loop.length,
        loop.runs,
        unrolled,
        *counts,
        *(loop.kind == k for k in LOOP_KINDS),
    ]
