"""Every library workload has a search space, from one cell to a million a side."""

import inspect
import itertools
import random

import numpy as np
import pytest

import cinnpy
from cinnpy.workloads import static_shape
from cinnpy.workloads.library import OPERATORS

SIDES = (1, 2, 61, 128, 8192, 65537, 1 << 20)
MOST_CELLS = 1 << 36  # Of one tensor. Beyond that, no grid has enough blocks.
WINDOWS = [
    {"kh": 1, "kw": 1},
    {"kh": 3, "kw": 3, "pad": 1},
    {"kh": 7, "kw": 7, "pad": 3, "stride": 2},
]


def grid(operator):
    """The operator's parameters, for each shape."""
    names = list(inspect.signature(operator).parameters)
    if "shape" in names:
        extras = [{"axes": axes} for axes in ((0,), (1,), (0, 1))] if "axes" in names else [{}]
        shapes = itertools.product(SIDES, repeat=2)
        return [{"shape": shape, **extra} for shape in shapes for extra in extras]
    extents = ("batch", *"mnkchwf", "rows", "cols", "heads", "queries", "keys", "depth")
    sides = [name for name in names if name in extents]
    return [
        {**dict(zip(sides, values, strict=True)), **window}
        for values in itertools.product(SIDES, repeat=len(sides))
        for window in (WINDOWS if "kh" in names else [{}])
    ]


def workloads(operator, count, seed=0):
    """Up to `count` from the grid, with the smallest shape first."""
    smallest, *others = grid(operator)
    random.Random(seed).shuffle(others)

    def fitting():
        for parameters in (smallest, *others):
            try:
                work = cinnpy.workload(operator.__name__, **parameters)
            except cinnpy.InputError as error:
                assert "too large to index" in str(error)
                continue
            buffers = [*work.inputs, *work.outputs]
            if max(np.prod(static_shape(b), dtype=float) for b in buffers) <= MOST_CELLS:
                yield work

    return itertools.islice(fitting(), count)


def assert_has_a_space(work, target):
    space = cinnpy.search_space(work, target)
    assert "_kernel(" in space.sample(1, seed=0)[0].source().replace("_kernel_0(", "_kernel(")


@pytest.mark.parametrize("target", ["cpu:2", "h100"])
@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.__name__)
def test_a_search_space_for_every_shape(operator, target):
    for work in workloads(operator, 4):
        assert_has_a_space(work, target)


@pytest.mark.parametrize(("rows", "target"), [(128, "h100"), (1, "cpu:2")])
def test_a_long_row_sum_has_a_space(rows, target):
    assert_has_a_space(cinnpy.workload("row_sum", rows=rows, cols=8192), target)
