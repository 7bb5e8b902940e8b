"""A group of stages as a workload, with the tensors that it reads and writes in the network."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from cinnpy.graphs.dataflow import Stage, length
from cinnpy.graphs.fusion import Group
from cinnpy.ir import nodes as ir
from cinnpy.ir.visitor import substitute
from cinnpy.workloads import Definition, Workload, static_shape

MOST_NAMED = 4  # Operators in a workload's label.


@dataclass(frozen=True)
class Layer:
    """One call of a workload's kernel."""

    workload: Workload
    reads: tuple[str, ...]  # The network's tensors, in the order of the workload's inputs.
    writes: str
    nodes: tuple[str, ...]  # The names of the ONNX nodes whose arithmetic it does.


def layer_of(group: Group, buffers: Mapping[str, ir.Buffer]) -> Layer:
    """Its tensors and axes are named by their places, so equal layers get equal definitions."""
    own = [stage.name for stage in group]
    reads = tuple(dict.fromkeys(x for stage in group for x in stage.reads if x not in own))
    names = {name: f"x{number}" for number, name in enumerate(reads)}
    names |= {name: f"t{number}" for number, name in enumerate(own)} | {own[-1]: "y"}
    inputs = tuple(replace(buffers[name], name=names[name]) for name in reads)
    stages = tuple(_renamed(stage, names) for stage in group)
    nodes = dict.fromkeys(node.name for stage in group for node in stage.nodes)
    return Layer(Workload(_label(group), inputs, stages, ("y",)), reads, own[-1], tuple(nodes))


def _renamed(stage: Stage, names: Mapping[str, str]) -> Definition:
    axes = {axis: f"i{number}" for number, axis in enumerate(stage.axes)}
    axes |= {axis: f"k{number}" for number, (axis, _) in enumerate(stage.reduce_axes)}
    body = stage.with_loads(lambda load: replace(load, buffer=names[load.buffer])).body
    body = substitute(body, {old: ir.Var(new) for old, new in axes.items()})
    if isinstance(body, ir.Reduce):
        body = replace(body, axes=tuple((axes[axis], extent) for axis, extent in body.axes))
    buffer = replace(stage.buffer, name=names[stage.name])
    return Definition(buffer, tuple(axes[axis] for axis in stage.axes), body)


def _label(group: Group) -> str:
    """Such as Conv_Add_Relu:shape=56x56x2x32,terms=576."""
    operators = list(dict.fromkeys(node.operator for stage in group for node in stage.nodes))
    name = "_".join(operators[:MOST_NAMED]) or "Copy"
    shape = "x".join(map(str, static_shape(group[-1].buffer))) or "1"
    terms = max(math.prod(length(extent) for _, extent in stage.reduce_axes) for stage in group)
    return f"{name}:shape={shape}" + (f",terms={terms}" if terms > 1 else "")
