import pytest

import cinnpy
from cinnpy import compute, define, placeholder, reduce
from cinnpy.measure.check import Expected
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
        (lambda i: x[index[i]], "does not depend on data"),
        (lambda i: max(x[i], 0), "no truth value"),
        (lambda i: cinnpy.where(x[i] == 0, 1, 2), "equal"),
        (lambda i: reduce("sub", [8], lambda k: x[k]), "reorder the terms"),
        (lambda i: placeholder((8,), name="stray")[i], "stray is used but"),
        (lambda i, j: x[i], "cannot take 1 axes"),
        (lambda i: cinnpy.where(i > 2, x[i + 1], 0), "out of bounds"),
    ],
)
def test_a_faulty_definition_is_named(element, cause):
    with pytest.raises(cinnpy.InputError, match=cause):
        Expected.of(define("f", [x, index], compute((8,), element)))
