import re

import numpy as np

import cinnpy
from tests.helpers import by_hand


def panel_product(panels, rows):
    """Each task multiplies all the rows by its own panel of 400 x 16 weights."""
    x, w = (
        cinnpy.placeholder((rows, 400), name="x"),
        cinnpy.placeholder((panels, 400, 16), name="w"),
    )

    def element(p, i, j):
        return cinnpy.reduce("sum", [400], lambda k: x[i, k] * w[p, k, j])

    work = cinnpy.define("panels", [x, w], cinnpy.compute((panels, rows, 16), element, "y"))
    schedule = cinnpy.Schedule.of(work).reorder(["y.k", "y.j"]).parallel("y.p").vectorize("y.j")
    return cinnpy.Kernel(by_hand(schedule, "cpu:2"))


def test_a_task_fetches_its_cores_next_panel_evenly():
    kernel = panel_product(panels=64, rows=8)
    assert re.findall(r"prefetch\((.*)\);", kernel.source) == [
        "&w[(p + 2) * 6400 + i * 800 + k * 2]"
    ]
    x, w = np.ones((8, 400), "float32"), np.ones((64, 400, 16), "float32")
    assert (kernel(x, w) == 400).all()


def test_small_weights_and_those_that_are_read_once_are_not_fetched():
    assert "prefetch" not in panel_product(panels=8, rows=8).source
    assert "prefetch" not in panel_product(panels=64, rows=1).source


def test_a_large_softmax_fetches_its_next_row_during_the_exponentials():
    def fetches(rows):
        space = cinnpy.search_space(f"softmax:rows={rows},cols=512", "cpu:2")
        return sum("prefetch(&x[" in each.source() for each in space.sample(10, seed=0))

    assert fetches(rows=1024) and not fetches(rows=8)
