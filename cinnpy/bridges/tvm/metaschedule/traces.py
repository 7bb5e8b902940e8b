"""A trace's JSON, parted into what its sketch fixes and what its decisions chose.

    ["SamplePerfectTile", ["l4"], [2, 64], ["v1", "v2"]]       decided as [16, 8]
    ["Split", ["l4", "v1", "v2"], [1], ["l5", "l6"]]
    ["Split", ["l9", "None", 128], [1], ["l10", "l11"]]          from a postprocessor

gives the knobs v1 = 16, v2 = 8 and split2.1 = 128, and the last step then names that knob. Traces
that differ only in such numbers have equal instructions, and so share a sketch.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from cinnpy.bridges.tvm.metaschedule.graph import Node
from cinnpy.errors import InputError

MOST_INSTRUCTIONS = 4096
LARGEST_INDEX_MAP = 512  # In nodes.
LARGEST_KNOB = 2**31 - 1
UNROLL_LIMIT = "pragma_auto_unroll_max_step"
TILE_SAMPLERS = ("SamplePerfectTile", "SamplePartitionedTile")


class Instruction(NamedTuple):
    """One step. Inputs and outputs are variables, such as b0 for a block and l1 for a loop."""

    kind: str
    inputs: list[Any]
    attributes: list[Any]
    outputs: list[str]


@dataclass(frozen=True)
class Trace:
    """A trace's instructions, which refer to their numbers by name, and the numbers."""

    instructions: list[Instruction]
    knobs: dict[str, int]


def read_trace(data: Any) -> Trace:
    """Read a trace's JSON, which is `[instructions, decisions]`."""
    steps, decided = data
    if len(steps) > MOST_INSTRUCTIONS:
        raise InputError(f"the trace has more than {MOST_INSTRUCTIONS} instructions")
    decisions, instructions = dict(decided), []
    knobs: dict[str, int] = {}
    for number, (kind, inputs, attributes, outputs) in enumerate(steps):
        if kind in TILE_SAMPLERS:
            knobs.update(zip(outputs, decisions[number], strict=True))
        elif kind == "SampleCategorical":
            knobs[outputs[0]] = dict(enumerate(attributes[0]))[decisions[number]]
        elif kind == "SampleComputeLocation":  # It changes the loops, so it is no knob.
            attributes = [decisions[number]]
        elif kind == "Split" or (kind == "Annotate" and attributes[0] == UNROLL_LIMIT):
            stem, inputs = "split" if kind == "Split" else "unroll", list(inputs)
            for place, value in enumerate(inputs):
                if isinstance(value, int):
                    inputs[place] = f"{stem}{number}.{place - 1}"
                    knobs[inputs[place]] = value
        elif kind == "TransformLayout":
            inputs, attributes = inputs[:1], _layout_attributes([*inputs[1:], *attributes])
        instructions.append(Instruction(kind, inputs, attributes, outputs))
    for name, value in knobs.items():
        if type(value) is not int or not 0 <= value <= LARGEST_KNOB:
            raise InputError(f"the trace decides {name[:20]} as {str(value)[:20]}")
    return Trace(instructions, knobs)


def _layout_attributes(given: list[Any]) -> list[Any]:
    """Return the buffer's number, whether it is written, and the order of its dimensions.

    Versions differ in where the index map stands among them.
    """
    index_map = next((each for each in given if isinstance(each, str)), "")
    buffer, is_written, *_ = (each for each in given if each is not index_map)
    return [buffer, is_written, _dimension_order(index_map)]


@lru_cache(maxsize=4096)
def _dimension_order(index_map: str) -> list[int] | None:
    """Order the dimensions by the innermost piece of each: (i, j) -> (j // 8, i, j % 8) gives i, j.

    Return None if the map does more than split, join and permute dimensions.
    """
    root = Node.root_of(index_map)
    dimensions = root["initial_indices"].items
    used: list[Node] = []
    pending = root["final_indices"].items
    for _ in range(LARGEST_INDEX_MAP):
        if not pending:
            return sorted(range(len(dimensions)), key=lambda d: _last_place(dimensions[d], used))
        part = pending.pop(0)
        if part.kind in ("FloorDiv", "FloorMod", "Add", "Mul"):
            pending = [part["a"], part["b"], *pending]
        elif part in dimensions:
            used.append(part)
        elif part.kind != "IntImm":
            return None
    return None


def _last_place(dimension: Node, used: list[Node]) -> int:
    return max((place for place, each in enumerate(used) if each == dimension), default=-1)
