"""The schedule that a person would write without tuning: the usual numbers in the first sketch."""

import math

import numpy as np

from cinnpy.space.candidates import Candidate
from cinnpy.space.rules import search_space
from cinnpy.targets import Target
from cinnpy.workloads import Workload


def manual_candidate(work: Workload, target: Target) -> Candidate:
    """Return the valid candidate nearest to each knob's usual value, with no model or timing."""
    space = search_space(work, target, rules=())
    family = next(iter(space.families.values()))
    ideal = np.zeros((1, len(family.template.knobs)), int)
    for choice in family.choices:
        ideal[0, family.columns(choice)] = choice.rows[
            _distance(choice.rows, choice.usual).argmin()
        ]
    if exact := space.valid(family, ideal):
        return exact[0]
    pool = space.sample(2048, seed=0)
    template, _, values = next(pool.groups())
    closest = _distance(values, ideal[0]).argmin() if template is family.template else 0
    return Candidate(template, tuple(values[closest].tolist()))


def _distance(rows: np.ndarray, usual: np.ndarray | tuple[int, ...]) -> np.ndarray:
    # The innermost factors matter most, and a tiling lists them last.
    return np.abs(np.log(rows + 0.5) - np.log(np.add(usual, 0.5))) @ np.linspace(
        1, math.e, rows.shape[1]
    )
