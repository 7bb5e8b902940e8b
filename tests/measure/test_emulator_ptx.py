"""The emulator runs tensor-core kernels, and catches what would spoil them on a GPU."""

import re

import pytest

import cinnpy
from tests.helpers import by_hand, edited, on_tensor_cores
from tests.schedule.test_primitives import shared_tiles

PIPELINED = on_tensor_cores("matmul:m=40,n=32,k=160,dtype=float16")
MAIN_BARRIER = "tiles::wait_1();\n      __syncthreads();"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("tiles::wait_1();", ""),
        ("wait_group 1;", "wait_group 2;"),
        ("tiles::commit();", ""),
        (MAIN_BARRIER, "tiles::wait_1();"),
        (MAIN_BARRIER, "__syncthreads(); tiles::wait_1();"),
        ("k0 % 3", "k0 % 2"),
        ("{%4, %5, %6, %7}", "{%4, %6, %5, %7}"),
        (".x4.trans.shared", ".x4.shared"),
    ],
    ids=[
        "no wait",
        "too short a wait",
        "no commit",
        "no barrier",
        "the barrier before the wait",
        "a wrong slot",
        "swapped registers",
        "no transposition",
    ],
)
def test_a_fault_in_a_pipeline_or_a_fragment_is_caught(old, new):
    assert old in PIPELINED.source()
    fault = cinnpy.emulate(PIPELINED, source=PIPELINED.source().replace(old, new))
    assert re.search("wrong|never written", fault)


def test_the_same_kernel_unspoiled_is_right():
    assert cinnpy.emulate(PIPELINED) is None


@pytest.mark.parametrize(
    ("work", "config"),
    [
        ("matmul:m=33,n=24,k=16,dtype=bfloat16,layout=tn", {"stages": 5, "block_n": 8}),
        ("linear:m=70,n=50,k=76,dtype=float16", {"stages": 2, "warps_n": 2, "block_k": 48}),
        ("matmul_bias_relu:m=17,n=18,k=600,dtype=float16", {"split_k": 3}),
        ("conv2d_bias_relu:n=1,c=3,h=9,w=8,f=5,kh=3,kw=3,stride=2,dtype=float16", {}),
        ("matmul:m=1..70,n=40,k=1..90,dtype=float16", {}),
    ],
)
def test_a_product_on_tensor_cores_computes_the_reference(work, config):
    candidate = on_tensor_cores(work, **config)
    assert "mma.sync.aligned.m16n8k16" in candidate.source()
    assert cinnpy.emulate(candidate) is None


def test_a_misaligned_asynchronous_copy_is_caught():
    source = PIPELINED.source().replace("&a[", "&a[1 + ")
    assert "misaligned" in cinnpy.emulate(PIPELINED, source=source)


def test_an_epilogue_that_reads_another_lanes_cell_is_refused():
    crossed = edited(PIPELINED, "[1, 4, 4, 2]", "[1, 8, 4, 1]")
    with pytest.raises(cinnpy.ScheduleError, match="only its own cells"):
        by_hand(crossed, "a100").source()


@pytest.mark.parametrize(("target", "is_async"), [("a100", True), ("v100", False), ("mi50", False)])
def test_a_float32_pipeline_is_asynchronous_only_from_sm_80_on(target, is_async):
    schedule = shared_tiles(70).pipeline("c_local.k.0", 3).layout("a_shared", swizzle=1)
    candidate = by_hand(schedule, target)
    assert ("cp.async" in candidate.source()) == is_async
    assert cinnpy.emulate(candidate) is None
