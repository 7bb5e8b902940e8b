"""Folding an operator that has no function of ours: ONNX's reference implementation computes it.

Its loops are NumPy's or Python's, and nothing can stop them. So the sizes of its results are
inferred first, and charged to the budget with a generous count of terms.
"""

import math
import warnings
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.files import cause_of
from cinnpy.graphs.budget import Budget
from cinnpy.graphs.onnx_nodes import Node
from cinnpy.graphs.onnx_tensors import dtype_named, import_onnx
from cinnpy.ir.dtypes import BYTES

TERMS_PER_CELL = 256  # A step of a loop in Python takes about as long as this many of NumPy's.
LONGEST_LIST = 64  # An input of more cells is no shape, so shape inference is spared its values.
# The first inputs of these are read, and the others give only a shape or a type.
INPUTS_READ = {"Shape": 0, "Size": 0, "CastLike": 1}
# Their results differ from run to run, or their work is in a graph of their own.
NEVER_CONSTANT = """Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform
RandomUniformLike If Loop Scan SequenceMap""".split()


def unsupported(
    nodes: Sequence[Node], constants: set[str], supported: Container[str], opset: int
) -> list[str]:
    """Return the operator of each node that we can neither compile nor fold. They are in order."""
    known, missing = {"", *constants}, []
    for node in nodes:
        is_constant = known.issuperset(node.inputs[: INPUTS_READ.get(node.operator)])
        if node.operator not in supported:
            is_standard = import_onnx().defs.has(node.operator, opset)
            is_constant &= is_standard and node.operator not in NEVER_CONSTANT
            missing += [] if is_constant else [node.operator]
        known.update(node.outputs if is_constant else ())
    return missing


def by_reference(
    node: Node, arrays: Mapping[str, np.ndarray], opset: int, budget: Budget
) -> list[np.ndarray]:
    """Return the outputs of a standard node whose inputs are these arrays."""
    from onnx.reference import ReferenceEvaluator

    try:
        proto = _proto_of(node, opset)
        cells, size = _results_size(proto, arrays, opset)
        cells += sum(array.size for array in arrays.values())
        budget.spend(size, max(TERMS_PER_CELL * cells, _summed_terms(node, arrays, cells)))
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(proto, opsets={"": opset}).run(None, dict(arrays))
    except InputError:
        raise
    except Exception as error:  # Its errors have no common base.
        raise InputError(f"ONNX's reference cannot fold it: {cause_of(error)}") from None
    return [np.asarray(result) for result in results]


def _proto_of(node: Node, opset: int) -> Any:
    """Return the node as a `NodeProto` that names all of its outputs."""
    onnx = import_onnx()
    outputs = [name or f"{node.name}:{number}" for number, name in enumerate(node.outputs)]
    proto = onnx.helper.make_node(node.operator, node.inputs, outputs)
    kinds = onnx.defs.get_schema(node.operator, opset).attributes
    for name, value in node.attributes.items():
        value = onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        kind = kinds[name].type.value
        proto.attribute.append(onnx.helper.make_attribute(name, value, attr_type=kind))
    return proto


def _results_size(proto: Any, arrays: Mapping[str, np.ndarray], opset: int) -> tuple[int, int]:
    """Return the most cells that the node's results may have, and the most bytes."""
    onnx = import_onnx()
    helper = onnx.helper
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    }
    lists = {
        n: onnx.numpy_helper.from_array(x) for n, x in arrays.items() if x.size <= LONGEST_LIST
    }
    schema, imports = onnx.defs.get_schema(proto.op_type, opset), [helper.make_opsetid("", opset)]
    inferred = onnx.shape_inference.infer_node_outputs(schema, proto, types, lists, None, imports)
    # An extent that depends on values, as NonZero's does, counts cells of an input.
    longest = max((array.size for array in arrays.values()), default=1)
    cells = size = 0
    for name in proto.output:
        if name not in inferred or not inferred[name].HasField("tensor_type"):
            raise InputError("a result that is not a tensor is not supported")
        tensor = inferred[name].tensor_type
        extents = [x.dim_value if x.HasField("dim_value") else longest for x in tensor.shape.dim]
        count = abs(math.prod(extents)) if tensor.HasField("shape") else longest
        cells, size = cells + count, size + count * BYTES[dtype_named(tensor.elem_type)]
    return cells, size


def _summed_terms(node: Node, arrays: Mapping[str, np.ndarray], cells: int) -> int:
    """Return a bound on the terms of the operators whose work outgrows their cells."""
    shapes = [arrays[name].shape for name in node.inputs if name]
    if node.operator == "Einsum":
        operands = node.attributes["equation"].replace(" ", "").partition("->")[0].split(",")
        extents: dict[str, int] = {}
        for letters, shape in zip(operands, shapes, strict=True):
            first, _, last = letters.partition("...")
            dots = [str(place) for place in range(len(first + last) - len(shape), 0)]
            for letter, extent in zip([*first, *dots, *last], shape, strict=True):
                extents[letter] = max(extents.get(letter, 1), extent)
        return math.prod(extents.values())
    # A window, or a table of windows, may be as large as the image that it slides over.
    slides = any(word in node.operator for word in ("Conv", "Pool", "Roi", "LRN", "Suppression"))
    return cells**2 if slides else 0
