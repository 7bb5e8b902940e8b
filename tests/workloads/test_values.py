"""Python's operators in a compiled kernel, against the same in NumPy."""

import operator

import numpy as np
import pytest

import cinnpy
from cinnpy import compute, define, placeholder, reduce, where
from tests.helpers import by_hand

W = np.array([18, 48, 7, -3], "int32")
INTEGERS = [-(2**31), -7, -1, 0, 1, 3, 33, 2**31 - 1]
FLOATS = [-np.inf, -7.5, -1, 0, 0.25, 3, np.inf, np.nan]
ARITHMETIC = ["add", "sub", "mul", "floordiv", "mod"]
COMPARISONS = ["lt", "le", "eq", "ne", "gt", "ge"]
BITWISE = ["and_", "or_", "xor"]


def kernel_of(inputs, outputs):
    return cinnpy.Kernel(by_hand(cinnpy.Schedule.of(define("f", inputs, outputs))))


def computed(element, values):
    """`element(x, i)` for each position of `values`."""
    x = placeholder(values.shape, values.dtype.name)
    return kernel_of([x], compute(values.shape, lambda i: element(x, i)))(values)


@pytest.mark.parametrize(
    ("dtype", "values", "names"),
    [
        ("int32", INTEGERS, [*ARITHMETIC, *COMPARISONS, *BITWISE, "lshift", "rshift"]),
        ("int64", [*INTEGERS, -(2**63)], [*ARITHMETIC, *COMPARISONS, *BITWISE, "lshift", "rshift"]),
        ("float32", FLOATS, [*ARITHMETIC, *COMPARISONS, "truediv"]),
        ("float64", FLOATS, [*ARITHMETIC, *COMPARISONS, "truediv", "pow"]),
        ("bool", [False, True], ["add", "mul", *COMPARISONS, *BITWISE]),
    ],
)
def test_every_operator_on_every_pair_of_awkward_values(dtype, values, names):
    values, functions = np.array(values, dtype), [getattr(operator, name) for name in names]
    x, shape = placeholder(values.shape, dtype), values.shape * 2
    outputs = [compute(shape, lambda i, j, f=f: f(x[i], x[j])) for f in functions]
    for function, got in zip(functions, kernel_of([x], outputs)(values), strict=True):
        with np.errstate(all="ignore"):
            wanted = function(values[:, None], values[None, :])
        assert got.dtype == wanted.dtype, function
        if function is operator.pow:
            np.testing.assert_allclose(got, wanted, rtol=1e-15)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=str(function))


@pytest.mark.parametrize(
    ("element", "wanted"),
    [
        (lambda w, i: w[i] & 15, [2, 0, 7, 13]),
        (lambda w, i: ~w[i], [-19, -49, -8, 2]),
        (lambda w, i: abs(w[i]) ** 3, [5832, 110592, 343, 27]),
        (lambda w, i: 2.0 * (w[i] != 7), [2, 2, 0, 2]),
        (lambda w, i: where((i < 2) & (i != 0), w[i], 0), [0, 48, 0, 0]),
        (lambda w, i: w[i ^ 1], [48, 18, -3, 7]),
        (
            lambda w, i: where(w[i] > 0, 2000000000, 0) + where(w[i] > 9, 2000000000, 0),
            [4000000000, 4000000000, 2000000000, 0],
        ),
        (lambda w, i: cinnpy.cast(where(i < 4, 1.0, w[i]), "int64") % 4, [1, 1, 1, 1]),
    ],
)
def test_small_cases_worked_out_by_hand(element, wanted):
    assert computed(element, W).tolist() == wanted


def test_a_float_of_python_numbers_takes_the_precision_of_what_it_meets():
    def element(x, i):
        return x[i] * cinnpy.sqrt(2.0) + where(i < 2, 0.1, 0.2) + i / 3

    x, i = np.array([1.0, 2, 3, 4]), np.arange(4)
    wanted = x * np.sqrt(2.0) + np.where(i < 2, 0.1, 0.2) + i / 3
    np.testing.assert_allclose(computed(element, x), wanted, rtol=1e-15)
    assert computed(element, x.astype("float32")).dtype == "float32"


@pytest.mark.parametrize(
    "name", ["reduction:shape=4x64,axes=1,op=max", "reduction:shape=4x64,axes=1,op=min"]
)
def test_a_max_or_a_min_keeps_a_nan_wherever_it_stands(name):
    x = np.ones((4, 64), "float32")
    x[0, 0] = x[1, 30] = x[2, 63] = np.nan
    for candidate in cinnpy.search_space(name).sample(2, seed=0):
        np.testing.assert_array_equal(cinnpy.Kernel(candidate)(x), [np.nan, np.nan, np.nan, 1])


def test_a_max_pool_keeps_a_nan():
    x = placeholder((4,))
    pool = compute((2,), lambda i: reduce("max", [2], lambda k: x[2 * i + k]))
    got = kernel_of([x], pool)(np.array([np.nan, 1, 2, 3], "float32"))
    np.testing.assert_array_equal(got, [np.nan, 3])


def test_layer_norm_of_equal_values_is_zero():
    x, gain = np.full((1, 4099), 1000.1, "float32"), np.ones(4099, "float32")
    for candidate in cinnpy.search_space("layer_norm:rows=1,cols=4099,affine=true").sample(
        2, seed=0
    ):
        assert np.abs(cinnpy.Kernel(candidate)(x, gain, 0 * gain)).max() < 1e-3


@pytest.mark.parametrize(
    "make", [lambda: cinnpy.Size("n", 9, 3), lambda: cinnpy.workload("relu:shape=9..3")]
)
def test_a_range_that_runs_backwards_is_refused(make):
    with pytest.raises(cinnpy.InputError, match=r"9\.\.3"):
        make()
