"""Which stages share a workload. A group's last stage is the only one that is read outside it.

    padding -> product -> epilogue     a convolution with its bias, residual and activation
    any other stages with one result   a softmax, a layer norm, a pool, a lookup of embeddings

Two products never share one, so that equal layers are equal workloads and are tuned once.

The time to schedule and compile a workload grows faster than its size. So a group has limits,
which lie above what a layer of a real network needs, and a longer run is cut into several.
"""

from collections.abc import Sequence
from dataclasses import replace

from cinnpy.graphs.dataflow import Dataflow, Stage, factors, plain_load
from cinnpy.graphs.precision import is_cast
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import is_gathered, plain_copy
from cinnpy.ir.dtypes import is_half
from cinnpy.ir.simplify import is_index
from cinnpy.ir.visitor import find, substitute
from cinnpy.schedule.stages import reads_in_place

Group = list[Stage]  # In dependency order.

MOST_STAGES, MOST_REDUCTIONS, MOST_OPERATIONS = 12, 3, 128  # Of a group with no product.


def with_chains_merged(flow: Dataflow) -> Dataflow:
    """A chain of cellwise stages, such as a bias, a residual and a GELU, becomes one formula."""
    stages = {stage.name: stage for stage in flow.stages}
    home = {name: name for name in stages}  # The stage in which each one's formula now stands.
    for stage in reversed(flow.stages):
        readers = {home[reader.name] for reader in flow.readers[stage.name]}
        if len(readers) == 1 and not stage.reduce_axes:
            reader = stages[readers.pop()]
            is_small = stage.operations + reader.operations <= MOST_OPERATIONS
            if is_small and reads_in_place(reader, stage) and not _must_be_stored(stage, reader):
                stages[reader.name] = _merged(stage, reader)
                home[stage.name] = reader.name
    return flow.with_stages(stages.values())


def _merged(stage: Stage, reader: Stage) -> Stage:
    stays_wide = is_half(stage.buffer.dtype) and not is_cast(stage)  # See precision.py.
    value = ir.cast(stage.body, "float32" if stays_wide else stage.buffer.dtype)
    value = ir.as_data(value) if is_index(value) else value
    value = substitute(value, dict(zip(stage.axes, reader.target.indices, strict=True)))
    merged = reader.with_loads(lambda load: value if load.buffer == stage.name else load)
    return replace(merged, nodes=(*stage.nodes, *reader.nodes))


def groups_of(flow: Dataflow) -> list[Group]:
    """In an order in which they can run. From the last stage on, each joins its readers' group."""
    groups: dict[str, Group] = {}  # By the name of the last stage.
    last_of: dict[str, str] = {}
    products = {stage.name: stage for stage in flow.stages if factors(stage)}

    def product_before(stage: Stage) -> Stage | None:
        """The product whose epilogue this stage is."""
        own = [products[x] for x in stage.reads if x in products and len(flow.readers[x]) == 1]
        return next((product for product in own if reads_in_place(stage, product)), None)

    def may_join(stage: Stage, group: Group) -> bool:
        if any(_must_be_stored(stage, reader) for reader in flow.readers[stage.name]):
            return False
        if any(_is_part_of_concat(stage, reader) for reader in flow.readers[stage.name]):
            return False
        if _is_padding(group[0]):  # It is a pass over memory, with nothing to share.
            return False
        if factors(group[0]):
            return _is_padding(stage) and flow.readers[stage.name] == group[:1]
        if product := product_before(group[-1]):
            return stage is product
        return not (factors(stage) or product_before(stage)) and _is_small([stage, *group])

    for stage in reversed(flow.stages):
        homes = {last_of[reader.name] for reader in flow.readers[stage.name]}
        joins = len(homes) == 1 and may_join(stage, groups[min(homes)])
        last_of[stage.name] = min(homes) if joins else stage.name
        groups.setdefault(last_of[stage.name], []).insert(0, stage)
    return list(reversed(groups.values()))


def _is_small(group: Group) -> bool:
    return (
        len(group) <= MOST_STAGES
        and sum(bool(stage.reduce_axes) for stage in group) <= MOST_REDUCTIONS
        and sum(stage.operations for stage in group) <= MOST_OPERATIONS
    )


def _is_part_of_concat(stage: Stage, reader: Stage) -> bool:
    """A wide Concat is a tree. Each part gets its own group, which leaves room for its inputs."""
    return any(node.operator == "Concat" and node in reader.nodes for node in stage.nodes)


def _is_padding(stage: Stage) -> bool:
    return plain_load(stage.body) is None and plain_copy(stage.body) is not None


def _must_be_stored(stage: Stage, reader: Stage) -> bool:
    """The language gathers only from inputs. And an argmax compares a cell with the largest, which
    it might miss if the cell were computed twice and rounded differently."""
    compared: Sequence[ir.Expr] = [
        side for test in find(reader.body, ir.Binary) if test.op == "==" for side in test.operands
    ]
    loads = [load for load in reader.loads if is_gathered(load)]
    if reader.reduce_axes and not stage.reduce_axes:
        loads += [load for side in compared for load in find(side, ir.Load)]
    return any(load.buffer == stage.name for load in loads)
