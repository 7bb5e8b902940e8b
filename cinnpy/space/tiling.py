"""Multi-level tiling, as CPUs and GPUs share it."""

from collections.abc import Sequence

from cinnpy.ir import nodes as ir
from cinnpy.space.choices import Level
from cinnpy.space.draft import Draft
from cinnpy.workloads import Definition


def tile_levels(
    draft: Draft,
    stage: str,
    pattern: str,
    spatial: Sequence[Sequence[Level]],
    reduce: Sequence[Level],
) -> tuple[dict[str, list[list[str]]], list[list[ir.Knob]]]:
    """Split each axis once for each of its letters, S or R, and nest the levels as they spell.

    Returns the loops of each level under their letter, and the knobs of each spatial axis.
    """
    definition = draft.definition(stage)
    levels: dict[str, list[list[str]]] = {x: [[] for _ in range(pattern.count(x))] for x in "SR"}
    knobs = []
    for d, (loop, (_, extent)) in enumerate(
        zip(draft.schedule.loops(stage), definition.all_axes, strict=True)
    ):
        letter, factors = ("S", spatial[d]) if d < len(spatial) else ("R", reduce)
        if factors:
            knobs.append(draft.tile(loop, extent, factors))
        for number, level in enumerate(levels[letter]):
            level.append(f"{loop}.{number}" if factors else loop)
    remaining = {letter: iter(loops) for letter, loops in levels.items()}
    draft.schedule = draft.schedule.reorder(
        [x for letter in pattern for x in next(remaining[letter])]
    )
    return levels, knobs[: len(spatial)]


def widest_axis(draft: Draft, definition: Definition) -> int:
    """The longest spatial axis but the last: with that one, it spans the customary tile."""
    extents = [draft.estimate(extent) for extent in definition.buffer.shape[:-1]]
    return max(range(len(extents)), key=extents.__getitem__, default=0)
