import numpy as np
import pytest

import cinnpy
from cinnpy.ir.dtypes import numpy_dtype
from cinnpy.measure.check import Expected, bits_of, poison
from cinnpy.measure.inputs import PERIOD, make_inputs


def verdict(work, output):
    dtype = work.outputs[0].dtype
    return Expected.of(work).fault([output.astype(numpy_dtype(dtype)).ravel().view(bits_of(dtype))])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int32"])
@pytest.mark.parametrize("k", [16, 4096])
def test_one_dropped_reduction_step_is_caught(dtype, k):
    work = cinnpy.workload("matmul", m=24, n=24, k=k, dtype=dtype)
    a, b = (x.astype("float64" if dtype == "float64" else "float32") for x in make_inputs(work))
    assert verdict(work, a @ b) is None
    assert "cells are wrong" in verdict(work, a[:, 1:] @ b[1:])


def test_a_large_output_is_checked_at_its_edges_and_scanned_whole():
    work = cinnpy.workload("matmul:m=400,n=400,k=400")
    expected, (a, b) = Expected.of(work, "signed", budget=1 << 17), make_inputs(work)
    (answer,) = expected.answers
    assert len(answer.cells) < 400 * 400 / 10
    corner, hole = a @ b, a @ b
    corner[-1, 0] += 1
    hole.view("uint32").ravel()[np.setdiff1d(np.arange(1000), answer.cells)[0]] = poison("float32")
    assert "c[399, 0]" in expected.fault([corner.view("uint32").ravel()])
    assert expected.fault([hole.view("uint32").ravel()]) == "1 cells of c were never written"


@pytest.mark.parametrize(("dtype", "last_places"), [("float32", 64), ("float16", 16)])
def test_the_tolerance_of_one_addition_is_a_few_last_places(dtype, last_places):
    work = cinnpy.workload("add", shape=(1000,), dtype=dtype)
    a, b = make_inputs(work)
    assert verdict(work, a + b) is None
    assert "cells are wrong" in verdict(work, a + b + last_places * np.spacing(a + b))


def test_a_long_sum_of_one_sign_may_round_as_it_does_in_order():
    x = cinnpy.placeholder((1 << 21,))
    work = cinnpy.define(
        "f",
        [x],
        cinnpy.compute((1,), lambda i: cinnpy.reduce("sum", x.shape, lambda k: x[k] * x[k])),
    )
    assert verdict(work, np.cumsum(make_inputs(work)[0] ** 2, dtype="float32")[-1:]) is None


@pytest.mark.parametrize("operator", ["layer_norm", "softmax"])
def test_a_sum_of_repeated_terms_may_drift_but_not_lose_a_few_of_them(operator):
    work = cinnpy.workload(operator, rows=4, cols=8192)
    (x,), expected = make_inputs(work, "ones"), Expected.of(work, "ones")

    def fault(first):
        cells = np.exp(x - 1) if operator == "softmax" else x - x.mean(1, keepdims=True)
        terms = cells if operator == "softmax" else cells**2
        total = np.cumsum(terms[:, first:], 1, "float32")[:, -1:]  # In order, as a loop adds.
        y = cells / (total if operator == "softmax" else np.sqrt(total / 8192 + 1e-6))
        return expected.fault([y.view("uint32").ravel()])

    assert fault(first=0) is None and "cells are wrong" in fault(first=8)


def test_a_large_input_repeats_itself_but_no_two_rows_are_alike():
    (x,) = make_inputs(cinnpy.workload("relu:shape=1024x2048,dtype=bfloat16"))
    assert (x.ravel()[PERIOD:] == x.ravel()[:-PERIOD]).all()
    assert len({row.tobytes() for row in x}) == 1024
