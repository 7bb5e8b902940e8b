"""With no trials, the picks are the kernels that a CUDA programmer would write."""

import pytest

import cinnpy


def features_of_pick(work):
    pick = cinnpy.tune(work, "cuda:h100", trials=0).candidate
    return cinnpy.extract_features([pick], "full").iloc[0]


def test_a_16_bit_matmul_gets_pipelined_tensor_cores():
    pick = features_of_pick("matmul:m=4096,n=4096,k=4096,dtype=float16")
    assert pick.tensor_share > 0.99 and pick.pipeline_depth >= 3
    assert pick.ldmatrix_conflicts == 1 and pick.blocks <= 1024


def test_a_float32_matmul_gets_the_textbooks_tile():
    pick = features_of_pick("matmul:m=4096,n=4096,k=4096")
    assert (pick.blocks, pick.threads_per_block) == (1024, 256)  # 128 x 128, and 8 x 8 each.
    assert pick.load_coalescing == pick.store_coalescing == 1


@pytest.mark.parametrize(
    "work",
    [
        "linear:m=1,n=4096,k=4096",
        "transpose:rows=4096,cols=4096",
        "softmax:rows=4096,cols=4096",
        "layer_norm:rows=4096,cols=4096",
    ],
)
def test_a_kernel_that_is_bound_by_memory_fills_the_gpu_and_reads_whole_sectors(work):
    pick = features_of_pick(work)
    assert pick.blocks >= 132 and 128 <= pick.threads_per_block <= 512
    assert pick.load_coalescing > 0.99
