"""A whole network as a list of stages, which the passes rewrite before it is cut into workloads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cinnpy.graphs.onnx_file import Node
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import arithmetic_type
from cinnpy.ir.simplify import is_index, simplify_expr
from cinnpy.ir.visitor import rewrite, walk
from cinnpy.workloads import Definition


@dataclass(frozen=True)
class Stage(Definition):
    """A tensor's definition, with the ONNX nodes whose arithmetic is in it."""

    nodes: tuple[Node, ...]

    def with_loads(self, change: Callable[[ir.Load], ir.Expr]) -> Stage:
        """With `change(load)` in place of each load."""

        def changed(node: ir.Expr) -> ir.Expr:
            if isinstance(node, ir.Cast) and node.dtype == node.value.dtype == "float32":
                return node.value  # It widened a 16-bit load, which is gone.
            return change(node) if isinstance(node, ir.Load) else node

        return replace(self, body=rewrite(self.body, changed))

    @cached_property
    def operations(self) -> int:
        """The number of distinct steps in its formula, those of its indices included."""
        return sum(isinstance(node, ir.Expr) and bool(node.operands) for node in walk(self.body))

    def simplified(self) -> Stage:
        """With each index in its simplest form."""
        facts = self.facts

        def simple(load: ir.Load) -> ir.Load:
            indices = [simplify_expr(i, facts) if is_index(i) else i for i in load.indices]
            return replace(load, indices=tuple(indices))

        return self.with_loads(simple)


@dataclass(frozen=True)
class Dataflow:
    """Stages in dependency order. No tensor has an axis of extent 1.

    The caller sees the inputs and the outputs, so their layouts are fixed.
    """

    inputs: tuple[ir.Buffer, ...]
    constants: Mapping[str, np.ndarray]
    stages: tuple[Stage, ...]
    outputs: tuple[str, ...]

    @cached_property
    def buffers(self) -> dict[str, ir.Buffer]:
        """Every tensor's shape and type, by name."""
        constants = [buffer_of(name, array) for name, array in self.constants.items()]
        every = [*self.inputs, *constants, *(stage.buffer for stage in self.stages)]
        return {buffer.name: buffer for buffer in every}

    @cached_property
    def readers(self) -> Mapping[str, list[Stage]]:
        """The stages that read each tensor."""
        readers = defaultdict(list)
        for stage in self.stages:
            for name in stage.reads:
                readers[name].append(stage)
        return readers

    def with_stages(self, stages: Iterable[Stage]) -> Dataflow:
        """With those of the stages, and those constants, that an output depends on."""
        needed, kept = set(self.outputs), []
        for stage in reversed(list(stages)):
            if stage.name in needed:
                needed.update(stage.reads)
                kept.append(stage)
        constants = {name: array for name, array in self.constants.items() if name in needed}
        return replace(self, constants=constants, stages=tuple(reversed(kept)))


def buffer_of(name: str, array: np.ndarray) -> ir.Buffer:
    """The buffer that holds this array."""
    return ir.Buffer(name, tuple(map(ir.Const, array.shape)), array.dtype.name)


def length(extent: ir.Expr) -> int:
    """An extent as a number. In a graph they all are fixed."""
    assert isinstance(extent, ir.Const)
    return int(extent.value)


def plain_load(expr: ir.Expr) -> ir.Load | None:
    """The load that an expression is, apart from the widening of a type for storage."""
    if isinstance(expr, ir.Cast) and expr.dtype == arithmetic_type(expr.value.dtype):
        expr = expr.value
    return expr if isinstance(expr, ir.Load) else None


def factors(stage: Definition) -> tuple[ir.Load, ir.Load] | None:
    """The two loads, if the stage is a sum of products such as a matmul or a convolution."""
    match stage.body:
        case ir.Reduce("sum", _, ir.Binary("*", a, b)):
            left, right = plain_load(a), plain_load(b)
            if left is not None and right is not None:
                return left, right
    return None
