"""The order of each tensor's axes in memory. Kernels vectorise along the last one.

There are two rules, and neither knows an operator's name:

1. A product with constant weights puts last the axes that only the weights have. A vector then
   holds neighbouring output channels, whatever the image's size, and each input cell is broadcast.
2. Every other stage orders its axes as its largest input has them, so nothing is transposed.

So ONNX's images go from NCHW to NHWC at the first convolution, and stay that way to the outputs.
"""

from collections.abc import Container, Sequence
from dataclasses import replace

from cinnpy.graphs.dataflow import Dataflow, Stage, factors
from cinnpy.ir import nodes as ir


def with_layouts(flow: Dataflow) -> Dataflow:
    """Each stage's axes in their chosen order, and its readers' indices to match."""
    orders: dict[str, list[int]] = {}

    def laid_out(load: ir.Load) -> ir.Load:
        order = orders.get(load.buffer, range(len(load.indices)))
        return replace(load, indices=tuple(load.indices[d] for d in order))

    stages = []
    for written in flow.stages:
        stage = written.with_loads(laid_out)
        leader = _leader(stage, flow.constants, computed=orders)
        if leader is not None and stage.name not in flow.outputs:
            stage = _following(stage, leader)
        orders[stage.name] = [written.axes.index(axis) for axis in stage.axes]
        stages.append(stage)
    return flow.with_stages(stages)


def _leader(stage: Stage, constants: Container[str], computed: Container[str]) -> ir.Load | None:
    """The load whose order the stage follows, if there is one."""
    loads = [load for load in stage.loads if load.buffer not in constants]
    if factors(stage):
        return loads[0] if len(loads) == 1 else None
    whole = [load for load in loads if load.variables >= set(stage.axes)]
    return max(whole, key=lambda load: load.buffer in computed, default=None)


def _following(stage: Stage, leader: ir.Load) -> Stage:
    def place(axis: tuple[str, ir.Expr]) -> list[int]:
        """The leader's last and first dimensions that it moves. One that moves none goes last."""
        moved = [d for d, index in enumerate(leader.indices) if axis[0] in index.variables]
        return [moved[-1], moved[0]] if moved else [len(leader.indices)]

    def in_order(axes: Sequence[tuple[str, ir.Expr]]) -> tuple[tuple[str, ir.Expr], ...]:
        return tuple(sorted(axes, key=place))

    spatial = dict(in_order(stage.all_axes[: len(stage.axes)]))
    body = stage.body
    if isinstance(body, ir.Reduce):
        body = replace(body, axes=in_order(body.axes))
    buffer = replace(stage.buffer, shape=tuple(spatial.values()))
    return replace(stage, buffer=buffer, axes=tuple(spatial), body=body)
