"""The definitions alone, by NumPy. tests/peers/test_onnx.py compiles them."""

from pathlib import Path

import numpy as np
import pytest

import cinnpy
from cinnpy.graphs.operators import OPERATORS
from tests.graphs.models import Builder, interpreted
from tests.graphs.node_cases import cases_of, passes


def test_every_operator_passes_its_cases_of_onnx():
    for operator in OPERATORS:  # In one test, since each process would collect the cases again.
        within_limits = [case for case in cases_of(operator) if passes(case, interpreted)]
        assert within_limits, operator
        assert passes(within_limits[0], interpreted, all_constant=True)


def test_the_manual_lists_the_operators():
    page = (Path(__file__).parents[2] / "docs" / "networks.md").read_text()
    listed = page.partition("## Operators\n\n")[2].partition(".\n")[0]
    assert listed.replace(",", "").split() == sorted(OPERATORS)


LOWEST, HIGHEST = np.iinfo("int32").min, np.iinfo("int32").max


@pytest.mark.parametrize(
    ("build", "x", "right"),
    [
        (lambda b: b.Pow("x", 2.0), np.int64([4097]), [4097**2]),
        (lambda b: b.Pow("x", np.float32([1.5, 2])), np.int32([90000, 4097]), [300**3, 4097**2]),
        (lambda b: b.Pow("x", np.int32([HIGHEST] * 2)), np.float32([-1, 1]), [-1, 1]),
        (lambda b: b.Pow("x", 0.5), np.float32([-np.inf, 4]), [np.inf, 2]),
        (lambda b: b.Softplus("x"), np.float32([-30, 0]), np.log1p(np.exp([-30, 0]))),
        (lambda b: b.LogSoftmax("x"), np.float32([np.inf, 0]), [np.nan, np.nan]),
        (lambda b: b.Clip("x", 0.0), np.float32([np.inf, -1]), [np.finfo("float32").max, 0]),
        (lambda b: b.Mod("x", np.int32([3, LOWEST]), fmod=1), np.int32([LOWEST, 7]), [-2, 7]),
        (lambda b: b.ReduceMean("x", [0, -1]), np.float32([1, 2, 6]), [3]),
        (lambda b: b.ReduceMean("x"), np.int32([HIGHEST, HIGHEST - 2]), [HIGHEST - 1]),
        (lambda b: b.ReduceL2("x"), np.int32([300_000, 400_000]), [500_000]),
        (lambda b: b.CumSum("x", [0]), np.int64([1, 2]), [1, 3]),
        (
            lambda b: b.DequantizeLinear(
                b.QuantizeLinear("x", 0.5, precision=1), 0.5, output_dtype=10
            ),
            np.float32([1, 2.1]),
            [1, 2],
        ),
    ],
)
def test_odd_operands_give_onnx_runtimes_values(build, x, right):
    b = Builder(opset=23)
    b.input("x", x.shape, x.dtype)
    (y,) = interpreted(cinnpy.load_graph(b.model(build(b))), {"x": x})
    np.testing.assert_allclose(y, right, rtol=1e-6 if y.dtype.kind == "f" else 0)


def test_a_batch_norm_with_the_outputs_of_training_is_refused():
    b = Builder(opset=9)
    model = b.model(b.BatchNormalization(b.input("x", [2, 3]), *[b.weight(3)] * 4))
    model.graph.node[0].output.extend(["mean", "variance", "saved_mean", "saved_variance"])
    with pytest.raises(cinnpy.InputError, match="training mode"):
        cinnpy.load_graph(model)
