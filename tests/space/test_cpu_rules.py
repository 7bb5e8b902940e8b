import numpy as np
import pytest

import cinnpy
from cinnpy.targets.host import described_cpu
from tests.graphs.models import Builder

AVX2 = described_cpu("any", "avx2", 2)


def vector_loops(candidate):
    return {
        step[1]
        for step in candidate.sketch.schedule.steps_with(candidate.knobs)
        if step[0] == "vectorize"
    }


@pytest.mark.parametrize("options", ["h=7,w=7,pad=1", "h=11,w=19,stride=2"])
def test_a_convolution_is_also_vectorised_along_its_filters(options, measurer):
    work = cinnpy.workload(f"conv2d:n=1,c=5,f=40,kh=3,kw=3,{options}")
    sample = cinnpy.search_space(work).sample(200, seed=0)
    across = {c.template: c for c in sample if any(".f." in loop for loop in vector_loops(c))}
    assert len(across) >= 2
    assert all(result.ok for result in measurer.measure(list(across.values())[:2]))


def test_a_wide_matmul_is_not_turned_around():
    assert len(cinnpy.search_space("matmul:m=64,n=64,k=64", AVX2).families) == 4


def test_weights_that_lie_in_panels_are_not_packed_again():
    b = Builder()
    graph = cinnpy.load_graph(b.model(b.MatMul(b.input("x", [128, 64]), np.ones((64, 128), "f"))))
    space = cinnpy.search_space(graph.tasks[0].workload, AVX2)
    assert not any("cache_read" in each.template.schedule.json for each in space.families.values())


def test_a_batch_axis_is_no_side_of_the_register_tile():
    space = cinnpy.search_space("batch_matmul:batch=8,m=32,n=32,k=32", AVX2)
    tiles = [[v for knob, v in c.knobs.items() if ".p." in knob] for c in space.sample(200, seed=0)]
    assert {factors[-1] for factors in tiles} == {1} and max(map(max, tiles)) > 1
