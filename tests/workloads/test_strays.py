import numpy as np
import pytest

import cinnpy
from cinnpy import compute, placeholder, where

TABLE = np.arange(10, 14, dtype="float32")


def lookup(element, rows=4):
    table, ids = placeholder((rows,), name="table"), placeholder((2,), "int64", "ids")
    work = cinnpy.define("lookup", [table, ids], compute((2,), lambda i: element(table, ids, i)))
    return cinnpy.Kernel(cinnpy.search_space(work).sample(1, seed=0)[0])


def test_an_index_beyond_its_axis_is_an_error_at_every_call_and_nothing_is_written():
    kernel = lookup(lambda table, ids, i: table[ids[i]], rows=cinnpy.Size("rows", 1, 9))
    out = np.zeros(2, "float32")
    for stray in (4, -5, 2**62):
        assert kernel(TABLE, np.array([3, -4])).tolist() == [13, 10]
        with pytest.raises(cinnpy.InputError, match=r"an index of table: float32\[rows\] lies"):
            kernel(TABLE, np.array([0, stray]), out=out)
    assert not out.any()
    with pytest.raises(cinnpy.InputError, match="beyond its axis"):
        kernel(TABLE[:3], np.array([0, 3]))


def test_an_index_that_a_where_guards_may_be_anything():
    kernel = lookup(lambda table, ids, i: where(ids[i] < 4, table[ids[i]], 0))
    assert kernel(TABLE, np.array([1, 99])).tolist() == [11, 0]
    with pytest.raises(cinnpy.InputError, match="beyond its axis"):
        kernel(TABLE, np.array([1, -99]))


def test_an_index_that_is_computed_or_looked_up_is_checked_too():
    def element(table, ids, i):
        shifted = compute((2,), lambda j: ids[ids[j]] + 3)
        return table[shifted[i]]

    kernel = lookup(element)
    assert kernel(TABLE, np.array([0, 0])).tolist() == [13, 13]
    for ids, name in ([2, 0], "ids"), ([1, 1], "table"):
        with pytest.raises(cinnpy.InputError, match=f"an index of {name}"):
            kernel(TABLE, np.array(ids))
