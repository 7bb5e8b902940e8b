"""Finding the indices that are data and lie beyond their axes.

A kernel cannot raise an error, so it reads the nearest cell and stays inside its memory. A second,
small workload takes the same inputs and says whether that happened:

    y[i, j] = table[ids[i], j]         stray[] = max(ids[i] is beyond the table for i)
"""

from functools import reduce
from operator import or_

from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import is_gathered
from cinnpy.ir.serial import unique_name
from cinnpy.ir.visitor import bottom_up
from cinnpy.workloads.definition import Definition, Workload


def stray_flags(work: Workload) -> tuple[Workload, list[ir.Buffer]] | None:
    """Return a workload with a 0 or 1 for each table that a stage indexes by data, and the tables.

    It is None if no index is data.
    """
    inputs = {buffer.name: buffer for buffer in work.inputs}
    taken = [*inputs, *(stage.name for stage in work.stages)]
    flags, tables = [], []
    for stage in work.stages:
        for table in dict.fromkeys(inputs[x.buffer] for x in stage.loads if is_gathered(x)):
            is_stray = _is_stray(stage.term, table)
            axes = tuple(axis for axis in stage.all_axes if axis[0] in is_stray.variables)
            flag = ir.cast(is_stray, "int32")
            taken.append(name := unique_name("stray", taken))
            body = ir.Reduce("max", axes, flag) if axes else flag
            flags.append(Definition(ir.Buffer(name, (), "int32"), (), body))
            tables.append(table)
    if not flags:
        return None
    needed = {name for flag in flags for name in flag.reads}
    for stage in reversed(work.stages):
        needed.update(stage.reads if stage.name in needed else ())
    stages = (*(stage for stage in work.stages if stage.name in needed), *flags)
    return Workload("strays", work.inputs, stages, tuple(flag.name for flag in flags)), tables


def _is_stray(term: ir.Expr, table: ir.Buffer) -> ir.Expr:
    """Return the condition under which the term reads beyond the table, in a branch that counts."""
    strays: dict[ir.Expr, ir.Expr] = {}
    for node in bottom_up(term, lambda each: each.operands):
        found = [strays[operand] for operand in node.operands]
        match node:
            case ir.Select(condition) if found[1:] != [ir.FALSE, ir.FALSE]:
                found = [found[0], ir.Select(condition, found[1], found[2])]
            case ir.Load(table.name, indices):
                for index, extent in zip(indices, table.shape, strict=True):
                    match index:  # As `clamped` wrote it.
                        case ir.Binary("max", ir.Binary("min", given, _), _) if given.reads_memory:
                            found.append((given < 0) | (given >= extent))
        strays[node] = reduce(or_, found, ir.FALSE)
    return strays[term]
