"""A workload: what is computed, with no word on how."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import dynamic_sizes, is_gathered, structural_key
from cinnpy.ir.dtypes import check_dtype, is_float
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.linear import linear
from cinnpy.ir.printer import show
from cinnpy.ir.serial import decode, encode, to_json
from cinnpy.ir.simplify import Facts
from cinnpy.ir.verify import verify_expr
from cinnpy.ir.visitor import find, fold, rewrite, substitute, unconditional_loads
from cinnpy.workloads.domains import Domain, decode_domain


@dataclass(frozen=True)
class Definition:
    """`buffer[axes] = body`, for every value of the axes."""

    buffer: ir.Buffer
    axes: tuple[str, ...]
    body: ir.Expr

    @property
    def name(self) -> str:
        return self.buffer.name

    @property
    def reduce_axes(self) -> tuple[tuple[str, ir.Expr], ...]:
        return self.body.axes if isinstance(self.body, ir.Reduce) else ()

    @property
    def all_axes(self) -> tuple[tuple[str, ir.Expr], ...]:
        return (*zip(self.axes, self.buffer.shape, strict=True), *self.reduce_axes)

    @property
    def term(self) -> ir.Expr:
        """What is evaluated at each point of `all_axes`."""
        return self.body.value if isinstance(self.body, ir.Reduce) else self.body

    @property
    def where(self) -> ir.Expr:
        """The condition under which a reduction takes a term."""
        return self.body.where if isinstance(self.body, ir.Reduce) else ir.TRUE

    @property
    def target(self) -> ir.Load:
        return ir.Load(self.name, tuple(map(ir.Var, self.axes)), self.buffer.dtype)

    @cached_property
    def loads(self) -> list[ir.Load]:
        return find(self.body, ir.Load)

    @cached_property
    def reads(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(load.buffer for load in self.loads))

    @property
    def facts(self) -> Facts:
        """The ranges of its axes."""
        facts = Facts()
        for axis, extent in self.all_axes:
            facts = facts.in_loop(axis, extent)
        return facts

    def __str__(self) -> str:
        return f"{show(self.target)} = {show(self.body)}"


@dataclass(frozen=True, repr=False)
class Workload:
    """What a kernel computes, and nothing of how.

    Stages in dependency order. `name` and `domains` are no part of the workload's key.
    """

    name: str
    inputs: tuple[ir.Buffer, ...]
    stages: tuple[Definition, ...]
    output_names: tuple[str, ...]
    domains: tuple[tuple[str, Domain], ...] = ()  # For the check: some inputs' values, by name.

    def __post_init__(self) -> None:
        buffers: dict[str, ir.Buffer] = {}

        def declare(buffer: ir.Buffer) -> None:
            if buffer.name in buffers:
                raise InputError(f"two tensors are called {buffer.name!r}")
            _check_shape(buffer)
            buffers[buffer.name] = buffer

        for buffer in self.inputs:
            declare(buffer)
        for stage in self.stages:
            _check_stage(stage, buffers)
            for load in filter(is_gathered, stage.loads):
                if buffers[load.buffer] not in self.inputs:
                    raise InputError(f"{show(load)}: only an input may have an index that is data")
            declare(stage.buffer)
        computed = {stage.name for stage in self.stages}
        if not self.output_names or len(computed & set(self.output_names)) < len(self.output_names):
            raise InputError("a workload's outputs must be distinct computed tensors")
        bare = {extent for buffer in self.inputs for extent in buffer.shape}
        used = {s for stage in self.stages for s in find(stage.body, ir.Size)}
        for size in used | set(dynamic_sizes(buffers.values())):
            if size not in bare or sum(other.name == size.name for other in self.sizes) > 1:
                raise InputError(f"size {size.name!r} must have one range and be an input's extent")

    @cached_property
    def outputs(self) -> tuple[ir.Buffer, ...]:
        """The buffers that a kernel returns."""
        buffers = {stage.name: stage.buffer for stage in self.stages}
        return tuple(buffers[name] for name in self.output_names)

    @cached_property
    def sizes(self) -> tuple[ir.Size, ...]:
        """The extents that are known only at the call."""
        return dynamic_sizes(self.inputs)

    @property
    def operator(self) -> str:
        """The label without its parameters."""
        return self.name.partition(":")[0]

    @cached_property
    def key(self) -> str:
        """Equal for equal computations, whatever their tensors and axes are called."""
        nodes: list[ir.Buffer | ir.Expr] = [*self.inputs]
        for stage in self.stages:
            names = {axis: f"{stage.name}.{axis}" for axis, _ in stage.all_axes}
            apart = substitute(ir.Store(stage.target, stage.term), _variables(names))
            nodes += [stage.buffer, apart.target, apart.value]
            if isinstance(stage.body, ir.Reduce):
                axes = tuple((names[axis], extent) for axis, extent in stage.reduce_axes)
                where = substitute(stage.where, _variables(names))
                nodes.append(ir.Reduce(stage.body.op, axes, ir.ZERO, where))
        return structural_key([*nodes, *self.outputs])

    @cached_property
    def json(self) -> str:
        """Its definition, as records hold it."""

        def buffer(b: ir.Buffer) -> dict:
            return {"name": b.name, "shape": [encode(n) for n in b.shape], "dtype": b.dtype}

        stages = [{**buffer(s.buffer), "axes": s.axes, "body": encode(s.body)} for s in self.stages]
        domains = {name: domain.encoded() for name, domain in self.domains}
        inputs = [buffer(b) | domains.get(b.name, {}) for b in self.inputs]
        return to_json(
            {"name": self.name, "inputs": inputs, "stages": stages, "outputs": self.output_names}
        )

    @staticmethod
    @lru_cache(maxsize=1024)
    def from_json(text: str) -> Workload:
        """The reverse of `json`."""

        def buffer(b: dict) -> ir.Buffer:
            return ir.Buffer(
                str(b["name"]), tuple(map(decode, b["shape"])), check_dtype(b["dtype"])
            )

        try:
            data = json.loads(text)
            stages = tuple(
                Definition(buffer(s), tuple(map(str, s["axes"])), decode(s["body"]))
                for s in data["stages"]
            )
            inputs = tuple(map(buffer, data["inputs"]))
            domains = tuple((b["name"], d) for b in data["inputs"] if (d := decode_domain(b)))
            return Workload(str(data["name"]), inputs, stages, tuple(data["outputs"]), domains)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise InputError(f"not a workload's definition: {error}") from error

    def at(self, sizes: Mapping[str, int]) -> Workload:
        """The static workload for one value of each dynamic size."""

        def fill(node: object) -> object:
            match node:
                case ir.Size(name):
                    return ir.Const(int(sizes[name]))
                case ir.Cast(dtype, ir.Const() as value) if is_float(dtype):
                    return ir.cast(value, dtype)
            return fold(node)

        inputs = tuple(rewrite(buffer, fill) for buffer in self.inputs)
        stages = tuple(
            Definition(rewrite(s.buffer, fill), s.axes, rewrite(s.body, fill)) for s in self.stages
        )
        return replace(self, inputs=inputs, stages=stages)

    def __reduce__(self) -> tuple[Callable[[str], Workload], tuple[str]]:
        """As JSON, since pickle would recurse through a long expression."""
        return Workload.from_json, (self.json,)

    def __repr__(self) -> str:
        lines = [f"workload {self.name}", *map(show, self.inputs)]
        lines += [f"{stage}  # {show(stage.buffer).rpartition(': ')[2]}" for stage in self.stages]
        return "\n  ".join(lines)


def _variables(names: Mapping[str, str]) -> dict[str, ir.Expr]:
    return {old: ir.Var(new) for old, new in names.items()}


def static_shape(buffer: ir.Buffer, values: Mapping[str, int] | None = None) -> tuple[int, ...]:
    """The shape in numbers, given the values of its dynamic sizes."""
    return tuple(int(Evaluator(values or {})(extent)) for extent in buffer.shape)


def _check_extent(name: str, extent: ir.Expr) -> None:
    known = not (extent.variables or extent.is_data or extent.has_knobs)
    if not (known and extent.dtype == "int64" and Facts().bounds(extent)[0] >= 1):
        raise InputError(f"{name} has the extent {show(extent)}; it must be a positive integer")


def _check_shape(buffer: ir.Buffer) -> None:
    for extent in buffer.shape:
        _check_extent(buffer.name, extent)
    if math.prod(Facts().bounds(extent)[1] for extent in buffer.shape) >= 2**62:
        raise InputError(f"{show(buffer)} is too large to index")


def _check_stage(stage: Definition, buffers: Mapping[str, ir.Buffer]) -> None:
    if len(stage.axes) != len(stage.buffer.shape) or len(dict(stage.all_axes)) < len(
        stage.all_axes
    ):
        raise InputError(f"{stage.name} needs one distinct axis for each dimension")
    for _, extent in stage.all_axes:
        _check_extent(stage.name, extent)
    facts = stage.facts
    for expr in stage.body.operands if isinstance(stage.body, ir.Reduce) else [stage.body]:
        verify_expr(expr, frozenset(facts.ranges), buffers)
    # Intervals are exact for plain sums of axes. The reference evaluation checks the rest.
    for load in unconditional_loads(stage.term) if stage.where == ir.TRUE else ():
        for index, extent in zip(load.indices, buffers[load.buffer].shape, strict=True):
            if all(isinstance(atom, ir.Var) for atom in linear(index).terms) and extent.is_static:
                low, high = facts.bounds(index)
                if low < 0 or high >= facts.bounds(extent)[0]:
                    raise InputError(
                        f"{stage.name} reads {show(load)} from {low} to {high}, "
                        f"outside {show(buffers[load.buffer])}"
                    )
