from dataclasses import replace

import numpy as np
import pytest

import cinnpy
from cinnpy import compute, define, placeholder, reduce
from cinnpy.ir import nodes as ir
from cinnpy.measure.check import Expected
from cinnpy.measure.inputs import FOR_PROBING, FOR_TIMING, make_inputs
from tests import cases


def test_a_definition_survives_json():
    for work in [*cases.everything(), cinnpy.workload("softmax:rows=1..9,cols=2..70")]:
        assert cinnpy.Workload.from_json(work.json) == work


def test_the_key_ignores_names_and_nothing_else():
    p, q = placeholder((4, 6), name="p"), placeholder((6, 5), name="q")
    mine = define(
        "mine",
        [p, q],
        compute((4, 5), lambda r, s: reduce("sum", [6], lambda t: p[r, t] * q[t, s])),
    )
    assert mine.key == cinnpy.workload("matmul", m=4, n=5, k=6).key
    assert len({work.key for work in cases.everything()}) == len(cases.everything())


def test_shapes_are_not_flattened_into_the_key():
    def key(first, second):
        inputs = [placeholder(first), placeholder(second)]
        return define("f", inputs, compute((1,), lambda i: 1.0)).key

    assert key((1, 1), (3, 4)) != key((1,), (1, 3, 4))


def test_a_reduction_inside_an_expression_gets_its_own_stage():
    x = placeholder((3, 8))
    work = define(
        "centre",
        [x],
        compute((3, 8), lambda i, j: x[i, j] - reduce("max", [8], lambda k: x[i, k]), "y"),
    )
    assert list(map(str, work.stages)) == [
        "y_max[i] = max(x[i, k] for k in range(8))",
        "y[i, j] = x[i, j] - y_max[i]",
    ]


x = placeholder((8,))
index = placeholder((8,), "int64", "index")


@pytest.mark.parametrize(
    ("element", "cause"),
    [
        (lambda i: x[i + 1], "from 1 to 8, outside"),
        (lambda i: x[i, i], "1 dimensions"),
        (lambda i: x[x[i]], "must be an integer"),
        (lambda i: max(x[i], 0), "no truth value"),
        (lambda i: 1 if i == 0 else 2, "no truth value"),
        (lambda i: i in {0, 1}, "set or a dict"),
        (lambda i: x == 0, "whole tensor"),
        (lambda i: sum(x), "looped over"),
        (lambda i: x[i] & 1, "not floats"),
        (lambda i: ~x[i], "not a float32"),
        (lambda i: -(i < 2), "no negative"),
        (lambda i: index[i] ** -1, "negative power"),
        (lambda i: cinnpy.minimum(cinnpy.cast(i, "int32"), 2**31), "does not fit in int32"),
        (lambda i: reduce("sub", [8], lambda k: x[k]), "reorder the terms"),
        (lambda i: placeholder((8,), name="stray")[i], "stray is used but"),
        (lambda i, j: x[i], "cannot take 1 axes"),
        (lambda i: cinnpy.where(i > 2, x[i + 1], 0), "out of bounds"),
    ],
)
def test_a_faulty_definition_is_named(element, cause):
    with pytest.raises(cinnpy.InputError, match=cause):
        Expected.of(define("f", [x, index], compute((8,), element)))


def test_the_terms_that_a_reduction_leaves_out_are_part_of_its_definition():
    whole = cinnpy.workload("row_sum:rows=2,cols=8")
    (stage,) = whole.stages
    first_three = replace(stage.body, where=ir.Var(stage.body.axes[0][0]) < 3)
    partial = replace(whole, stages=(replace(stage, body=first_three),))
    assert partial.key != whole.key
    assert cinnpy.Workload.from_json(partial.json) == partial
    (answer,), (values,) = Expected.of(partial).answers, make_inputs(partial)
    np.testing.assert_allclose(answer.values, values[:, :3].sum(axis=1), rtol=1e-6)


def test_a_range_and_an_example_are_stored_and_leave_the_key_alone():
    def work(**about):
        x = placeholder((2, 3), "int32", **about)
        return define("f", [x], compute((2, 3), lambda i, j: x[i, j] + 1))

    ranged = cinnpy.Workload.from_json(work(range=(100, 102)).json)
    shown = cinnpy.Workload.from_json(work(example=[4, 5, 6]).json)
    assert ranged.key == shown.key == work().key
    for pattern in (*FOR_TIMING, *FOR_PROBING):
        assert set(make_inputs(ranged, pattern)[0].flat) <= {100, 101, 102}
        assert make_inputs(shown, pattern)[0].tolist() == [[4, 5, 6], [4, 5, 6]]


@pytest.mark.parametrize(
    ("about", "cause"),
    [
        ({"range": (2, 1)}, "the lower one first"),
        ({"range": (0, 2**40)}, "cannot hold"),
        ({"example": [0.5]}, "cannot hold the value 0.5"),
        ({"example": [[1]]}, "cannot fill 1 dimensions"),
        ({"range": (0, 1), "example": [1]}, "not both"),
    ],
)
def test_a_faulty_range_or_example_is_named(about, cause):
    with pytest.raises(cinnpy.InputError, match=cause):
        placeholder((4,), "int32", **about)
