import numpy as np
import pytest

import cinnpy
from cinnpy.ir.dtypes import numpy_dtype
from cinnpy.measure.check import Expected, bits_of, make_inputs, poison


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
    (answer,), (a, b) = Expected.of(work).answers, make_inputs(work)
    assert len(answer.cells) < 400 * 400 / 10
    corner, hole = a @ b, a @ b
    corner[-1, 0] += 1
    hole.view("uint32").ravel()[np.setdiff1d(np.arange(1000), answer.cells)[0]] = poison("float32")
    assert "c[399, 0]" in verdict(work, corner)
    assert verdict(work, hole) == "1 cells of c were never written"


def test_a_long_sum_of_one_sign_may_round_as_it_does_in_order():
    x = cinnpy.placeholder((1 << 21,))
    work = cinnpy.define(
        "f",
        [x],
        cinnpy.compute((1,), lambda i: cinnpy.reduce("sum", x.shape, lambda k: x[k] * x[k])),
    )
    assert verdict(work, np.cumsum(make_inputs(work)[0] ** 2, dtype="float32")[-1:]) is None
