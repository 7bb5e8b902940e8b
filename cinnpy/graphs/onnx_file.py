"""An ONNX file as plain data."""

import warnings
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.files import cause_of
from cinnpy.graphs.any_operator import unsupported
from cinnpy.graphs.budget import Budget
from cinnpy.graphs.onnx_nodes import Function, Node, Parameter, expanded, in_order
from cinnpy.graphs.onnx_tensors import TensorReader, dtype_named, import_onnx

STANDARD_DOMAINS = ("", "ai.onnx")
# The opset from which the very same node means something else.
CHANGES_OF_MEANING = {"Softmax": 13, "LogSoftmax": 13}


@dataclass(frozen=True)
class Port:
    """An input or an output of a network."""

    name: str
    shape: tuple[int, ...]
    dtype: str

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class OnnxModel:
    """A graph whose inputs have fixed shapes. Each node comes after those that it reads."""

    opset: int
    inputs: tuple[Port, ...]
    constants: Mapping[str, np.ndarray]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    budget: Budget


def read_onnx(source: Any, dims: Mapping[str, int], supported: Container[str]) -> OnnxModel:
    """Read a path or a `ModelProto`. `dims` fixes the inputs' dynamic dimensions."""
    onnx = import_onnx()
    from google.protobuf.message import DecodeError

    try:
        path = None if isinstance(source, onnx.ModelProto) else Path(source)
        return _Reader(load_proto(path) if path else source, path, supported).read(dims)
    except InputError:
        raise
    except OSError as error:
        raise InputError(cause_of(error)) from None
    except (DecodeError, onnx.checker.ValidationError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"not a sound ONNX model: {cause_of(error)}") from None


def load_proto(path: str | Path) -> Any:
    """Return a file's `ModelProto`, without its external data."""
    return import_onnx().load(path, format="protobuf", load_external_data=False)


def opsets_of(model_or_function: Any) -> list[int]:
    """Return the versions of the standard operators that it imports. Most import just one."""
    return [x.version for x in model_or_function.opset_import if x.domain in STANDARD_DOMAINS]


class _Reader:
    """Turns one `ModelProto` into plain data."""

    def __init__(self, model: Any, path: Path | None, supported: Container[str]) -> None:
        self._model, self._supported = model, supported
        self._tensors = TensorReader(path)

    def read(self, dims: Mapping[str, int]) -> OnnxModel:
        graph, opsets = self._model.graph, opsets_of(self._model)
        if not (opsets and graph.output):
            raise InputError(
                "not a sound ONNX model: it has no outputs, or no version of the operators"
            )
        called = self._called_functions()
        stored = {x.name for x in graph.initializer}
        stored |= {x.values.name for x in graph.sparse_initializer}
        inputs = _ports([each for each in graph.input if each.name not in stored], dims)
        constants = {x.name: self._tensors.dense(x) for x in graph.initializer}
        constants |= {x.values.name: self._tensors.sparse(x) for x in graph.sparse_initializer}
        nodes = [self._node(node, max(opsets)) for node in graph.node]
        functions = {name: self._function(function) for name, function in called.items()}
        given = stored | {port.name for port in inputs}
        names = given | {name for node in nodes for name in (*node.inputs, *node.outputs)}
        ordered = tuple(in_order(expanded(nodes, functions, names), given))
        if missing := Counter(unsupported(ordered, stored, self._supported, max(opsets))):
            listed = ", ".join(f"{name} ({count})" for name, count in missing.most_common())
            raise InputError(
                f"these operators are not supported: {listed}; register_operator adds one"
            )
        outputs = tuple(each.name for each in graph.output)
        return OnnxModel(max(opsets), inputs, constants, ordered, outputs, self._tensors.budget)

    def _called_functions(self) -> dict[str, Any]:
        """Return the file's own functions that are used."""
        defined = {_full_name(x.domain, x.name, x.overload): x for x in self._model.functions}
        called: dict[str, Any] = {}
        bodies = [self._model.graph]
        while bodies:
            for node in bodies.pop().node:
                name = _full_name(node.domain, node.op_type, node.overload)
                if name in defined and name not in called and name not in self._supported:
                    called[name] = defined[name]
                    bodies.append(defined[name])
        return called

    def _function(self, function: Any) -> Function:
        opset = max(opsets_of(function) or opsets_of(self._model))
        defaults = {each.name: self._attribute(each) for each in function.attribute_proto}
        nodes = tuple(self._node(node, opset) for node in function.node)
        return Function(tuple(function.input), tuple(function.output), defaults, nodes)

    def _node(self, node: Any, opset: int) -> Node:
        operator = _full_name(node.domain, node.op_type, node.overload)
        if import_onnx().defs.has(operator):
            self._check(node, opset)
        attributes = {each.name: self._attribute(each) for each in node.attribute}
        if operator == "Constant" and "sparse_value" in attributes:
            attributes = {"value": attributes["sparse_value"]}
        name = node.name or next(iter(node.output), operator)
        return Node(operator, name, tuple(node.input), tuple(node.output), attributes)

    def _check(self, node: Any, opset: int) -> None:
        """Check a standard node against its operator's schema in `opset`."""
        onnx = import_onnx()
        # ONNX's rule is a function's own or the highest import. ONNX Runtime's is the last import.
        last, change = opsets_of(self._model)[-1], CHANGES_OF_MEANING.get(node.op_type, 0)
        if (opset >= change) != (last >= change):
            raise InputError(
                f"it imports both opset {opset} and opset {last}, in which {node.op_type} differs"
            )
        bare = onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output)
        for each in node.attribute:
            # A tensor's data is left out, since the checker would look for its file.
            if each.type == each.TENSOR:
                empty = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, dims=[0])
                each = onnx.helper.make_attribute(each.name, empty)
            bare.attribute.append(each)
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = self._model.ir_version, {"": opset}
        onnx.checker.check_node(bare, context)

    def _attribute(self, attribute: Any) -> Any:
        if attribute.ref_attr_name:
            return Parameter(attribute.ref_attr_name)
        if attribute.type == attribute.TENSOR:
            return self._tensors.dense(attribute.t)
        if attribute.type == attribute.SPARSE_TENSOR:
            return self._tensors.sparse(attribute.sparse_tensor)
        value = import_onnx().helper.get_attribute_value(attribute)
        return value.decode() if isinstance(value, bytes) else value


def _full_name(domain: str, name: str, overload: str) -> str:
    """Return an operator's name in full, such as Relu or org.example.Mine:second."""
    prefix = "" if domain in STANDARD_DOMAINS else f"{domain}."
    return prefix + name + (f":{overload}" if overload else "")


def _ports(inputs: Sequence[Any], dims: Mapping[str, int]) -> tuple[Port, ...]:
    """Fix each dynamic dimension by its place, such as x:0, or else by its name."""
    names: dict[str, str] = {}  # By place. One that has no name is called after its place.
    for each in inputs:
        if not each.type.tensor_type.HasField("shape"):
            raise InputError(f"the input {each.name!r} is not a tensor of a known rank")
        for number, dim in enumerate(each.type.tensor_type.shape.dim):
            place = f"{each.name}:{number}"
            # A stated 0 is an empty axis. Some exporters mean "any size" by it, so it may be given.
            is_empty = dim.HasField("dim_value") and dim.dim_value == 0 and place not in dims
            if dim.dim_value <= 0 and not is_empty:
                names[place] = dim.dim_param or place
    values = _dynamic_values(dims, names)

    def port(each: Any) -> Port:
        extents = enumerate(each.type.tensor_type.shape.dim)
        shape = tuple(values.get(f"{each.name}:{n}", dim.dim_value) for n, dim in extents)
        return Port(each.name, shape, dtype_named(each.type.tensor_type.elem_type))

    return tuple(map(port, inputs))


def _dynamic_values(dims: Mapping[str, int], names: Mapping[str, str]) -> dict[str, int]:
    """Return the value for each place in `names`, or say which of `dims` is wrong or missing."""
    for name, value in dims.items():
        if not isinstance(value, Integral) or value < 0:
            raise InputError(f"the dimension {name} must be an integer from 0 up, not {value!r}")
    # Exporters write "?" or "-1" for any size, and that does not mean that two are equal.
    advised = {at: name if any(map(str.isalpha, name)) else at for at, name in names.items()}
    unknown = ", ".join(str(name) for name in dims if name not in {*names, *names.values()})
    if unknown and names:
        dynamic = ", ".join(dict.fromkeys(advised.values()))
        raise InputError(f"it has no dimension {unknown}; its dynamic ones are {dynamic}")
    if unknown:
        warnings.warn(f"the model's shapes are all fixed, so {unknown} is not used", stacklevel=2)
    values = {at: int(dims.get(at, dims.get(name, -1))) for at, name in names.items()}
    if missing := list(dict.fromkeys(advised[at] for at, value in values.items() if value < 0)):
        raise InputError(
            f"give a value for its dynamic dimensions {', '.join(missing)}, "
            f"as in --dim {missing[0]}=1 or dims={{{missing[0]!r}: 1}}"
        )
    return values
