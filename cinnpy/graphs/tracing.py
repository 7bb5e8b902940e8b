"""From ONNX nodes to stages: each node's operator is called on tensors that stand for its inputs.

A stage that reads only constants is folded at once. That also settles the shape arithmetic with
which exporters feed a Reshape, since `Shape` gives a constant.
"""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from cinnpy.errors import InputError
from cinnpy.files import cause_of
from cinnpy.graphs.dataflow import Dataflow, Stage
from cinnpy.graphs.folding import folded
from cinnpy.graphs.index_checks import IndexCheck
from cinnpy.graphs.onnx_file import Node, OnnxModel, Port
from cinnpy.graphs.operators import OPERATORS
from cinnpy.graphs.operators.common import Literal, shape_of
from cinnpy.graphs.operators.movement import Lookup
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import numpy_dtype
from cinnpy.ir.visitor import substitute
from cinnpy.workloads import Definition, static_shape
from cinnpy.workloads.language import Tensor, compute, define, placeholder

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
    inputs = tuple(tracer.value(port.name).buffer for port in model.inputs)
    kept = (*(each.name for each in outputs), *tracer.kept_indices)
    flow = Dataflow(inputs, tracer.constants, (), kept)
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
        self._settings = {"opset": model.opset, "may_use_winograd": winograd}
        self.constants: dict[str, np.ndarray] = {}
        self.stages: list[Stage] = []
        self.checks: dict[tuple[_Value, tuple[int, ...]], IndexCheck] = {}
        self.kept_indices: list[str] = []
        self._budget = model.budget
        self._count = 0
        self._values = {port.name: self._new(port.shape, port.dtype) for port in model.inputs}
        self._inputs = set(self._values.values())
        self._values |= {name: self._constant(array) for name, array in model.constants.items()}
        self._needed = {name for node in model.nodes for name in node.inputs} | set(model.outputs)

    def value(self, name: str) -> _Value:
        if name not in self._values:
            raise InputError(f"nothing before it makes the tensor {name!r}")
        return self._values[name]

    def add_node(self, node: Node) -> None:
        function = OPERATORS[node.operator]
        operands = [self.value(name) if name else None for name in node.inputs]
        tensors = {each: self._tensor(each) for each in operands if each}
        arguments, keywords = self._arguments(node, operands, tensors)
        returned = function(*arguments, **keywords)
        if isinstance(returned, Lookup):
            indices = next(each for each in tensors if tensors[each] is returned.indices)
            self._check_indices(node, indices, returned.extents)
            returned = returned.result
        results = returned if isinstance(returned, list) else [returned]
        wanted = {name: n for n, name in enumerate(node.outputs) if name and name in self._needed}
        if max(wanted.values(), default=0) >= len(results):
            raise InputError(f"its output {node.outputs[len(results)]!r} is not supported")
        values = self._add_results([results[n] for n in wanted.values()], tensors, (node,))
        self._values.update(zip(wanted, values, strict=True))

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
        copy = compute(value.shape, lambda *i: source[i], dtype=value.dtype)
        (output,) = self._add_results([copy], {value: source}, nodes=(), may_fold=False)
        return output

    def _tensor(self, value: _Value) -> Tensor:
        tensor = placeholder(value.shape, value.dtype, value.name)
        if value.name in self.constants and math.prod(value.shape) == 1:
            number = self.constants[value.name].item()
            return Literal(tensor.name, tensor.shape, tensor.dtype, number=number)
        return tensor

    def _arguments(
        self, node: Node, operands: Sequence[_Value | None], tensors: dict[_Value, Tensor]
    ) -> tuple[list[Any], dict[str, Any]]:
        """What the node's function is called with; the package `operators` has the rules."""
        parameters = inspect.signature(OPERATORS[node.operator]).parameters
        if unknown := [name for name in node.attributes if name not in parameters]:
            raise InputError(f"its attribute {unknown[0]} is not supported")
        in_order = list(parameters.values())
        arguments = []
        for number, operand in enumerate(operands):
            is_variadic = in_order[0].kind == inspect.Parameter.VAR_POSITIONAL
            parameter = in_order[0 if is_variadic else number]
            if operand is None:
                arguments.append(parameter.default)
            elif Tensor in (parameter.annotation, *get_args(parameter.annotation)):
                arguments.append(tensors[operand])
            elif math.prod(max(extent, 1) for extent in operand.shape) > MOST_NUMBERS:
                raise InputError(f"its {parameter.name} has more than {MOST_NUMBERS:,} cells")
            elif operand.name in self.constants:
                arguments.append(self.constants[operand.name].reshape(operand.shape).tolist())
            else:
                raise InputError(
                    f"its {parameter.name} ({node.inputs[number]!r}) must follow from constants "
                    "and shapes, and not from the values of an input"
                )
        extras = {**self._settings, "outputs": len(node.outputs)}
        return arguments, {
            **node.attributes,
            **{k: v for k, v in extras.items() if k in parameters},
        }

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
        try:
            work = define("node", list(readable.values()), results)
        except InputError:
            if len(readable) < len(operands):
                raise InputError(
                    "it reads a tensor with no cells, which is not supported"
                ) from None
            raise
        values = {value.name: value for value in readable}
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
        value = self._new(array.shape, array.dtype.name)
        self.constants[value.name] = array.squeeze()
        return value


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
