"""An ONNX file as plain data. No other module knows the `onnx` package."""

import warnings
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from cinnpy.errors import InputError, SetupError
from cinnpy.files import cause_of
from cinnpy.graphs.budget import Budget
from cinnpy.ir.dtypes import BYTES

STANDARD_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True)
class Port:
    """An input or an output of a network."""

    name: str
    shape: tuple[int, ...]
    dtype: str

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"


@dataclass(frozen=True, eq=False)
class Node:
    """One use of an operator. An input that is left out has the empty name."""

    operator: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class OnnxModel:
    """A graph whose inputs have fixed shapes. Each node comes after those that it reads."""

    opset: int
    inputs: tuple[Port, ...]
    constants: Mapping[str, np.ndarray]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    budget: Budget


def _onnx() -> ModuleType:
    try:
        import onnx
        import onnx.inliner
    except ImportError:
        raise SetupError(
            "reading ONNX needs the package onnx: install cinnpy's extra onnx"
        ) from None
    return onnx


def read_onnx(source: Any, dims: Mapping[str, int], supported: Container[str]) -> OnnxModel:
    """Read a path or a `ModelProto`. `dims` fixes the inputs' dynamic dimensions, by name."""
    onnx = _onnx()
    from google.protobuf.message import DecodeError

    try:
        model = source if isinstance(source, onnx.ModelProto) else _loaded(Path(source))
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        return _as_data(model, dims, supported)
    except InputError:
        raise
    except OSError as error:
        raise InputError(cause_of(error)) from None
    except (DecodeError, onnx.checker.ValidationError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"not a sound ONNX model: {cause_of(error)}") from None


def _loaded(path: Path) -> Any:
    onnx = _onnx()
    model = onnx.load(path, format="protobuf", load_external_data=False)
    try:  # This loader refuses to leave the folder.
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise InputError(
            f"its external data must lie whole in plain files inside its folder: {cause_of(error)}"
        ) from None
    return model


def _as_data(model: Any, dims: Mapping[str, int], supported: Container[str]) -> OnnxModel:
    onnx, graph = _onnx(), model.graph
    opsets = [each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS]
    if not (opsets and graph.output):
        raise InputError(
            "not a sound ONNX model: it has no outputs, or no version of the operators"
        )
    _refuse_unsupported(graph.node, supported)
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = dict.fromkeys(STANDARD_DOMAINS, opsets[0])
    for node in graph.node:
        onnx.checker.check_node(node, context)
    constants = {tensor.name: _array(tensor) for tensor in graph.initializer}
    inputs = [each for each in graph.input if each.name not in constants]
    budget = Budget()
    budget.stored_bytes = sum(array.nbytes for array in constants.values())
    return OnnxModel(
        opsets[0],
        _ports(inputs, dims),
        constants,
        tuple(map(_node, graph.node)),
        tuple(each.name for each in graph.output),
        budget,
    )


def _refuse_unsupported(nodes: Any, supported: Container[str]) -> None:
    names = [
        n.op_type if n.domain in STANDARD_DOMAINS else f"{n.domain}.{n.op_type}" for n in nodes
    ]
    if missing := Counter(name for name in names if name not in supported):
        listed = ", ".join(f"{name} ({count})" for name, count in missing.most_common())
        raise InputError(f"these operators are not supported: {listed}")


def dtype_named(number: int) -> str:
    """Our name for one of ONNX's element types."""
    onnx = _onnx()
    name = onnx.helper.tensor_dtype_to_np_dtype(number).name if number else "undefined"
    if name not in BYTES:
        own_name = onnx.TensorProto.DataType.Name(number).lower()
        raise InputError(f"the type {own_name} is not supported; these are: {', '.join(BYTES)}")
    return name


def _array(tensor: Any) -> np.ndarray:
    dtype_named(tensor.data_type)
    if _onnx().external_data_helper.uses_external_data(tensor):
        raise InputError(f"the external data of {tensor.name!r} was not loaded; give a file's path")
    return _onnx().numpy_helper.to_array(tensor)


def _node(node: Any) -> Node:
    def plain(attribute: Any) -> Any:
        if attribute.type == attribute.TENSOR:
            return _array(attribute.t)
        value = _onnx().helper.get_attribute_value(attribute)
        return value.decode() if isinstance(value, bytes) else value

    attributes = {each.name: plain(each) for each in node.attribute}
    name = node.name or node.output[0]
    return Node(node.op_type, name, tuple(node.input), tuple(node.output), attributes)


def _ports(inputs: list[Any], dims: Mapping[str, int]) -> tuple[Port, ...]:
    """A dynamic dimension that has no name is called after its place, such as x:0."""
    shapes: dict[str, list[int | str]] = {}
    for each in inputs:
        if not each.type.tensor_type.HasField("shape"):
            raise InputError(f"the input {each.name!r} is not a tensor of a known rank")
        shapes[each.name] = [
            dim.dim_value if dim.dim_value > 0 else dim.dim_param or f"{each.name}:{number}"
            for number, dim in enumerate(each.type.tensor_type.shape.dim)
        ]
    dynamic = [dim for shape in shapes.values() for dim in shape if isinstance(dim, str)]
    _check_dims(dims, list(dict.fromkeys(dynamic)))
    return tuple(
        Port(
            each.name,
            tuple(int(dims[dim]) if isinstance(dim, str) else dim for dim in shapes[each.name]),
            dtype_named(each.type.tensor_type.elem_type),
        )
        for each in inputs
    )


def _check_dims(dims: Mapping[str, int], dynamic: list[str]) -> None:
    for name, value in dims.items():
        if not isinstance(value, Integral) or value < 1:
            raise InputError(f"the dimension {name} must be an integer from 1 up, not {value!r}")
    unknown = ", ".join(str(name) for name in dims if name not in dynamic)
    if unknown and dynamic:
        raise InputError(
            f"it has no dimension {unknown}; its dynamic ones are {', '.join(dynamic)}"
        )
    if unknown:
        warnings.warn(f"the model's shapes are all fixed, so {unknown} is not used", stacklevel=2)
    if missing := [name for name in dynamic if name not in dims]:
        raise InputError(
            f"give a value for its dynamic dimensions {', '.join(missing)}, "
            f"as in --dim {missing[0]}=1 or dims={{{missing[0]!r}: 1}}"
        )
