"""From ONNX nodes to stages: each node's operator is called on tensors that stand for its inputs.

A stage that reads only constants is folded at once. That also settles the shape arithmetic with
which exporters feed a Reshape, since `Shape` gives a constant.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.files import cause_of
from cinnpy.graphs.any_operator import by_reference
from cinnpy.graphs.dataflow import Dataflow, Stage
from cinnpy.graphs.folding import folded
from cinnpy.graphs.index_checks import IndexCheck
from cinnpy.graphs.onnx_file import Node, OnnxModel, Port
from cinnpy.graphs.operators import OPERATORS
from cinnpy.graphs.operators.common import Literal, Table, shape_of
from cinnpy.graphs.operators.movement import Lookup
from cinnpy.graphs.operators.registry import takes_tensor
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import check_dtype, numpy_dtype
from cinnpy.ir.visitor import substitute
from cinnpy.workloads import Definition, static_shape
from cinnpy.workloads.language import Tensor, compute, define, placeholder, producers_first

MOST_CELLS = 1 << 31  # Of one tensor. A damaged shape must not take all the memory.
MOST_NUMBERS = 1 << 16  # In an operand that is a list, such as a shape.
# What an operator raises when a node's shapes or attributes make no sense.
NONSENSE = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)


def trace(
    model: OnnxModel, winograd: bool
) -> tuple[Dataflow, tuple[Port, ...], tuple[IndexCheck, ...]]:
    """Return the model's stages, its outputs' shapes and types, and the checks for each call.

    The flow's outputs are the model's, and then the computed indices that the checks read.
    """
    tracer = _Tracer(model, winograd)
    for node in model.nodes:
        try:
            tracer.add_node(node)
        except NONSENSE as error:
            label, cause = _label(node), cause_of(error)
            raise InputError(cause if cause.startswith(label) else f"{label}: {cause}") from None
    outputs = [tracer.add_output(name) for name in model.outputs]
    kept = (*(each.name for each in outputs), *tracer.kept_indices)
    flow = Dataflow(tracer.inputs, tracer.constants, (), kept)
    ports = [
        Port(n, each.shape, each.dtype) for n, each in zip(model.outputs, outputs, strict=True)
    ]
    flow = flow.with_stages(tracer.stages)
    model.budget.check_size(sum(array.nbytes for array in flow.constants.values()))
    return flow, tuple(ports), tuple(tracer.checks.values())


def _label(node: Node) -> str:
    return f"the {node.operator} {node.name!r}"


@dataclass(frozen=True)
class _Value:
    """A tensor of the file, under our name for it. Its shape still has the axes of extent 1."""

    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def buffer(self) -> ir.Buffer:
        return ir.Buffer(self.name, tuple(ir.Const(n) for n in self.shape if n != 1), self.dtype)


class _Tracer:
    """What the nodes so far have made."""

    def __init__(self, model: OnnxModel, winograd: bool) -> None:
        self._opset, self._winograd = model.opset, winograd
        self.constants: dict[str, np.ndarray] = {}
        self.stages: list[Stage] = []
        self.checks: dict[tuple[_Value, tuple[int, ...]], IndexCheck] = {}
        self.kept_indices: list[str] = []
        self._budget = model.budget
        self._count = 0
        self._values = {port.name: self._new(port.shape, port.dtype) for port in model.inputs}
        self._inputs = set(self._values.values())
        self.inputs = tuple(value.buffer for value in self._values.values())
        # An input with no cells, such as a decoder's first cache, has nothing to tell at the call.
        empty = {
            x.name: np.empty(x.shape, numpy_dtype(x.dtype)) for x in model.inputs if 0 in x.shape
        }
        self._values |= {name: self._constant(array) for name, array in empty.items()}
        self._values |= {name: self._constant(array) for name, array in model.constants.items()}
        self._needed = {name for node in model.nodes for name in node.inputs} | set(model.outputs)

    def value(self, name: str) -> _Value:
        if name not in self._values:
            raise InputError(f"nothing before it makes the tensor {name!r}")
        return self._values[name]

    def add_node(self, node: Node) -> None:
        operands = [self.value(name) if name else None for name in node.inputs]
        tensors = {each: self._tensor(each) for each in operands if each}
        if node.operator in OPERATORS:
            results = self._results(node, operands, tensors)
        else:
            arrays = {name: self._array(self.value(name)) for name in node.inputs if name}
            results = [*by_reference(node, arrays, self._opset, self._budget)]
        wanted = {name: n for n, name in enumerate(node.outputs) if name and name in self._needed}
        if max(wanted.values(), default=0) >= len(results):
            raise InputError(f"its output {node.outputs[len(results)]!r} is not supported")
        values = self._add_results([results[n] for n in wanted.values()], tensors, (node,))
        self._values.update(zip(wanted, values, strict=True))

    def _results(
        self, node: Node, operands: Sequence[_Value | None], tensors: dict[_Value, Tensor]
    ) -> list[Tensor | np.ndarray]:
        """Call the node's function, by the rules of `register_operator`."""
        operator, arguments = OPERATORS[node.operator], []
        for number, operand in enumerate(operands):
            parameter = operator.parameter_for(number)
            if operand is None:
                arguments.append(
                    None if parameter.default is parameter.empty else parameter.default
                )
            elif takes_tensor(parameter):
                arguments.append(tensors[operand])
            elif math.prod(max(extent, 1) for extent in operand.shape) > MOST_NUMBERS:
                raise InputError(f"its {parameter.name} has more than {MOST_NUMBERS:,} cells")
            elif operand.name in self.constants:
                arguments.append(self._array(operand).tolist())
            else:
                raise InputError(
                    f"its {parameter.name} ({node.inputs[number]!r}) must follow from constants "
                    "and shapes, and not from the values of an input"
                )
        offers = {"opset": self._opset, "may_use_winograd": self._winograd}
        keywords = operator.keywords(node.attributes, offers | {"outputs": len(node.outputs)})
        returned = operator.function(*arguments, **keywords)
        if isinstance(returned, Lookup):
            indices = next(each for each in tensors if tensors[each] is returned.indices)
            self._check_indices(node, indices, returned.extents)
            returned = returned.result
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        if odd := [x for x in results if not isinstance(x, Tensor | np.ndarray)]:
            kind = type(odd[0]).__name__
            raise InputError(f"its function must return tensors from compute(), not a {kind}")
        return results

    def add_output(self, name: str) -> _Value:
        value = self.value(name)
        if 0 in value.shape:
            raise InputError(f"the output {name!r} has no cells, which is not supported")
        return self._copy(value)

    def _check_indices(self, node: Node, indices: _Value, extents: tuple[int, ...]) -> None:
        """Check constant indices now, and have the others checked at each call."""
        if indices.dtype not in ("int32", "int64"):
            raise InputError(f"its indices must be int32 or int64, not {indices.dtype}")
        if 0 in indices.shape or (indices, extents) in self.checks:
            return
        check = IndexCheck(
            _label(node), indices.name, math.prod(indices.shape), indices.dtype, extents
        )
        if indices.name in self.constants:
            check.verify(self.constants[indices.name])
            return
        if indices not in self._inputs:
            check = replace(check, tensor=self._copy(indices).name)
            self.kept_indices.append(check.tensor)
        self.checks[indices, extents] = check

    def _copy(self, value: _Value) -> _Value:
        """Add a copy for the caller to see, which leaves the passes free to lay out its source."""
        source = placeholder(value.shape, value.dtype, value.name)
        (output,) = self._add_results([source], {value: source}, nodes=(), may_fold=False)
        return output

    def _tensor(self, value: _Value) -> Tensor:
        tensor = placeholder(value.shape, value.dtype, value.name)
        if value.name in self.constants and math.prod(value.shape) == 1:
            number = self.constants[value.name].item()
            return Literal(tensor.name, tensor.shape, tensor.dtype, number=number)
        return tensor

    def _array(self, constant: _Value) -> np.ndarray:
        return self.constants[constant.name].reshape(constant.shape)

    def _add_results(
        self,
        results: Sequence[Tensor | np.ndarray],
        operands: dict[_Value, Tensor],
        nodes: tuple[Node, ...],
        may_fold: bool = True,
    ) -> list[_Value]:
        known = [_as_array(result) for result in results]
        computed = [result for result, array in zip(results, known, strict=True) if array is None]
        made = iter(self._add_stages(computed, operands, nodes, may_fold) if computed else ())
        return [next(made) if array is None else self._constant(array) for array in known]

    def _add_stages(
        self, results: list[Any], operands: dict[_Value, Tensor], nodes: tuple[Node, ...],
        may_fold: bool,
    ) -> list[_Value]:  # fmt: skip
        readable = {value: tensor for value, tensor in operands.items() if 0 not in value.shape}
        has_empty = len(readable) < len(operands)
        sources = dict.fromkeys(x for result in results for x in producers_first(result))
        for table in (source for source in sources if isinstance(source, Table)):
            self._budget.spend(table.array.nbytes)
            value = self._constant(table.array)
            readable[value] = table
        # A workload's outputs must be computed, and be distinct.
        results = [
            _copy_of(x) if x.body is None or any(x is y for y in results[:n]) else x
            for n, x in enumerate(results)
        ]
        try:
            work = define("node", list(readable.values()), results)
        except InputError:
            if has_empty:
                raise InputError(
                    "it reads a tensor with no cells, which is not supported"
                ) from None
            raise
        values = {x.name: value for x, value in zip(work.inputs, readable, strict=True)}
        for definition in work.stages:
            buffer = definition.buffer
            values[buffer.name] = self._new(static_shape(buffer), buffer.dtype)
            stage = _without_unit_axes(definition, values, nodes)
            if may_fold and all(name in self.constants for name in stage.reads):
                self.constants[stage.name] = folded(stage, self.constants, self._budget)
            else:
                self.stages.append(stage)
        return [values[name] for name in work.output_names]

    def _new(self, shape: tuple[int, ...], dtype: str) -> _Value:
        if math.prod(shape) > MOST_CELLS:
            raise InputError(f"a tensor of the shape {shape} is too large")
        self._count += 1
        return _Value(f"v{self._count}", shape, dtype)

    def _constant(self, array: np.ndarray) -> _Value:
        value = self._new(array.shape, check_dtype(array.dtype.name))
        self.constants[value.name] = array.squeeze()
        return value


def _copy_of(x: Tensor) -> Tensor:
    return compute(x.shape, lambda *i: x[i], dtype=x.dtype)


def _as_array(result: Tensor | np.ndarray) -> np.ndarray | None:
    """A result that needs no stage. The language has no empty tensors, so those are constants."""
    if isinstance(result, np.ndarray):
        return result
    return np.empty(shape_of(result), numpy_dtype(result.dtype)) if 0 in shape_of(result) else None


def _without_unit_axes(
    definition: Definition, values: dict[str, _Value], nodes: tuple[Node, ...]
) -> Stage:
    """y[0, c, 0, 0] becomes y[c], so that many a Reshape is no change at all."""
    units = {axis: ir.ZERO for axis, extent in definition.all_axes if extent == ir.ONE}
    body = substitute(definition.body, units)
    if isinstance(body, ir.Reduce):
        axes = tuple((axis, extent) for axis, extent in body.axes if axis not in units)
        body = replace(body, axes=axes) if axes else body.value

    def squeezed(load: ir.Load) -> ir.Load:
        value = values[load.buffer]
        indices = [i for i, extent in zip(load.indices, value.shape, strict=True) if extent != 1]
        return ir.Load(value.name, tuple(indices), load.dtype)

    kept = tuple(axis for axis in definition.axes if axis not in units)
    return (
        Stage(values[definition.name].buffer, kept, body, nodes).with_loads(squeezed).simplified()
    )
