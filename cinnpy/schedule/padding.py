"""The primitive that leaves out the terms of a reduction that read only padding."""

from dataclasses import replace

from cinnpy.errors import ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.schedule.state import State
from cinnpy.workloads import Definition


def skip_padding(state: State, stage: str) -> State:
    """The condition of a padding that has been inlined becomes a guard around the whole term.

    for i in range(8):                          for i in range(8):
        for k in range(3):                          for k in range(3):
            y[i] += w[k] * (                            if i + k >= 1:
                x[i + k - 1] if i + k >= 1 else 0)          y[i] += w[k] * x[i + k - 1]

    It takes zero times anything to be zero, so an infinite weight makes no NaN out of padding.
    """
    old = state.stage(stage)
    if (guarded := with_padding_as_guard(old.definition)) is None or old.intrinsic:
        raise ScheduleError(f"{stage} must reduce padding that changes nothing, such as 0 in a sum")
    return state.swap(old, replace(old, definition=guarded))


def with_padding_as_guard(definition: Definition) -> Definition | None:
    """Return the reduction without its padded terms, or None if they may change its result."""
    body = definition.body
    if not isinstance(body, ir.Reduce):
        return None
    match body.op, body.value:
        case _, ir.Select(inside, term, fill):
            pass
        case "sum", ir.Binary("*", ir.Select(inside, cell, fill), weight):
            term = ir.Binary("*", cell, weight)
        case _:
            return None
    if inside.is_data or fill != ir.identity(body.op, body.dtype):
        return None
    return replace(definition, body=replace(body, value=term, where=body.where & inside))
