"""ONNX's own test cases for the operators that we claim, from the installed package."""

import copy
import re
import warnings
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import cinnpy
from cinnpy.graphs.operators import OPERATORS
from cinnpy.ir.dtypes import rounding_error

# The inputs that decide a shape. The cases feed them at run time, and a graph has them constant.
SHAPING = {
    "ConstantOfShape": [0], "CumSum": [1], "Dropout": [2], "Expand": [1], "Pad": [1, 3],
    "Range": [0, 1, 2], "Reshape": [1], "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4], "Split": [1], "Squeeze": [1],
    "Tile": [1], "Unsqueeze": [1], **{name: [1] for name in OPERATORS if "Reduce" in name},
}  # fmt: skip


@cache
def node_cases():
    """Those of one node. The others spell out one of ONNX's functions in simpler operators."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = collect_testcases(None)
    single = [case for case in every if len(case.model.graph.node) == 1]
    return [
        case for case in single if operator_of(case) in OPERATORS and "_expanded" not in case.name
    ]


def operator_of(case):
    return case.model.graph.node[0].op_type


def prepared(case, all_constant=False):
    """The model with its shaping inputs as constants, the other inputs, and the right outputs."""
    model = copy.deepcopy(case.model)
    (node,), (given, right) = model.graph.node, case.data_sets[0]
    feeds = dict(zip([each.name for each in model.graph.input], map(_array, given), strict=True))
    shaping = [name for n, name in enumerate(node.input) if n in SHAPING.get(node.op_type, ())]
    for name, value in list(feeds.items()):
        if isinstance(value, np.ndarray) and (all_constant or name in shaping or not value.size):
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
    return model, feeds, [_array(each) for each in right]


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


# What a case may be refused for. docs/networks.md lists the same limits.
LIMITS = "supported; these are|no cells|training mode|not a tensor|its output 'z'|runtimes disagree"
# It counts the cells that ceil_mode adds towards the average. ONNX Runtime does not, nor do we.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def passes(case, run, all_constant=False):
    """False if it is beyond a stated limit. A wrong output is an AssertionError."""
    model, feeds, right = prepared(case, all_constant)
    try:
        graph = cinnpy.load_graph(model)
    except cinnpy.InputError as error:
        assert re.search(LIMITS, str(error)), case.name
        return False
    for ours, theirs in zip(run(graph, feeds), right, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), case.name
        # The cases of Attention round to 16 bits after every step, and we do so less often.
        rtol = max(
            case.rtol, 4 * rounding_error(ours.dtype.name) * (operator_of(case) == "Attention")
        )
        np.testing.assert_allclose(
            ours.astype(float), theirs.astype(float), rtol, case.atol, err_msg=case.name
        )
    return True


def cases_of(operator):
    return [x for x in node_cases() if operator_of(x) == operator and x.name != DISPUTED]
