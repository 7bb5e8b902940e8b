import re

import pytest

import cinnpy
from tests import cases
from tests.helpers import by_hand
from tests.schedule.test_primitives import shared_tiles


@pytest.mark.parametrize("work", cases.everything(), ids=lambda work: work.name)
def test_sampled_gpu_source_computes_the_reference(work):
    candidates = [
        *cinnpy.search_space(work, "h100").sample(1, seed=0),
        *cinnpy.search_space(work, "mi50").sample(1, seed=1),
    ]
    assert list(map(cinnpy.emulate, candidates)) == [None] * 2


TILED = by_hand(shared_tiles(70), "h100")


@pytest.mark.parametrize("which", [0, 1])
def test_a_removed_barrier_is_caught(which):
    parts = TILED.source().split("__syncthreads();")
    assert len(parts) == 3 and cinnpy.emulate(TILED) is None
    source = (
        parts[0]
        + "__syncthreads();" * which
        + parts[1]
        + "__syncthreads();" * (1 - which)
        + parts[2]
    )
    assert re.search("wrong|never written", cinnpy.emulate(TILED, source=source))


def test_a_removed_guard_is_caught_even_one_cell_past_the_end():
    s = (
        cinnpy.Schedule.of(cinnpy.workload("relu:shape=31"))
        .split("y.i0", [32])
        .bind("y.i0.1", "threadIdx.x")
    )
    source = by_hand(s, "h100").source()
    assert "outside a global" in cinnpy.emulate(
        by_hand(s, "h100"), source=source.replace("if (tx < 31)", "")
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("__syncthreads();", "if (tx) __syncthreads();", "never reach a barrier"),
        ("dyn_shared_buffer[4096]", "dyn_shared_buffer[4100]", "outside a global or shared"),
        ("__syncthreads();", "float few[2]; few[tx] = 0;", "outside a local array"),
        ("__syncthreads();", "float4 v = *(const float4*)&a[1];", "misaligned"),
    ],
)
def test_other_faults_are_named(old, new, cause):
    assert cause in cinnpy.emulate(TILED, source=TILED.source().replace(old, new, 1))


def test_a_launch_from_the_exports_comment_alone_is_right():
    (launch,) = cinnpy.Kernel(TILED).generated.launches
    assert (launch.blocks({}), launch.block, launch.shared_bytes) == ((3, 3, 1), (32, 32, 1), 8192)
    assert (
        "matmul_kernel: grid (3, 3, 1), block (32, 32, 1), 8192 shared bytes"
        in cinnpy.Kernel(TILED).generated.header
    )
