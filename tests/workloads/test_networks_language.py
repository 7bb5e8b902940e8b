"""What networks need of the language: gathers, 8-bit integers, roundings and argmax."""

import numpy as np
import pytest

import cinnpy
from cinnpy import argmax, compute, define, placeholder, reduce
from tests.fuzzing import fenced_runner
from tests.helpers import interpreted_fault
from tests.workloads.test_values import computed, kernel_of

FLOATS = np.array([-2.5, -1.5, -0.4, 0, 0.5, 1.5, 2.7, 1e6], "float32")


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (cinnpy.floor, np.floor),
        (round, np.round),
        (cinnpy.sin, np.sin),
        (cinnpy.cos, np.cos),
        (cinnpy.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (lambda x: pow(abs(x), 0.3), lambda x: abs(x) ** 0.3),
    ],
)
def test_a_function_gives_what_numpys_does(ours, numpys):
    np.testing.assert_allclose(computed(lambda x, i: ours(x[i]), FLOATS), numpys(FLOATS), 1e-6)


def test_eight_bit_integers_are_widened_for_arithmetic_and_wrap_when_stored():
    values = np.array([0, 127, 200, 255], "uint8")
    x = placeholder((4,), "uint8")
    wide, narrow = compute((4,), lambda i: x[i] * 2), compute((4,), lambda i: x[i], dtype="int8")
    doubled, signed = kernel_of([x], [wide, narrow])(values)
    assert doubled.tolist() == [0, 254, 400, 510] and doubled.dtype == "int32"
    np.testing.assert_array_equal(signed, values.astype("int8"), strict=True)


def test_an_index_that_is_data_counts_from_the_end_and_never_leaves_its_axis():
    table, ids = placeholder((4,), name="table"), placeholder((6,), "int64", "ids")
    kernel = kernel_of([table, ids], compute((6,), lambda i: table[ids[i]]))
    inputs = [np.arange(4, dtype="float32"), np.array([2, -1, -4, 4, -(2**63), 2**63 - 1])]
    (bits,) = fenced_runner(kernel.candidate)(inputs, {}, None)  # The bare code, as it is exported.
    assert bits.view("float32").tolist() == [2, 3, 0, 3, 0, 3]


def test_only_an_input_is_gathered_and_it_has_no_tile():
    table, ids = placeholder((4,), name="table"), placeholder((6,), "int32", "ids")
    doubled = compute((4,), lambda i: 2 * table[i])
    with pytest.raises(cinnpy.InputError, match="only an input"):
        define("f", [table, ids], compute((6,), lambda i: doubled[ids[i]]))
    schedule = cinnpy.Schedule.of(define("f", [table, ids], compute((6,), lambda i: table[ids[i]])))
    with pytest.raises(cinnpy.ScheduleError, match="has no tile"):
        schedule.cache_read("table", "shared", ["t"])


def test_argmax_gives_the_first_of_the_largest_or_of_the_nans():
    values = np.array([[1, 5, 5, 2], [0, np.nan, 9, np.nan], [-np.inf] * 4], "float32")
    x = placeholder(values.shape)
    found = kernel_of([x], compute((3,), lambda i: argmax(4, lambda k: x[i, k])))(values)
    np.testing.assert_array_equal(found, values.argmax(axis=1), strict=True)
    with pytest.raises(cinnpy.InputError, match="no arithmetic"):
        compute((3,), lambda i: argmax(4, lambda k: 3 * x[i, k]))


def embedding():
    table, ids = placeholder((50, 24), name="table"), placeholder((3, 11), "int32", "ids")
    return [table, ids], compute((3, 11, 24), lambda b, t, d: table[ids[b, t], d])


def gathered_columns():
    x, ids = placeholder((40, 33), name="x"), placeholder((37,), "uint8", "ids")
    return [x, ids], compute((37, 40), lambda i, j: x[j, ids[i]] + x[ids[0], 0])


def gathered_product():
    table, ids, w = placeholder((9, 40)), placeholder((70,), "int64"), placeholder((40, 48))
    y = compute((70, 48), lambda i, j: reduce("sum", [40], lambda k: table[ids[i], k] * w[k, j]))
    return [table, ids, w], y


def quantised_product():
    a, b = placeholder((50, 40), "uint8"), placeholder((40, 48), "int8")
    y = compute((50, 48), lambda i, j: reduce("sum", [40], lambda k: a[i, k] * b[k, j]))
    return [a, b], compute((50, 48), lambda i, j: y[i, j] >> 4, dtype="int8")


def byte_maxima():
    x = placeholder((9, 70), "int8")
    return [x], compute((9,), lambda i: reduce("max", [70], lambda k: x[i, k]), dtype="int8")


def waves():
    x = placeholder((7, 45))
    return [x], compute(x.shape, lambda i, j: round(9 * cinnpy.sin(x[i, j])) + cinnpy.floor(j / 3))


def best_of_rows():
    x = placeholder((5, 130))
    return [x], compute((5,), lambda i: argmax(130, lambda k: x[i, k]))


def test_the_interpreter_gathers_too():
    work = define("embedding", *embedding())
    assert interpreted_fault(cinnpy.Schedule.of(work).program, work) is None


@pytest.mark.parametrize(
    "make",
    [
        embedding,
        gathered_columns,
        gathered_product,
        quantised_product,
        byte_maxima,
        waves,
        best_of_rows,
    ],
)
def test_sampled_kernels_are_right_on_the_cpu_and_in_the_emulator(make, measurer):
    work = define(make.__name__, *make())
    assert cinnpy.Workload.from_json(work.json).key == work.key
    on_cpu = cinnpy.search_space(work, measurer.target).sample(3, seed=0)
    assert [found.message for found in measurer.measure(on_cpu) if not found.ok] == []
    on_gpu = cinnpy.search_space(work, "a100").sample(2, seed=0)
    assert [cinnpy.emulate(candidate) for candidate in on_gpu] == [None, None]
    for candidates in (on_cpu, on_gpu):
        assert np.isfinite(cinnpy.extract_features(candidates)).all(axis=None)
        assert np.isfinite(cinnpy.extract_tensors(candidates, "accesses").values).all()
