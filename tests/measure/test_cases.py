"""Wrong kernels that the check must catch, and right ones that it must not blame."""

import numpy as np
import pytest

import cinnpy
from cinnpy import Size, compute, define, placeholder, reduce
from cinnpy.measure.arrays import flat_bits
from cinnpy.measure.cases import Cases, edge_sizes
from cinnpy.measure.inputs import make_inputs
from cinnpy.measure.vendors import VENDORS
from tests.helpers import by_hand


def first_fault(work, function):
    """What the check that every candidate gets says of a function of NumPy arrays."""
    maker, (buffer,) = Cases(), work.outputs
    for case in maker.timed(work, None) + maker.quick_probes(work, None):
        with np.errstate(all="ignore"):
            output = function(*make_inputs(case.workload, case.expected.pattern))
        if fault := case.expected.fault([flat_bits(output.astype(buffer.dtype), buffer)]):
            return fault
    return None


def reduction(op, terms, dtype="float32"):
    return cinnpy.workload("reduction", shape=(2, terms), axes=(1,), op=op, dtype=dtype)


def without_one_tile(a, b):
    c = a @ b
    c[200:204, 300:304] = 0
    return c


def row_sum(x):
    return x.sum(axis=1)


def row_max(x):
    return x.max(axis=1)


@pytest.mark.parametrize(
    ("work", "right", "wrong"),
    [
        (reduction("max", 4099), row_max, lambda x: row_max(x[:, :-3])),
        (reduction("max", 4099), row_max, lambda x: row_max(x[:, 1:])),
        (reduction("max", 4099), row_max, lambda x: x.max(axis=1, initial=0)),
        (reduction("max", 4096, "int32"), row_max, lambda x: row_max(x[:, ::4])),
        (reduction("prod", 4096), lambda x: x.prod(axis=1), lambda x: 0 * row_sum(x)),
        (reduction("sum", 1 << 18), row_sum, lambda x: row_sum(x[:, 1:])),
        (cinnpy.workload("matmul:m=512,n=512,k=512"), np.matmul, without_one_tile),
        (
            cinnpy.workload("row_sum:rows=3,cols=1..4096"),
            row_sum,
            lambda x: row_sum(x[:, : x.shape[1] // 64 * 64]),
        ),
    ],
)
def test_a_wrong_kernel_is_caught_and_its_right_twin_is_not(work, right, wrong):
    assert first_fault(work, right) is None
    assert "cells are wrong" in first_fault(work, wrong)


def test_a_dynamic_size_is_tried_at_its_ends_and_at_primes():
    work = cinnpy.workload("relu:shape=3..4096")
    tried = [sizes["shape"] for sizes in edge_sizes(work, most_terms=1 << 20)]
    assert tried == [131, 3, 4, 4093, 4096]


def test_a_definition_that_reads_past_its_input_at_odd_sizes_is_refused():
    n = Size("n", 1, 4096)
    x = placeholder((n,))
    with pytest.raises(
        cinnpy.InputError, match=r"n=131: t reads x\[2 \* i \+ 1\] from 1 to 131, outside"
    ):
        pairs = define("pairs", [x], compute(((n + 1) // 2,), lambda i: x[2 * i] + x[2 * i + 1]))
        cinnpy.tune(pairs, trials=1)


def masked_softmax(**about_the_mask):
    x, mask = placeholder((4, 50)), placeholder((4, 50), "int32", "mask", **about_the_mask)
    s = compute((4, 50), lambda i, j: x[i, j] + (1 - mask[i, j]) * -3.4e38)
    top = compute((4,), lambda i: reduce("max", [50], lambda k: s[i, k]))
    power = compute((4, 50), lambda i, j: cinnpy.exp(s[i, j] - top[i]))
    y = compute((4, 50), lambda i, j: power[i, j] / reduce("sum", [50], lambda k: power[i, k]))
    return define("masked_softmax", [x, mask], y)


@pytest.mark.parametrize(
    "work", [reduction("prod", 4096), masked_softmax(), masked_softmax(range=(0, 1))]
)
def test_a_right_kernel_is_not_blamed_for_inputs_that_overflow(work, measurer):
    candidates = cinnpy.search_space(work).sample(2, seed=0)
    assert [result.message for result in measurer.compare(candidates, rounds=1)] == [""] * 2


def test_a_workload_that_no_made_up_input_suits_asks_for_a_range(measurer):
    def candidate(**about):
        x = placeholder((8,), **about)
        work = define("f", [x], compute((8,), lambda i: cinnpy.log(x[i] - 1000)))
        return by_hand(cinnpy.Schedule.of(work))

    with pytest.raises(cinnpy.InputError, match="range= or an example="):
        next(measurer.measure([candidate()]))
    assert next(measurer.measure([candidate(range=(1001, 2000))])).ok


def test_a_vendor_that_writes_to_its_input_fails_alone(measurer, monkeypatch):
    def spoiling_relu(xp, _, x, out):
        xp.maximum(x, 0, out=out)
        x[...] = 7

    monkeypatch.setitem(VENDORS, "relu", spoiling_relu)
    work = cinnpy.workload("relu:shape=64")
    vendor, ours = measurer.compare([work, by_hand(cinnpy.Schedule.of(work))], rounds=2)
    assert "wrote to its input x" in vendor.message
    assert ours.ok


def test_a_finalist_gets_the_probes_that_are_too_large_for_every_candidate(measurer, monkeypatch):
    def max_that_drops_the_end(xp, _, x, out):
        xp.max(x[:, :-1], axis=1, out=out)

    work = reduction("max", 1 << 20)
    assert first_fault(work, lambda x: row_max(x[:, :-1])) is None
    monkeypatch.setitem(VENDORS, "reduction", max_that_drops_the_end)
    assert measurer.compare([work], rounds=1)[0].outcome == "wrong_result"
